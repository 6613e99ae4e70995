// Reading and filling blocks, for poison mode. All of it works in the current context.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "stream_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline cudaError_t FillInOrder(void* address, unsigned char byte, std::size_t bytes, cudaStream_t stream) {
  return cudaMemsetAsync(address, byte, bytes, stream);
}

inline cudaError_t CopyToHostAndWait(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  const cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream);
  return FirstError(error, cudaStreamSynchronize(stream));
}

// The legacy stream and the blocking ones follow each other's work, which a query of one of them need not cover.
inline bool IsSurelyIdle(cudaStream_t stream) { return !IsBlocking(stream) && IsIdle(stream); }

// Gives `work` a stream of its own, since the caller's may be busy or capturing. The work has ended on return.
template <typename Work>
cudaError_t RunOnPrivateStream(Work work) {
  return InRelaxedCaptureMode([&work] {
    cudaStream_t stream = nullptr;
    if (const cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); error != cudaSuccess) {
      return error;
    }
    const cudaError_t error = work(stream);
    CleanUpWithRetries([stream] { return cudaStreamSynchronize(stream); });
    CleanUpWithRetries([stream] { return cudaStreamDestroy(stream); });
    return error;
  });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
