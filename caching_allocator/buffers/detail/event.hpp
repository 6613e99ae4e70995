#pragma once

#include <cuda_runtime_api.h>

#include <utility>

#include "../../detail/gpu/stream_handle.hpp"
#include "stream_ref.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

// Another thread's per-thread stream has no handle here, but the legacy stream waits for its work.
// `stream` was identified as `key`, in the context that is current. Gives a handle whose events cover its work.
inline cudaError_t FindCoveringStream(cudaStream_t& stream, StreamKey key) {
  if (stream != cudaStreamPerThread) return cudaSuccess;
  StreamKey own_key = 0;
  const cudaError_t error = ReadStreamKey(stream, own_key);
  if (own_key != 0 && own_key != key) stream = cudaStreamLegacy;
  return error;
}

// An event for one stream. It is made at its first record, in that stream's context, as a stream accepts no other.
class Event {
 public:
  Event() = default;
  Event(Event&& other) noexcept : event_(other.Release()), context_(other.context_) {}
  Event& operator=(Event&& other) noexcept {
    std::swap(event_, other.event_);
    std::swap(context_, other.context_);
    return *this;
  }
  ~Event() {
    if (event_ == nullptr) return;
    CleanUpWithRetries([this] { return InContext(context_, [this] { return cudaEventDestroy(event_); }); });
  }

  [[nodiscard]] cudaEvent_t Get() const { return event_; }
  cudaEvent_t Release() { return std::exchange(event_, nullptr); }

  cudaError_t Record(const StreamRef& stream) {
    if (event_ == nullptr) {
      context_ = stream.context;
      const cudaError_t error =
          stream.context != nullptr ? cudaSuccess : FindContextHandle(stream.handle, kNoDevice, context_);
      if (error != cudaSuccess) return error;
    }
    return InContext(context_, [&] { return RecordInCurrentContext(stream); });
  }

 private:
  cudaError_t RecordInCurrentContext(const StreamRef& stream) {
    cudaStream_t covering = stream.IsIdentified() ? stream.handle : cudaStreamLegacy;
    cudaError_t error = FindCoveringStream(covering, stream.thread_key);
    if (error == cudaSuccess) error = RefuseCapture(covering);
    if (error == cudaSuccess && event_ == nullptr) error = CreateEvent(event_);
    return error != cudaSuccess ? error : cudaEventRecord(event_, covering);
  }

  cudaEvent_t event_ = nullptr;
  ContextHandle context_ = nullptr;
};

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
