// One driver context, with the streams that a scenario uses in it.
#pragma once

#include <optional>
#include <stdexcept>
#include <vector>

#include "stress/harness/trial/worker.hpp"
#include "stress/runtime/contexts.hpp"

namespace stress {

/// Making one, Synchronize and TearDown all leave its context current.
class ContextStreams {
 public:
  /// With no kind, the primary context of the lane's device. Every stream borrows the lane's report.
  /// Throws harness::EnvironmentError if the driver refuses the context.
  ContextStreams(Worker& worker, const Lane& lane, std::optional<harness::ContextKind> kind) : kind_(kind) {
    if (kind) {
      try {
        handle_ = owned_.emplace(*kind, lane.stream.device).Handle();
      } catch (const std::runtime_error& error) {
        throw harness::EnvironmentError(error.what());
      }
    } else {
      Require(cudaSetDevice(lane.stream.device), "selecting a device");
      handle_ = harness::CurrentContext();
    }
    worker.SetContext(handle_);
    while (lanes_.size() < kCreatedStreams) worker.CreateStream(lanes_.emplace_back(lane));
    worker.Attach(lanes_.front().stream);
    AddDefaultStream(worker, lane, nullptr);
    if (kind != harness::ContextKind::kGreen) AddDefaultStream(worker, lane, cudaStreamPerThread);
  }

  [[nodiscard]] harness::ContextHandle handle() const { return handle_; }
  [[nodiscard]] bool IsPrimary() const { return !kind_; }
  [[nodiscard]] bool HasOwnMemory() const { return kind_ == harness::ContextKind::kCreated; }

  [[nodiscard]] Lane AnyLane(Random& random) const { return lanes_[random.Below(lanes_.size())]; }
  [[nodiscard]] Lane LegacyLane() const { return lanes_[kCreatedStreams]; }
  /// One whose handle means the same stream in every context.
  [[nodiscard]] Lane AnyCreatedLane(Random& random) const { return lanes_[random.Below(kCreatedStreams)]; }

  /// Waits for every thread's work.
  void Synchronize(Worker& worker) const {
    worker.SetContext(handle_);
    Require(cudaDeviceSynchronize(), "waiting for a context's work");
  }

  /// Gives the streams back, but not the context. Not the destructor's job: after a finding, no CUDA call is safe.
  void TearDown(Worker& worker) const {
    worker.Detach(lanes_.front().stream);
    Synchronize(worker);
    for (std::size_t i = 0; i < kCreatedStreams; ++i) {
      Require(cudaStreamDestroy(lanes_[i].stream.handle), "destroying a stream");
    }
  }

 private:
  static constexpr std::size_t kCreatedStreams = 3;  // The first is attached.

  void AddDefaultStream(Worker& worker, Lane lane, cudaStream_t handle) {
    lane.stream.handle = handle;
    lane.stream.number = worker.epoch().trial().NewStreamNumber();
    lanes_.push_back(lane);
  }

  const std::optional<harness::ContextKind> kind_;
  std::optional<harness::OwnedContext> owned_;
  harness::ContextHandle handle_ = nullptr;
  std::vector<Lane> lanes_;
};

}  // namespace stress
