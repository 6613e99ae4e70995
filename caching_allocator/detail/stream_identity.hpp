// Asks the driver which stream a handle names, and on which device it is.
#pragma once

#include "contexts.hpp"
#include "cuda_guards.hpp"
#include "free_list.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct StreamIdentity {
  cudaStream_t handle = nullptr;
  StreamKey key = 0;       // Zero while the stream is capturing, when its id cannot be asked.
  int device = kNoDevice;  // Known here only for a default stream.

  [[nodiscard]] bool IsCapturing() const { return key == 0; }
};

inline cudaError_t ReadStreamKey(StreamIdentity& stream) {
  bool capturing = false;
  if (const cudaError_t error = IsCapturing(stream.handle, capturing); error != cudaSuccess || capturing) return error;
  unsigned long long id = 0;
  const cudaError_t error = cudaStreamGetId(stream.handle, &id);
  if (error == cudaSuccess) stream.key = id + 1;
  return error;
}

// A default handle names the stream of `device`, or with kNoDevice of the current device.
inline cudaError_t Identify(cudaStream_t handle, int device, StreamIdentity& stream) {
  stream.handle = handle;
  if (!IsDefaultStream(handle)) return ReadStreamKey(stream);
  stream.device = device;
  DeviceGuard guard;
  const cudaError_t error = device == kNoDevice ? cudaGetDevice(&stream.device) : guard.Enter(device);
  return error != cudaSuccess ? error : ReadStreamKey(stream);
}

inline cudaError_t TryRecord(cudaStream_t stream, Context& context) {
  Mark* mark = context.LendMark();
  if (mark == nullptr) return cudaErrorMemoryAllocation;
  const cudaError_t error = context.Record(*mark, stream);
  context.ReturnMark(*mark);
  return error;
}

// Before CUDA 12.8 a stream's device cannot be asked. But a stream accepts only events of its own device.
inline cudaError_t ProbeForContext(cudaStream_t stream, Contexts& contexts, Context*& context) {
  int current = 0;
  int count = 0;
  if (const cudaError_t error = cudaGetDevice(&current); error != cudaSuccess) return error;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) return error;
  for (int offset = 0; offset < count; ++offset) {
    if (const cudaError_t error = contexts.Find((current + offset) % count, context); error != cudaSuccess)
      return error;
    if (const cudaError_t error = TryRecord(stream, *context); error != cudaErrorInvalidResourceHandle) return error;
    (void)cudaGetLastError();
  }
  return cudaErrorInvalidResourceHandle;
}

inline cudaError_t FindContextOf(const StreamIdentity& stream, Contexts& contexts, Context*& context) {
  if (stream.device != kNoDevice) return contexts.Find(stream.device, context);
#if CUDART_VERSION >= 12080
  int device = kNoDevice;
  const cudaError_t error = cudaStreamGetDevice(stream.handle, &device);
  if (error == cudaSuccess) return contexts.Find(device, context);
  if (error != cudaErrorCallRequiresNewerDriver) return error;
  (void)cudaGetLastError();
#endif
  return ProbeForContext(stream.handle, contexts, context);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
