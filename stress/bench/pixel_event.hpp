// One event of CMS pixel tracking: its allocations, its copies, and kernels of one length in place of its own.
#pragma once

#include <array>
#include <chrono>

#include "stress/bench/workload.hpp"
#include "stress/workloads/pixel.hpp"

namespace bench {

/// One thread at a time may use it. Its owner chooses the streams, and waits for them.
class PixelEvent {
 public:
  /// `fixed` is pinned: the raw data, and every host buffer if only device memory is measured.
  PixelEvent(const Stage& stage, const Block& fixed, std::chrono::microseconds kernel)
      : stage_(stage), fixed_(fixed), kernel_(kernel) {}

  /// Only between events.
  void Resize(const workloads::pixel::Event& size) { size_ = size; }
  [[nodiscard]] const workloads::pixel::Event& Size() const { return size_; }
  cudaStream_t& StreamOf(workloads::pixel::Stream role) { return streams_[static_cast<std::size_t>(role)]; }

  /// Allocates or frees, then queues the copies and kernels that follow that step.
  void Take(Worker& worker, int step);

 private:
  void QueueWorkAfter(int step);
  void LaunchAfter(int step);
  void Order(workloads::pixel::Stream first, workloads::pixel::Stream second);
  Block& At(int step) { return blocks_[workloads::pixel::IndexOf(step)]; }

  const Stage& stage_;
  const Block fixed_;
  const std::chrono::microseconds kernel_;
  const stress::OwnedEvent order_ = stress::NewEvent();
  workloads::pixel::Event size_{};
  std::array<cudaStream_t, workloads::pixel::kStreams.size()> streams_{};
  std::array<Block, workloads::pixel::kBuffers.size()> blocks_;
};

}  // namespace bench
