#pragma once

#include <cuda_runtime_api.h>

#include <utility>

#include "../../detail/cuda_guards.hpp"
#include "stream_ref.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

// An event for one stream. It is made at its first record, on that stream's device, as a stream accepts no other.
class Event {
 public:
  Event() = default;
  Event(Event&& other) noexcept : event_(other.Release()) {}
  Event& operator=(Event&& other) noexcept {
    std::swap(event_, other.event_);
    return *this;
  }
  ~Event() {
    if (event_ != nullptr) Insist([this] { return cudaEventDestroy(event_); });
  }

  [[nodiscard]] cudaEvent_t Get() const { return event_; }
  cudaEvent_t Release() { return std::exchange(event_, nullptr); }

  cudaError_t Record(const StreamRef& stream) {
    DeviceGuard guard;
    cudaStream_t handle = nullptr;
    cudaError_t error = stream.device != kNoDevice ? guard.Enter(stream.device) : cudaSuccess;
    if (error == cudaSuccess) error = stream.FindCoveringHandle(handle);
    if (error == cudaSuccess) error = RefuseCapture(handle);
    if (error != cudaSuccess) return error;
    if (event_ != nullptr) return cudaEventRecord(event_, handle);
    return stream.device != kNoDevice ? RecordNew(stream.device, handle) : RecordNew(handle);
  }

 private:
  cudaError_t RecordNew(int device, cudaStream_t stream) {
    DeviceGuard guard;
    cudaEvent_t created = nullptr;
    cudaError_t error = guard.Enter(device);
    if (error == cudaSuccess) error = cudaEventCreateWithFlags(&created, cudaEventDisableTiming);
    if (error != cudaSuccess) return error;
    Event candidate;
    candidate.event_ = created;
    error = cudaEventRecord(created, stream);
    if (error == cudaSuccess) *this = std::move(candidate);
    return error;
  }

  cudaError_t RecordNew(cudaStream_t stream) {
#if CUDART_VERSION >= 12080
    int device = kNoDevice;
    const cudaError_t error = cudaStreamGetDevice(stream, &device);
    if (error == cudaSuccess) return RecordNew(device, stream);
    if (error != cudaErrorCallRequiresNewerDriver) return error;
    (void)cudaGetLastError();
#endif
    return RecordNewByTrial(stream);
  }

  // Before CUDA 12.8 a stream's device cannot be asked.
  cudaError_t RecordNewByTrial(cudaStream_t stream) {
    int current = 0;
    int count = 0;
    if (const cudaError_t error = cudaGetDevice(&current); error != cudaSuccess) return error;
    if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) return error;
    for (int offset = 0; offset < count; ++offset) {
      const cudaError_t error = RecordNew((current + offset) % count, stream);
      if (error != cudaErrorInvalidResourceHandle) return error;
      (void)cudaGetLastError();
    }
    return cudaErrorInvalidResourceHandle;
  }

  cudaEvent_t event_ = nullptr;
};

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
