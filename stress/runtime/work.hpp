// Work for streams: real kernels on a GPU, and their models on the simulator. All of it is asynchronous, runs on the
// stream's own device, is not intercepted, and takes device or pinned memory.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace harness {

/// Holds back all later work of a stream until it is opened or destroyed. Other streams go on, unless they
/// share its hardware queue, of which a context has CUDA_DEVICE_MAX_CONNECTIONS.
class Gate {
 public:
  explicit Gate(cudaStream_t stream);
  ~Gate();
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  /// May be called from any thread, and more than once.
  void Open();

  struct State;

 private:
  std::shared_ptr<State> state_;
};

/// Where a check reports. It must lie in pinned memory, start zeroed, and be read only after the check has finished.
struct Mismatch {
  std::uint64_t count = 0;  // Failed checks. The other fields describe the first.
  std::uint64_t address = 0;
  std::uint64_t expected = 0;
  std::uint64_t found = 0;
};

/// Writes `stamp` to each whole 8-byte word of the range.
cudaError_t Stamp(cudaStream_t stream, void* data, std::size_t bytes, std::uint64_t stamp);
cudaError_t Check(cudaStream_t stream, const void* data, std::size_t bytes, std::uint64_t stamp, Mismatch* report);
/// Stamps, stays busy for `hold`, then checks: one launch, as a kernel that uses scratch memory.
cudaError_t StampHoldCheck(cudaStream_t stream, void* data, std::size_t bytes, std::uint64_t stamp,
                           std::chrono::microseconds hold, Mismatch* report);
/// Keeps the stream busy. A zero duration is the smallest kernel there is.
cudaError_t Spin(cudaStream_t stream, std::chrono::microseconds duration);
/// Causes a sticky error on the stream's device. On a GPU the process cannot use that device again.
cudaError_t CrashDevice(cudaStream_t stream);
/// Gives programmatic edge data to the nodes that a capturing stream's next kernel will depend on, so that it may start
/// before they end. They must be kernels, and the driver 12.3 or later.
cudaError_t LetNextKernelStartEarly(cudaStream_t capturing);

/// By default simulated work finishes as soon as no gate holds it, which makes tests exact. With a lag it takes
/// seeded, varying time, and streams and the branches of a graph overlap, as on a GPU. No effect on a real back end.
void SimulateLag(std::uint64_t seed);

}  // namespace harness
