// The library that caching_allocator_torch.py loads, and the two functions that it calls.
#include <cstddef>
#include <exception>

#include "detail/tensor_allocator.hpp"

namespace {

namespace ours = CACHING_ALLOCATOR_NAMESPACE;
namespace theirs = c10::cuda::CUDACachingAllocator;
using ours::detail::pytorch::TensorAllocator;

// Until this thread's next failure.
const char* Keep(const char* problem) noexcept {
  thread_local ours::detail::Text text;
  text = {};
  return text.Add("%s", problem).CString();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Both give null, or why they failed.

const char* caching_allocator_torch_install() noexcept try {
  TensorAllocator& allocator = TensorAllocator::Instance();
  if (theirs::get() != &allocator && theirs::get()->initialized()) {
    return "PyTorch has already started its own allocator. Call install() before anything uses CUDA";
  }
  // Tensors come from the first of these. torch.accelerator and storages ask the second.
  theirs::allocator.store(&allocator);
  c10::SetAllocator(c10::DeviceType::CUDA, &allocator);
  return nullptr;
} catch (const std::exception& error) {
  return Keep(error.what());
}

const char* caching_allocator_torch_usage(int device, std::size_t* live_bytes, std::size_t* cached_bytes) noexcept try {
  *live_bytes = *cached_bytes = 0;
  for (const auto& [ordinal, memory] : PoolOf(TensorAllocator::Instance().Engine())->Tally().devices) {
    if (device != ours::CachingDeviceAllocator::INVALID_DEVICE_ORDINAL && device != ordinal) continue;
    *live_bytes += memory.live_bytes;
    *cached_bytes += memory.CachedBytes() + memory.idle_page_bytes;
  }
  return nullptr;
} catch (const std::exception& error) {
  return Keep(error.what());
}
}
#pragma GCC visibility pop
