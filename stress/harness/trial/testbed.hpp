// The streams of a trial, and the memory that its checks need.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "stress/harness/trial/outcome.hpp"
#include "stress/runtime/work.hpp"

namespace stress {

struct Stream {
  cudaStream_t handle = nullptr;
  int device = 0;
  std::uint32_t number = 0;  // The harness's own; unlike a handle, it is not given to the next new stream.
  std::uint32_t graph = 0;   // The tracker's number for the graph that it is capturing, or 0.
};

/// One thread's way onto one stream. Threads share streams, but never these.
struct Lane {
  Stream stream;
  harness::Mismatch* report = nullptr;  // In pinned memory.
  void* staging = nullptr;              // kWindowBytes on the stream's device, for copies.
  bool busy = false;                    // Checks are queued whose report has not been read.
};

/// How much of each end of a block is stamped.
inline constexpr std::size_t kWindowBytes = 2048;

/// Throws a Violation if a CUDA call of the harness's own fails.
void Require(cudaError_t result, const char* what);

class Testbed {
 public:
  /// Neighbouring streams share a device. Throws a Violation if the machine cannot give them.
  Testbed(int threads, int streams, int devices);
  Testbed(const Testbed&) = delete;
  Testbed& operator=(const Testbed&) = delete;

  /// Gives everything back. Not the destructor's job: after a finding, no CUDA call is safe.
  void TearDown();

  [[nodiscard]] int devices() const { return static_cast<int>(staging_.size()); }
  [[nodiscard]] const std::vector<Stream>& streams() const { return streams_; }
  [[nodiscard]] std::vector<Lane> LanesOf(int thread) const;

 private:
  std::vector<Stream> streams_;
  std::vector<void*> staging_;  // The same amount on each device.
  harness::Mismatch* reports_ = nullptr;
};

}  // namespace stress
