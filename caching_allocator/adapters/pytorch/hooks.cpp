#include "hooks.h"

#include <new>
#include <string>

#include "../../buffers/errors.hpp"
#include "../detail/limited_allocator.hpp"

namespace {

namespace errors = CACHING_ALLOCATOR_NAMESPACE::detail::buffers;

using CACHING_ALLOCATOR_NAMESPACE::detail::LimitedAllocator;

// Never destroyed: the interpreter frees tensors until the very end.
LimitedAllocator& TensorAllocator() {
  static auto* const allocator = new LimitedAllocator(CACHING_ALLOCATOR_NAMESPACE::HeapOptions());
  return *allocator;
}

}  // namespace

void* caching_allocator_torch_allocate(std::size_t bytes, int device, cudaStream_t stream) {
  void* pointer = nullptr;
  const cudaError_t error = TensorAllocator().AllocateWithinLimit(device, &pointer, bytes, stream);
  if (error == cudaErrorMemoryAllocation) {
    CACHING_ALLOCATOR_NAMESPACE::detail::ClearLastError(error);
    // Programs that shrink their batch and try again look for PyTorch's first four words.
    throw CACHING_ALLOCATOR_NAMESPACE::CudaError(error, "CUDA out of memory. caching_allocator cannot allocate " +
                                                            std::to_string(bytes) + " bytes on device " +
                                                            std::to_string(device));
  }
  errors::Check(error, "allocate a tensor");
  return pointer;
}

// A destructor calls this, so a failure has nowhere to go. The allocator never reuses such a block.
void caching_allocator_torch_free(void* pointer, std::size_t /*bytes*/, int device, cudaStream_t /*stream*/) noexcept {
  CACHING_ALLOCATOR_NAMESPACE::detail::SucceededElseClear(TensorAllocator().DeviceFree(device, pointer));
}

void caching_allocator_torch_record_stream(void* pointer, cudaStream_t stream) {
  const cudaError_t error = TensorAllocator().RecordStream(pointer, stream);
  // A tensor may wrap memory that is not ours. PyTorch's own allocator ignores those too.
  if (error != cudaErrorInvalidValue) errors::Check(error, "record a tensor's stream");
}

void caching_allocator_torch_empty_cache() { errors::Check(TensorAllocator().FreeAllCached(), "empty the cache"); }

void caching_allocator_torch_set_memory_fraction(double fraction, int device) {
  TensorAllocator().SetFraction(device, fraction);
}

void caching_allocator_torch_usage(int device, std::size_t* live_bytes, std::size_t* cached_bytes) noexcept try {
  const CACHING_ALLOCATOR_NAMESPACE::MemoryStatistics memory = TensorAllocator().Count(device);
  *live_bytes = memory.live_bytes;
  *cached_bytes = memory.CachedBytes() + memory.idle_page_bytes;
} catch (const std::bad_alloc&) {
  *live_bytes = *cached_bytes = 0;
}
