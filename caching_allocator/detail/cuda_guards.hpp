// Small helpers that keep the allocator's CUDA calls from disturbing the calling thread.
#pragma once

#include <cuda_runtime_api.h>

#include "../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline constexpr int kNoDevice = -1;

// For a failure that the allocator works around: the caller must not find it in cudaGetLastError later.
inline bool Succeeded(cudaError_t error) {
  if (error == cudaErrorInitializationError) return false;  // A forked child gets this, and must not call CUDA.
  if (error != cudaSuccess && error != cudaErrorNotReady) (void)cudaGetLastError();
  return error == cudaSuccess;
}

// For an error that an exception reports. Left in the last-error slot too, it would be blamed on the next launch.
inline void ClearLastError(cudaError_t result) {
  if (result == cudaSuccess || result == cudaErrorInitializationError) return;
  if (cudaPeekAtLastError() == result) (void)cudaGetLastError();
}

inline cudaError_t FirstError(cudaError_t first, cudaError_t second) { return first != cudaSuccess ? first : second; }

template <typename Call>
[[gnu::noinline]] cudaError_t Retry(Call call, cudaError_t error) {
  constexpr int kRetries = 7;
  for (int retry = 0; retry < kRetries && !Succeeded(error); ++retry) error = call();
  return error;
}

// For calls whose failure would leak, or leave the thread in the wrong state: a passing failure is tried again.
template <typename Call>
cudaError_t Persist(Call call) {
  const cudaError_t error = call();
  return error == cudaSuccess ? error : Retry(call, error);
}

// As Persist, where there is nobody to report to.
template <typename Call>
bool Insist(Call call) {
  return Succeeded(Persist(call));
}

// These handles name a different stream on each device, and cudaStreamPerThread also on each thread.
// The null handle never gets this far: the public methods translate it.
inline bool IsDefaultStream(cudaStream_t stream) { return stream == cudaStreamLegacy || stream == cudaStreamPerThread; }

// Makes a device current until the end of the scope.
class DeviceGuard {
 public:
  DeviceGuard() = default;
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (previous_ != kNoDevice) Insist([this] { return cudaSetDevice(previous_); });
  }

  [[nodiscard]] cudaError_t Enter(int device) {
    int current = kNoDevice;
    if (const cudaError_t error = cudaGetDevice(&current); error != cudaSuccess || current == device) return error;
    if (const cudaError_t error = cudaSetDevice(device); error != cudaSuccess) return error;
    previous_ = current;
    return cudaSuccess;
  }

 private:
  int previous_ = kNoDevice;
};

// Queries, waits, allocations and releases invalidate any thread's global-mode graph capture, unless the calling
// thread is in relaxed mode.
template <typename Call>
cudaError_t SparingCaptures(Call call) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  if (const cudaError_t error = cudaThreadExchangeStreamCaptureMode(&mode); error != cudaSuccess) return error;
  const cudaError_t result = call();
  Insist([&mode] { return cudaThreadExchangeStreamCaptureMode(&mode); });
  return result;
}

// Must precede any other call on a stream: even asking a capturing stream's id invalidates its capture.
// The legacy stream is just as untouchable while a blocking stream captures.
// Without an answer a free could not tie its block to the graph, so we persist.
inline cudaError_t IsCapturing(cudaStream_t stream, bool& capturing) {
  return Persist([&] {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t error = cudaStreamIsCapturing(stream, &status);
    capturing = error == cudaErrorStreamCaptureImplicit || status != cudaStreamCaptureStatusNone;
    if (error != cudaErrorStreamCaptureImplicit) return error;
    (void)cudaGetLastError();
    return cudaSuccess;
  });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
