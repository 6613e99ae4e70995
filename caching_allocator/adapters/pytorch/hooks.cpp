#include "hooks.h"

#include <algorithm>
#include <new>
#include <optional>

#include "../../detail/gpu/stream_handle.hpp"
#include "../../device_allocator.hpp"
#include "../../errors.hpp"
#include "../detail/address_map.hpp"
#include "../detail/default_streams.hpp"

namespace {

namespace ours = CACHING_ALLOCATOR_NAMESPACE;
using ours::detail::Check;

// Never destroyed: the interpreter frees tensors until the very end.
ours::CachingDeviceAllocator& TensorAllocator() {
  static auto* const allocator = new ours::CachingDeviceAllocator(ours::HeapOptions());
  return *allocator;
}

// The default stream that each tensor was recorded on, if some device was not running then. Never destroyed either.
ours::detail::AddressMap<cudaStream_t>& RecordsToRepeat() {
  static auto* const records = new ours::detail::AddressMap<cudaStream_t>;
  return *records;
}

// PyTorch gives a stream without its device, and a default handle is the same on all. So it is recorded on each device
// that is running, and in the current context, which need not be a primary.
cudaError_t RecordDefaultStreams(const void* pointer, cudaStream_t stream, bool& all_are_running) {
  const auto record = [&] { return TensorAllocator().RecordStream(pointer, stream); };
  int devices = 0;
  cudaError_t error = ours::detail::RecordIfElsewhere(TensorAllocator(), pointer, stream);
  if (error == cudaSuccess) error = cudaGetDeviceCount(&devices);
  all_are_running = true;
  for (int device = 0; device < devices && error == cudaSuccess; ++device) {
    ours::detail::ContextHandle primary = nullptr;
    error = ours::detail::FindPrimaryHandle(device, primary);
    if (primary == nullptr) all_are_running = false;
    if (primary != nullptr && error == cudaSuccess) error = ours::detail::InContext(primary, record);
  }
  return error;
}

cudaError_t Record(const void* pointer, cudaStream_t stream) {
  if (!ours::detail::IsDefaultStream(stream)) return TensorAllocator().RecordStream(pointer, stream);
  bool all_are_running = true;
  const cudaError_t error = RecordDefaultStreams(pointer, stream, all_are_running);
  if (error == cudaSuccess && !all_are_running) RecordsToRepeat().Put(pointer, stream);
  return error;
}

// For a device that was started between the tensor's record and its free.
cudaError_t RepeatRecord(const void* pointer) {
  const std::optional<cudaStream_t> stream = RecordsToRepeat().Take(pointer);
  if (!stream) return cudaSuccess;
  bool all_are_running = true;
  return ours::detail::WithRetries([&] { return RecordDefaultStreams(pointer, *stream, all_are_running); });
}

std::size_t ShareOf(int device, double fraction) {
  ours::detail::ContextHandle context = nullptr;
  std::size_t free = 0;
  std::size_t total = 0;
  const auto measure = [&] { return cudaMemGetInfo(&free, &total); };
  Check(ours::detail::FindContextHandle(cudaStreamLegacy, device, context), "find the device to limit");
  Check(ours::detail::InContext(context, measure), "measure the device to limit");
  return static_cast<std::size_t>(std::max(fraction, 0.0) * static_cast<double>(total));
}

}  // namespace

void* caching_allocator_torch_allocate(std::size_t bytes, int device, cudaStream_t stream) {
  void* pointer = nullptr;
  const cudaError_t error = TensorAllocator().DeviceAllocate(device, &pointer, bytes, stream);
  if (error == cudaErrorMemoryAllocation) {
    // Programs that shrink their batch and try again look for PyTorch's first four words.
    ours::detail::Text text;
    text.Add("CUDA out of memory. caching_allocator cannot allocate %zu bytes on device %d", bytes, device);
    ThrowFailure(error, TensorAllocator(), text, ours::detail::OutOfMemoryAs::kRuntimeError);
  }
  Check(error, "allocate a tensor");
  return pointer;
}

// A destructor calls this, so a failure has nowhere to go. The allocator never reuses such a block.
void caching_allocator_torch_free(void* pointer, std::size_t /*bytes*/, int device, cudaStream_t /*stream*/) noexcept {
  if (!ours::detail::SucceededElseClear(RepeatRecord(pointer))) return;
  ours::detail::SucceededElseClear(TensorAllocator().DeviceFree(device, pointer));
}

void caching_allocator_torch_record_stream(void* pointer, cudaStream_t stream) {
  const cudaError_t error = Record(pointer, ours::detail::Explicit(stream));
  // A tensor may wrap memory that is not ours. PyTorch's own allocator ignores those too.
  if (error != cudaErrorInvalidValue) Check(error, "record a tensor's stream");
}

void caching_allocator_torch_empty_cache() { Check(TensorAllocator().FreeAllCached(), "empty the cache"); }

void caching_allocator_torch_set_memory_fraction(double fraction, int device) {
  ours::detail::AbstractPool& pool = *PoolOf(TensorAllocator());
  const std::size_t limit = fraction < 1 ? ShareOf(device, fraction) : ours::kNoLimit;
  Check(pool.SetHardLimit(device, limit), "limit the device's memory");
  if (pool.Tally().devices[device].reserved_bytes > limit) caching_allocator_torch_empty_cache();
}

void caching_allocator_torch_usage(int device, std::size_t* live_bytes, std::size_t* cached_bytes) noexcept try {
  *live_bytes = *cached_bytes = 0;
  for (const auto& [ordinal, memory] : PoolOf(TensorAllocator())->Tally().devices) {
    if (device != ours::CachingDeviceAllocator::INVALID_DEVICE_ORDINAL && device != ordinal) continue;
    *live_bytes += memory.live_bytes;
    *cached_bytes += memory.CachedBytes() + memory.idle_page_bytes;
  }
} catch (const std::bad_alloc&) {
  return;
}
