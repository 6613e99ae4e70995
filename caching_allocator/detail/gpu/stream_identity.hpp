// Which stream a handle names, and where it lives.
#pragma once

#include "contexts.hpp"
#include "stream_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct StreamIdentity {
  cudaStream_t handle = nullptr;
  StreamKey key = 0;  // Zero while the stream is capturing, when its id cannot be asked.
  Location location;  // Known from the start for a default stream. For any other it is asked only when needed.

  [[nodiscard]] bool IsCapturing() const { return key == 0; }
};

// A default handle names the stream at `location`. For any other, that is ignored.
inline cudaError_t IdentifyAt(const Location& location, StreamIdentity& stream) {
  if (!IsDefaultStream(stream.handle)) return ReadStreamKey(stream.handle, stream.key);
  stream.location = location;
  if (location.is_current) return ReadStreamKey(stream.handle, stream.key);
  const ContextScope scope(*location.context);
  return scope ? ReadStreamKey(stream.handle, stream.key) : scope.WhyNot();
}

// A default handle names the calling thread's present default stream.
inline cudaError_t Identify(Contexts& contexts, StreamIdentity& stream) {
  Location location;
  const cudaError_t error = IsDefaultStream(stream.handle) ? contexts.Locate(kNoDevice, location) : cudaSuccess;
  return error != cudaSuccess ? error : IdentifyAt(location, stream);
}

inline cudaError_t Locate(Contexts& contexts, StreamIdentity& stream) {
  return stream.location.context != nullptr ? cudaSuccess : contexts.Locate(stream.handle, stream.location);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
