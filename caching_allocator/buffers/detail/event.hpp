#pragma once

#include <cuda_runtime_api.h>

#include <utility>

#include "../../detail/gpu/stream_handle.hpp"
#include "stream_ref.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

struct EventRef {
  cudaEvent_t handle = nullptr;
  ContextHandle context = nullptr;

  [[nodiscard]] cudaError_t Query() const { return Ask(cudaEventQuery); }
  [[nodiscard]] cudaError_t Synchronize() const { return Ask(cudaEventSynchronize); }

 private:
  template <typename Call>
  [[nodiscard]] cudaError_t Ask(Call call) const {
    return InContext(context, [&] { return InRelaxedCaptureMode([&] { return call(handle); }); });
  }
};

// An event for one stream. It is made at its first record, in that stream's context, as a stream accepts no other.
class Event {
 public:
  Event() = default;
  Event(Event&& other) noexcept : event_(other.Release()) {}
  Event& operator=(Event&& other) noexcept {
    std::swap(event_, other.event_);
    return *this;
  }
  ~Event() {
    if (event_.handle == nullptr) return;
    CleanUpWithRetries(
        [this] { return InContext(event_.context, [this] { return cudaEventDestroy(event_.handle); }); });
  }

  [[nodiscard]] const EventRef& Get() const { return event_; }
  EventRef Release() { return std::exchange(event_, {}); }

  cudaError_t Record(const StreamRef& stream) {
    if (event_.handle == nullptr) {
      event_.context = stream.context;
      const cudaError_t error =
          stream.context != nullptr ? cudaSuccess : FindContextHandle(stream.handle, kNoDevice, event_.context);
      if (error != cudaSuccess) return error;
    }
    return InContext(event_.context, [&] { return RecordInCurrentContext(stream); });
  }

 private:
  cudaError_t RecordInCurrentContext(const StreamRef& stream) {
    cudaStream_t covering = stream.IsIdentified() ? stream.handle : cudaStreamLegacy;
    cudaError_t error = FindCoveringStream(covering, stream.thread_key);
    if (error == cudaSuccess) error = RefuseCapture(covering);
    if (error == cudaSuccess && event_.handle == nullptr) error = CreateEvent(event_.handle);
    return error != cudaSuccess ? error : cudaEventRecord(event_.handle, covering);
  }

  EventRef event_;
};

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
