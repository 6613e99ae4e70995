#include "stress/runtime/work.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/thread_state.hpp"

namespace harness {
namespace {

Kernel KernelOver(const void* data, std::size_t bytes, std::uint64_t stamp) {
  Kernel kernel;
  kernel.stamp = stamp;
  void* first = const_cast<void*>(data);  // Only a kernel that was given a mutable range writes.
  if (std::align(alignof(std::uint64_t), sizeof(std::uint64_t), first, bytes) != nullptr) {
    kernel.words = static_cast<std::uint64_t*>(first);
    kernel.word_count = bytes / sizeof(std::uint64_t);
  }
  return kernel;
}

std::uint64_t HoldNanoseconds(std::chrono::nanoseconds hold) {
  return static_cast<std::uint64_t>(std::max<std::int64_t>(hold.count(), 0));
}

cudaError_t LaunchKernel(cudaStream_t stream, const Kernel& kernel) {
  const InsideScope inside;
  return EnterBackend().Launch(stream, kernel);
}

cudaError_t LaunchChecking(cudaStream_t stream, Kernel kernel, Mismatch* report) {
  kernel.report = report;
  return report != nullptr ? LaunchKernel(stream, kernel) : cudaErrorInvalidValue;
}

}  // namespace

Gate::Gate(cudaStream_t stream) {
  const InsideScope inside;
  if (const cudaError_t error = EnterBackend().CloseGate(stream, state_); error != cudaSuccess) {
    throw std::runtime_error(std::string("cannot gate the stream: ") + cudaGetErrorName(error));
  }
}

Gate::~Gate() {
  const InsideScope inside;
  state_->Open();
  state_.reset();
}

void Gate::Open() {
  const InsideScope inside;
  state_->Open();
}

cudaError_t Stamp(cudaStream_t stream, void* data, std::size_t bytes, std::uint64_t stamp) {
  Kernel kernel = KernelOver(data, bytes, stamp);
  kernel.writes = true;
  return LaunchKernel(stream, kernel);
}

cudaError_t Check(cudaStream_t stream, const void* data, std::size_t bytes, std::uint64_t stamp, Mismatch* report) {
  return LaunchChecking(stream, KernelOver(data, bytes, stamp), report);
}

cudaError_t StampHoldCheck(cudaStream_t stream, void* data, std::size_t bytes, std::uint64_t stamp,
                           std::chrono::microseconds hold, Mismatch* report) {
  Kernel kernel = KernelOver(data, bytes, stamp);
  kernel.writes = true;
  kernel.hold_nanoseconds = HoldNanoseconds(hold);
  return LaunchChecking(stream, kernel, report);
}

cudaError_t Spin(cudaStream_t stream, std::chrono::microseconds duration) {
  Kernel kernel;
  kernel.hold_nanoseconds = HoldNanoseconds(duration);
  return LaunchKernel(stream, kernel);
}

cudaError_t CrashDevice(cudaStream_t stream) {
  Kernel kernel;
  kernel.crashes = true;
  return LaunchKernel(stream, kernel);
}

cudaError_t LetNextKernelStartEarly(cudaStream_t capturing) {
  const InsideScope inside;
  Backend& backend = EnterBackend();
  CUstreamCaptureStatus status{};
  const CUgraphNode* present = nullptr;
  const EdgeData* ignored = nullptr;
  std::size_t count = 0;
  const CUresult result =
      backend.CuStreamGetCaptureInfo(capturing, &status, nullptr, nullptr, &present, &ignored, &count);
  if (result != CUDA_SUCCESS) return AsRuntimeError(result);
  std::vector<CUgraphNode> nodes(present, present + count);
  const std::vector<EdgeData> edges(count, kProgrammaticEdge);
  return AsRuntimeError(backend.CuStreamUpdateCaptureDependencies(capturing, nodes.data(), edges.data(), count,
                                                                  CU_STREAM_SET_CAPTURE_DEPENDENCIES));
}

}  // namespace harness
