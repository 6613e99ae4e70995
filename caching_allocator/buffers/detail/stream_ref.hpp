// A stream that can be named again later, from any thread and with any device current.
#pragma once

#include <cuda_runtime_api.h>

#include "../../detail/cuda_guards.hpp"
#include "../errors.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

// Unlike any other call on a capturing stream, this one leaves the capture intact.
inline cudaError_t RefuseCapture(cudaStream_t handle) {
  bool capturing = false;
  const cudaError_t error = IsCapturing(handle, capturing);
  return FirstError(error, capturing ? cudaErrorStreamCaptureUnsupported : cudaSuccess);
}

// The id of this thread's default stream on the current device, plus one. Zero during its capture.
inline cudaError_t ReadPerThreadKey(unsigned long long& key) {
  key = 0;
  bool capturing = false;
  if (const cudaError_t error = IsCapturing(cudaStreamPerThread, capturing); error != cudaSuccess || capturing) {
    return error;
  }
  const cudaError_t error = cudaStreamGetId(cudaStreamPerThread, &key);
  ++key;
  return error;
}

// An ordinary stream's handle is enough, since every stream that uses a buffer outlives it.
struct StreamRef {
  cudaStream_t handle = nullptr;
  int device = kNoDevice;             // For a default stream only.
  unsigned long long thread_key = 0;  // For a per-thread stream only.

  // `handle` is never null. A default handle names the stream of `device`, or with kNoDevice of the current device.
  static StreamRef Of(cudaStream_t handle, int device = kNoDevice) {
    if (!IsDefaultStream(handle)) return {handle};
    StreamRef stream{handle, device};
    DeviceGuard guard;
    Check(device == kNoDevice ? cudaGetDevice(&stream.device) : guard.Enter(device), "find a default stream");
    if (handle == cudaStreamPerThread) Check(ReadPerThreadKey(stream.thread_key), "find a default stream");
    return stream;
  }

  [[nodiscard]] bool IsIdentified() const { return handle != cudaStreamPerThread || thread_key != 0; }

  bool operator==(const StreamRef& other) const {
    return handle == other.handle && device == other.device && thread_key == other.thread_key;
  }

  // A handle on which this thread can record an event that covers the stream's work, while `device` is current.
  // Another thread's default stream has no handle here, but the legacy stream waits for it.
  cudaError_t FindCoveringHandle(cudaStream_t& covering) const {
    covering = handle;
    if (handle != cudaStreamPerThread) return cudaSuccess;
    unsigned long long own_key = 0;
    const cudaError_t error = ReadPerThreadKey(own_key);
    if (own_key != thread_key || !IsIdentified()) covering = cudaStreamLegacy;
    return error;
  }
};

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
