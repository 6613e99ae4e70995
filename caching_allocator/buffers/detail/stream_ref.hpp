// A stream that can be named again later, from any thread and with any context current.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "../../detail/gpu/stream_handle.hpp"
#include "../../errors.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

// Handles are enough, since every stream that uses a buffer outlives it, and so does that stream's context.
struct StreamRef {
  cudaStream_t handle = nullptr;
  ContextHandle context = nullptr;  // For a default stream only.
  StreamKey thread_key = 0;         // For a per-thread stream only. Zero during its capture.

  // `handle` is never null. A default handle names the stream of `device`, or with kNoDevice of the current context.
  static StreamRef Of(cudaStream_t handle, int device = kNoDevice) {
    StreamRef stream{handle};
    if (IsDefaultStream(handle)) Check(FindContextHandle(handle, device, stream.context), "find a default stream");
    if (handle != cudaStreamPerThread) return stream;
    Check(InContext(stream.context, [&] { return ReadStreamKey(handle, stream.thread_key); }), "find a default stream");
    return stream;
  }

  [[nodiscard]] bool IsIdentified() const { return handle != cudaStreamPerThread || thread_key != 0; }

  bool operator==(const StreamRef& other) const {
    return handle == other.handle && context == other.context && thread_key == other.thread_key;
  }
};

inline cudaError_t QueueCopy(void* to, const void* from, std::size_t bytes, const StreamRef& stream) {
  return InContextOf(stream.handle, [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.handle); });
}

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
