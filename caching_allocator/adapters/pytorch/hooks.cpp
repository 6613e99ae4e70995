#include "hooks.h"

#include <algorithm>
#include <new>
#include <string>

#include "../../buffers/errors.hpp"
#include "../../detail/gpu/stream_handle.hpp"
#include "../../device_allocator.hpp"

namespace {

namespace ours = CACHING_ALLOCATOR_NAMESPACE;
namespace errors = ours::detail::buffers;

// Never destroyed: the interpreter frees tensors until the very end.
ours::CachingDeviceAllocator& TensorAllocator() {
  static auto* const allocator = new ours::CachingDeviceAllocator(ours::HeapOptions());
  return *allocator;
}

std::size_t ShareOf(int device, double fraction) {
  ours::detail::ContextHandle context = nullptr;
  std::size_t free = 0;
  std::size_t total = 0;
  const auto measure = [&] { return cudaMemGetInfo(&free, &total); };
  errors::Check(ours::detail::FindContextHandle(cudaStreamLegacy, device, context), "find the device to limit");
  errors::Check(ours::detail::InContext(context, measure), "measure the device to limit");
  return static_cast<std::size_t>(std::max(fraction, 0.0) * static_cast<double>(total));
}

}  // namespace

void* caching_allocator_torch_allocate(std::size_t bytes, int device, cudaStream_t stream) {
  void* pointer = nullptr;
  const cudaError_t error = TensorAllocator().DeviceAllocate(device, &pointer, bytes, stream);
  if (error == cudaErrorMemoryAllocation) {
    ours::detail::ClearLastError(error);
    // Programs that shrink their batch and try again look for PyTorch's first four words.
    throw ours::CudaError(error, "CUDA out of memory. caching_allocator cannot allocate " + std::to_string(bytes) +
                                     " bytes on device " + std::to_string(device));
  }
  errors::Check(error, "allocate a tensor");
  return pointer;
}

// A destructor calls this, so a failure has nowhere to go. The allocator never reuses such a block.
void caching_allocator_torch_free(void* pointer, std::size_t /*bytes*/, int device, cudaStream_t /*stream*/) noexcept {
  ours::detail::SucceededElseClear(TensorAllocator().DeviceFree(device, pointer));
}

void caching_allocator_torch_record_stream(void* pointer, cudaStream_t stream) {
  const cudaError_t error = TensorAllocator().RecordStream(pointer, stream);
  // A tensor may wrap memory that is not ours. PyTorch's own allocator ignores those too.
  if (error != cudaErrorInvalidValue) errors::Check(error, "record a tensor's stream");
}

void caching_allocator_torch_empty_cache() { errors::Check(TensorAllocator().FreeAllCached(), "empty the cache"); }

void caching_allocator_torch_set_memory_fraction(double fraction, int device) {
  ours::detail::Pool& pool = *PoolOf(TensorAllocator());
  const std::size_t limit = fraction < 1 ? ShareOf(device, fraction) : ours::kNoLimit;
  errors::Check(ours::detail::SetHardLimit(pool, device, limit), "limit the device's memory");
  if (ours::detail::Tally(pool).devices[device].reserved_bytes > limit) caching_allocator_torch_empty_cache();
}

void caching_allocator_torch_usage(int device, std::size_t* live_bytes, std::size_t* cached_bytes) noexcept try {
  *live_bytes = *cached_bytes = 0;
  for (const auto& [ordinal, memory] : ours::detail::Tally(*PoolOf(TensorAllocator())).devices) {
    if (device != ours::CachingDeviceAllocator::INVALID_DEVICE_ORDINAL && device != ordinal) continue;
    *live_bytes += memory.live_bytes;
    *cached_bytes += memory.CachedBytes() + memory.idle_page_bytes;
  }
} catch (const std::bad_alloc&) {
  return;
}
