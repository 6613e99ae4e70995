// What a trial needs to know of a scenario. The scenarios themselves are in ../scenarios.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "stress/harness/trial/epoch.hpp"

namespace stress {

/// One epoch of a scenario. Its members are what the threads share.
class Workload {
 public:
  virtual ~Workload() = default;

  [[nodiscard]] virtual Plan PlanEpoch(const TrialSpec& /*spec*/, std::uint64_t /*epoch*/) const { return {}; }
  /// Runs on one thread before the rest begin.
  virtual void Start(Worker& /*worker*/) {}
  /// Runs on every thread, for as long as Worker::NextRound allows.
  virtual void Run(Worker& worker) = 0;
  /// Runs on one thread after the rest have ended, and frees any block that is still live.
  virtual void Finish(Worker& /*worker*/) {}
};

/// For a scenario whose plan differs from the usual one only in its rounds.
template <std::uint64_t kRounds>
class WorkloadOfRounds : public Workload {
 public:
  [[nodiscard]] Plan PlanEpoch(const TrialSpec& /*spec*/, std::uint64_t /*epoch*/) const override {
    Plan plan;
    plan.rounds = kRounds;
    return plan;
  }
};

enum class Needs { kDeviceMemory, kPinnedMemory, kExtensions, kHeap, kGraphs };

struct Scenario {
  std::string_view name;
  std::string_view summary;
  Needs needs;
  std::unique_ptr<Workload> (*make)();
  bool crosses_devices = false;  // A trial on several devices counts only if a block moved between two.
  bool only_when_named = false;  // Too heavy for a run without --scenario.
  bool crosses_streams = true;   // A trial counts only if a block moved between two.
  bool makes_contexts = false;   // The runtime `contexts`, whose devices are contexts already, cannot run it.

  [[nodiscard]] bool AppliesTo(const subjects::Subject& subject) const {
    if (needs == Needs::kHeap) return subject.has_heap;
    if (needs == Needs::kGraphs) return subject.has_graphs;
    return needs == Needs::kDeviceMemory || (needs == Needs::kPinnedMemory ? subject.has_pinned : subject.extended);
  }
};

template <typename T>
std::unique_ptr<Workload> Make() {
  return std::make_unique<T>();
}

}  // namespace stress
