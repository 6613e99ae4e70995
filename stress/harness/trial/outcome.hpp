// What a trial is asked to do, and what comes of it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "stress/runtime/runtime.hpp"
#include "stress/subjects/subject.hpp"

namespace stress {

struct Scenario;

struct TrialSpec {
  harness::RuntimeConfig runtime;
  const subjects::Subject* subject = nullptr;
  const Scenario* scenario = nullptr;
  int threads = 0;
  int streams = 0;
  std::uint64_t seed = 0;
  double seconds = 1;
  double timeout = 30;  // Seconds without progress that make a hang.
  double fault_rate = 0;
  bool jitter = true;
  bool attach = false;
  bool heap = false;
  bool wait_in_stream = false;
  std::optional<unsigned> decay_ms;  // Or the allocator's default.

  /// How much longer a trial may run while it has yet to see the reuse that makes it count.
  [[nodiscard]] double Overtime() const { return std::clamp(4 * seconds, 2.0, 10.0); }
};

/// A thread working on a stream, by the harness's own numbers.
struct Party {
  int thread = 0;
  std::uint32_t stream = 0;
  int device = 0;
  std::uint32_t graph = 0;  // The one that keeps the block, or 0. A stamp does not tell it, so it is not compared.

  bool operator==(const Party& other) const {
    return thread == other.thread && stream == other.stream && device == other.device;
  }
};

struct Finding {
  Finding() = default;
  Finding(std::string what, std::string detail) : kind(std::move(what)), message(std::move(detail)) {}

  std::string kind;  // One of those in docs/stress.md.
  std::string message;
  std::uint64_t block = 0;  // 0 if no one block is concerned.
  std::vector<Party> parties;
  std::vector<std::string> history;  // The last operations on the block, oldest first.
  std::string output;                // What the trial's process printed.
  bool shared_handle = false;        // The two streams of a corruption had the same handle, one after the other.
};

/// Thrown by a check that fails.
class Violation : public std::runtime_error {
 public:
  explicit Violation(Finding finding) : std::runtime_error(finding.message), finding_(std::move(finding)) {}
  [[nodiscard]] const Finding& finding() const { return finding_; }

 private:
  Finding finding_;
};

enum Count : std::uint8_t {
  kAllocations,
  kFrees,
  kCrossStream,
  kCrossDevice,
  kOutOfMemory,
  kFaults,
  kEpochs,
  kRecut,
  kPagesMapped,
  kPagesUnmapped,
  kGraphLaunches,
  kWithinCapture,
  kWithinSet,
  kAfterGraph,
  kIdleFrees,
  kBodies,
  kBetweenBodies
};
inline constexpr std::array kCountNames{"allocations",
                                        "frees",
                                        "cross_stream_reuses",
                                        "cross_device_reuses",
                                        "out_of_memory",
                                        "injected_faults",
                                        "epochs",
                                        "recut_reuses",
                                        "pages_mapped",
                                        "pages_unmapped",
                                        "graph_launches",
                                        "within_capture_reuses",
                                        "within_set_reuses",
                                        "after_graph_reuses",
                                        "idle_frees",
                                        "conditional_bodies",
                                        "between_bodies_reuses"};
using Counts = std::array<std::uint64_t, kCountNames.size()>;

/// The most blocks that an allocator reserved for one kind of traffic, against those that the traffic keeps in flight.
struct Footprint {
  std::string memory;   // "device" or "pinned".
  std::string streams;  // "plain" or "attached", or "both" for a heap.
  std::string calls;    // How the blocks are allocated and freed.
  std::uint64_t block_bytes = 0;
  std::uint64_t in_flight = 0;
  std::uint64_t reserved = 0;

  [[nodiscard]] double Ratio() const { return static_cast<double>(reserved) / static_cast<double>(in_flight); }
};

/// How often a pinned block went from the first device to the second. A pair that none went between has no entry.
using Migrations = std::map<std::pair<int, int>, std::uint64_t>;

enum class Verdict { kClean, kViolation, kInconclusive, kInterrupted, kError, kUnfinished };
inline constexpr std::array kVerdictNames{"clean", "violation", "inconclusive", "interrupted", "error", "unfinished"};
/// Only a whole run can be unfinished.
inline constexpr std::size_t kTrialVerdicts = kVerdictNames.size() - 1;

struct Outcome {
  Verdict verdict = Verdict::kError;
  std::string reason;  // Why the trial is neither clean nor a violation.
  std::optional<Finding> finding;
  Counts counts{};
  std::vector<Footprint> footprints;
  Migrations migrations;
  double seconds = 0;  // From the end of set-up.
  harness::RuntimeInfo runtime;

  static Outcome Error(std::string reason) {
    Outcome outcome;
    outcome.reason = std::move(reason);
    return outcome;
  }
};

}  // namespace stress
