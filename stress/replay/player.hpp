// Plays one script against one allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "stress/replay/gauge.hpp"
#include "stress/replay/progress.hpp"
#include "stress/replay/script.hpp"
#include "stress/subjects/measured.hpp"

namespace replay {

using subjects::Config;
using subjects::Subject;

struct Tally {
  std::uint64_t allocations = 0;
  std::uint64_t misses = 0;
  double requested_bytes = 0;
  double block_bytes = 0;

  /// The share of the bytes handed out that nobody asked for.
  [[nodiscard]] double Waste() const { return block_bytes > 0 ? 1 - (requested_bytes / block_bytes) : 0; }
  [[nodiscard]] double HitRate() const {
    return allocations > 0 ? 1 - (static_cast<double>(misses) / static_cast<double>(allocations)) : 0;
  }
};

struct Playback {
  static constexpr std::size_t kExactClass = Gauge::kExactClass;
  static constexpr std::size_t kMoments = Script::kMoments;

  std::string subject;
  std::string bins;     // Empty for an allocator that has none.
  std::string failure;  // Why it stopped early, if it did.
  bool opaque = false;  // Its driver calls cannot be seen, so only the requested and reserved peaks are known.
  bool heap = false;
  Levels peak;                     // Of each level on its own.
  Levels busiest;                  // All at once, when the requested bytes first reach their peak.
  Levels last;                     // All at once, after the last operation.
  std::uint64_t releases = 0;      // Blocks or pages given back to the driver.
  std::uint64_t survey_steps = 0;  // What reading the slow levels cost, in visits to a block.
  Tally total;
  std::map<std::size_t, Tally> classes;  // By block size; for the heap, by the power of two that it is at most.
  std::vector<Levels> timeline;          // The peaks within each of kMoments equal spans.
};

struct PlaySettings {
  /// Whether each traced thread gets a thread of its own. Either way, operations run one at a time, in order.
  bool keep_threads = false;
  /// The length of the whole trace. If zero, the timeline counts operations instead.
  std::int64_t microseconds = 0;
  Progress progress{};
};

/// Uses device 0, whichever device was traced. Throws std::bad_alloc if it is the host that runs out of memory.
Playback Play(const Script& script, const Subject& subject, const Config& config, const PlaySettings& settings);

}  // namespace replay
