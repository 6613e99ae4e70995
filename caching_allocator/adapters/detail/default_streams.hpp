// A default handle names a stream of whichever context is current, and the thread that frees a block may have another
// than the one that allocated it, or none. Nothing here starts a device.
#pragma once

#include <cuda_runtime_api.h>

#include "../../detail/gpu/stream_handle.hpp"
#include "../../device_allocator.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Whereabouts {
  ContextHandle own = nullptr;  // The block's context, or null if that has died.
  bool is_elsewhere = false;    // Another context is current, and has a stream of this handle.
};

inline cudaError_t FindWhereabouts(AllocatorBase& allocator, const void* live, cudaStream_t stream,
                                   Whereabouts& found) {
  ContextHandle current = nullptr;
  ContextKey key = 0;
  cudaError_t error = PoolOf(allocator)->FindContextOfBlock(live, found.own);
  if (error == cudaSuccess) error = ReadCurrentContext(current, key);
  if (error != cudaSuccess || key == 0 || current == found.own) return error;
  bool lacks_stream = false;  // A green context has no per-thread streams.
  if (stream == cudaStreamPerThread) error = IsCurrentContextGreen(lacks_stream);
  found.is_elsewhere = !lacks_stream;
  return error;
}

// Records the default stream of the current context, unless that is the block's own or there is none.
inline cudaError_t RecordIfElsewhere(AllocatorBase& allocator, const void* live, cudaStream_t stream) {
  Whereabouts found;
  const cudaError_t error = FindWhereabouts(allocator, live, stream, found);
  return error == cudaSuccess && found.is_elsewhere ? allocator.RecordStream(live, stream) : error;
}

// FreeAsync, after the default stream of the block's own context as well as the caller's. If CUDA keeps failing before
// the free, the block stays live.
inline void FreeAfterDefaultStreams(CachingDeviceAllocator& allocator, void* block, cudaStream_t stream) noexcept {
  // Even a free that fails takes the block, so it must not be tried again.
  const auto consumed = [](cudaError_t error) { return ClearLastError(error), cudaSuccess; };
  const auto free = [&] { return consumed(allocator.FreeAsync(block, stream)); };
  CleanUpWithRetries([&] {
    Whereabouts found;
    if (const cudaError_t error = FindWhereabouts(allocator, block, stream, found); error != cudaSuccess) return error;
    if (found.own == nullptr) return consumed(allocator.DeviceFree(block));
    if (!found.is_elsewhere) return InContext(found.own, free);
    // The free itself stays in the current context, since no other can reach a green context's default stream.
    const cudaError_t error = InContext(found.own, [&] { return allocator.RecordStream(block, stream); });
    return error != cudaSuccess ? error : free();
  });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
