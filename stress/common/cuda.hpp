// The tools' own use of CUDA. Failures throw std::runtime_error.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace stress {

[[noreturn, gnu::noinline]] inline void ThrowCudaError(cudaError_t error, const char* action) {
  throw std::runtime_error(std::string(action) + " failed: " + cudaGetErrorName(error));
}

inline void Require(cudaError_t error, const char* action) {
  if (error != cudaSuccess) ThrowCudaError(error, action);
}

using OwnedStream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)>;
using OwnedEvent = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, cudaError_t (*)(cudaEvent_t)>;

/// A non-blocking stream on the current device.
inline OwnedStream NewStream() {
  cudaStream_t stream = nullptr;
  Require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, cudaStreamDestroy};
}

inline OwnedEvent NewEvent() {
  cudaEvent_t event = nullptr;
  Require(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, cudaEventDestroy};
}

class StreamSet {
 public:
  explicit StreamSet(std::size_t count) {
    while (handles_.size() < count) handles_.push_back(owned_.emplace_back(NewStream()).get());
  }
  [[nodiscard]] const std::vector<cudaStream_t>& Handles() const { return handles_; }

 private:
  std::vector<OwnedStream> owned_;
  std::vector<cudaStream_t> handles_;
};

inline void Synchronize(cudaStream_t stream) { Require(cudaStreamSynchronize(stream), "waiting for a stream"); }

/// Gives this thread the context of device 0, as a program's worker has. A thread with none pays for a switch of
/// context in each call of our allocators.
inline cudaError_t UseFirstDevice() { return cudaSetDevice(0); }

}  // namespace stress
