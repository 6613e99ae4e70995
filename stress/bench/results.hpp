// What a run found. The fields' names are the keys of the JSON report.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stress/bench/clock.hpp"

namespace bench {

inline constexpr const char* kDeviceOnly = "device";
inline constexpr const char* kPinnedOnly = "pinned";
inline constexpr const char* kBothMemories = "both";

/// The row of that subject, or null.
template <typename Row>
const Row* FindRow(const std::vector<Row>& rows, const std::string& subject) {
  for (const Row& row : rows) {
    if (row.subject == subject) return &row;
  }
  return nullptr;
}

struct Measurement {
  std::string subject;
  std::vector<double> rates{};  // Units a second, all threads together; one for each repeat.
  double median = 0;
  double spread = 0;  // Half the range of the rates, as a share of the median.
  double p50_ns = 0;  // Of one call, allocate or free.
  double p99_ns = 0;
  std::size_t peak_bytes = 0;  // 0 if it is not known.
  // CPU time a unit, one for each repeat. Each is left out of the report if empty.
  std::vector<double> cpu_ns{};          // Older reports lack it.
  std::vector<double> waiting_cpu_ns{};  // The part of that spent waiting for the GPU, in workloads that tell.
  // Older reports lack these three.
  std::optional<double> p999_ns{};
  std::optional<double> longest_warm_ns{};  // Of the same calls as the percentiles.
  std::optional<double> longest_ns{};       // Of those and the new allocator's first calls.
  // Only in workloads that count what they ask for.
  std::optional<std::size_t> peak_requested_bytes{};
  std::optional<double> own_stream_share{};  // Of the allocations after the warm-up. Only our allocators tell.
};

/// One workload at one thread count.
struct Case {
  std::string workload;
  std::string memory;
  std::string unit;
  std::size_t threads = 0;
  double window_seconds = 0;
  std::vector<Measurement> subjects{};

  [[nodiscard]] const Measurement* Find(const std::string& subject) const { return FindRow(subjects, subject); }
};

struct EventBytes {
  std::string subject;
  std::size_t requested_bytes = 0;
  std::size_t block_bytes = 0;
};

struct LiveBlocksCost {
  std::string subject;
  std::size_t live_blocks = 0;
  double pair_ns = 0;         // One more block, allocated and freed.
  double random_pair_ns = 0;  // A live block chosen at random, freed and allocated: it misses the CPU's caches.
  double bookkeeping_bytes_per_block = 0;
};

/// One tenth of a long run of short-lived threads and streams.
struct ChurnCost {
  std::string subject;
  std::size_t threads_so_far = 0;
  double pair_ns = 0;
  std::size_t bookkeeping_bytes = 0;
  std::size_t held_bytes = 0;  // All that is reserved. Reports of version 1 give it this name.
};

inline constexpr std::size_t kFlushedBlocks = 20'000;
inline constexpr std::size_t kPendingBlocks = 900;

struct StreamsCost {
  std::string subject;
  std::size_t streams = 0;
  double flush_ms = 0;              // Of kFlushedBlocks, spread over the streams.
  double destroy_ms = 0;            // With a cached block for each stream, as in the two below.
  double traded_pair_ns = 0;        // Two of the streams take turns with one block.
  double beside_quiet_pair_ns = 0;  // The same, while another stream has kPendingBlocks and never finishes.
};

/// One subject's runs of some fixed work, each on a new allocator. There is at least one.
template <typename Run>
struct Runs {
  std::string subject;
  std::vector<Run> runs{};

  /// `figure` is a member of Run.
  template <typename Figure>
  [[nodiscard]] double MedianOf(Figure figure) const {
    std::vector<double> values;
    values.reserve(runs.size());
    for (const Run& run : runs) values.push_back(static_cast<double>(std::invoke(figure, run)));
    return Median(values);
  }
};

struct SequenceRun {
  double ms = 0;
  std::size_t peak_requested_bytes = 0;
  std::size_t peak_reserved_bytes = 0;

  [[nodiscard]] double PeakRatio() const {
    return static_cast<double>(peak_reserved_bytes) / static_cast<double>(peak_requested_bytes);
  }
};
using SequenceCost = Runs<SequenceRun>;

struct SequenceCase {
  std::string workload;
  std::string memory;
  std::size_t threads = 0;
  std::vector<SequenceCost> subjects{};
};

inline constexpr std::size_t kMissBytes = std::size_t{1} << 30U;

struct MissRun {
  double miss_ms = 0;            // To allocate kMissBytes of pinned memory.
  double longest_record_ms = 0;  // Of another thread, meanwhile.
};
using MissCost = Runs<MissRun>;

/// The figures of one run of a probe, by name.
using Readings = std::map<std::string, double>;

struct ProbeCase {
  std::string workload;
  std::vector<Runs<Readings>> subjects{};
};

struct Results {
  std::string runtime;
  unsigned cpus = 0;
  std::optional<double> layer_ns_per_call;
  std::vector<Case> cases;
  std::vector<EventBytes> median_pixel_event;
  std::vector<LiveBlocksCost> live_blocks;
  std::vector<ChurnCost> churn;
  // Each of these is left out of the report if empty.
  std::vector<StreamsCost> many_streams;
  std::vector<SequenceCase> sequences;
  std::vector<MissCost> pinned_miss;
  std::vector<ProbeCase> probes;
};

std::string FormatJson(const Results& results);
/// "-" is standard input. All the names in the result are safe to print. Throws std::runtime_error, naming the cause.
Results ReadResults(const std::string& file);

/// A panel for each workload and kind of memory: rate against threads. Throws std::runtime_error if there is none.
std::string DrawChart(const Results& results);
/// A panel for each case of device memory: each subject's worst peak against its rate. Throws likewise.
std::string DrawPeaksChart(const Results& results);

std::string FormatCase(const Case& one);
std::string FormatCase(const SequenceCase& one);
/// The ratios between subjects, and the results that are not rates.
std::string FormatSummary(const Results& results);

}  // namespace bench
