// A trial is a row of short epochs, each with new allocators and new threads. A warm cache soon stops passing blocks
// between streams; a cold one must. Each epoch also ends in a full audit.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "stress/harness/trial/activity.hpp"
#include "stress/harness/trial/allocation_tracker.hpp"
#include "stress/harness/trial/outcome.hpp"
#include "stress/harness/trial/stream_log.hpp"
#include "stress/harness/trial/testbed.hpp"

namespace stress {

using subjects::Memory;

/// What the threads of a trial share from its start to its end.
class Trial {
 public:
  explicit Trial(const TrialSpec& spec) : spec_(spec), activities_(static_cast<std::size_t>(spec.threads)) {}

  [[nodiscard]] const TrialSpec& spec() const { return spec_; }
  AllocationTracker& tracker() { return tracker_; }
  Activity& activity(int thread) { return activities_[static_cast<std::size_t>(thread)]; }
  [[nodiscard]] Counts Total() const;
  StreamLog& streams() { return streams_; }

  /// Keeps the first finding, and stops the trial.
  void Report(const Finding& finding);
  std::optional<Finding> FirstFinding();

  void AddFootprint(const Footprint& footprint);
  std::vector<Footprint> Footprints();

  void Stop() { stopping_.store(true, std::memory_order_relaxed); }
  [[nodiscard]] bool stopping() const { return stopping_.load(std::memory_order_relaxed); }

  std::uint32_t NewStreamNumber() {
    return static_cast<std::uint32_t>(spec_.streams) + extra_streams_.fetch_add(1, std::memory_order_relaxed);
  }

 private:
  AllocationTracker tracker_;
  StreamLog streams_;
  const TrialSpec spec_;
  std::vector<Activity> activities_;
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint32_t> extra_streams_{0};
  std::mutex mutex_;
  std::optional<Finding> finding_;     // Guarded by mutex_.
  std::vector<Footprint> footprints_;  // Guarded by mutex_.
};

/// How a scenario wants an epoch set up.
struct Plan {
  static constexpr std::uint64_t kWholeTrial = UINT64_MAX;

  std::uint64_t rounds = 64;  // The epoch ends when one thread has run this many.
  subjects::Config config;
  std::optional<std::size_t> memory_limit;  // For each device, and for pinned memory.
  bool defers_blocks = false;  // Some freed blocks may wait for a flush, and count as neither live nor cached.
  bool captures = false;       // Any thread may be capturing, and graphs may keep blocks for a moment after the epoch.
};

class Worker;

class Epoch {
 public:
  Epoch(Trial& trial, const Testbed& testbed, std::uint64_t number)
      : trial_(trial), testbed_(testbed), number_(number) {}

  /// Runs the scenario once. A finding is thrown, or reported to the trial by the thread that made it.
  void Run();

  Trial& trial() { return trial_; }
  [[nodiscard]] const Testbed& testbed() const { return testbed_; }
  [[nodiscard]] std::uint64_t number() const { return number_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  subjects::Allocator& allocator(Memory memory) { return memory == Memory::kDevice ? *device_ : *pinned_; }
  /// The kinds of memory that the subject offers.
  [[nodiscard]] const std::vector<Memory>& memories() const { return memories_; }

  /// Whether a thread that has run `rounds` should run another.
  bool Continues(std::uint64_t rounds);

 private:
  template <typename Body>
  void RunWorkers(const Body& body);
  void AuditCounters(Worker& worker, Memory memory);
  void DestroyAllocators();

  Trial& trial_;
  const Testbed& testbed_;
  const std::uint64_t number_;
  Plan plan_;
  harness::Resources baseline_;
  std::vector<Memory> memories_;
  std::unique_ptr<subjects::Allocator> device_;
  std::unique_ptr<subjects::Allocator> pinned_;
  std::atomic<bool> over_{false};
};

}  // namespace stress
