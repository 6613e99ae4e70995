// The benchmark's own use of CUDA. Failures throw std::runtime_error.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <vector>

namespace bench {

[[noreturn]] void ThrowCudaError(cudaError_t error, const char* action);

inline void Require(cudaError_t error, const char* action) {
  if (error != cudaSuccess) ThrowCudaError(error, action);
}

using OwnedStream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)>;
using OwnedEvent = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, cudaError_t (*)(cudaEvent_t)>;

/// A non-blocking stream on the current device.
OwnedStream NewStream();
OwnedEvent NewEvent();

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

void Synchronize(cudaStream_t stream);
/// Launches a kernel of one warp that stays busy for `duration`.
void LaunchKernel(cudaStream_t stream, std::chrono::microseconds duration = {});

/// What the layer between this program and the CUDA runtime adds to each call, in nanoseconds. Needs a GPU.
double MeasureLayerCost();

}  // namespace bench
