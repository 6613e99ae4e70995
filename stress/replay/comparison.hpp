// Plays a trace with each allocator and each set of bins, and picks the best.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "stress/replay/player.hpp"
#include "stress/replay/script.hpp"

namespace replay {

struct ComparisonPlan {
  std::vector<std::string> subjects;  // Empty: hardened, with CUB for device memory and the single lock for others.
  std::vector<Config> bins;           // Empty: DefaultBins, and CUB's defaults too for the peers.
  std::optional<bool> keep_threads;   // Nothing: unless that would be slow.
};

struct Section {
  const Script* script = nullptr;
  std::vector<Playback> playbacks;
  std::optional<std::size_t> recommended;
};

struct Comparison {
  bool kept_threads = false;
  std::size_t gpu_bytes = 0;
  std::vector<Section> sections;
  std::string code;                  // The recommended settings. Empty if hardened finished no playback.
  std::string entries;               // The same, as the value of CACHING_ALLOCATOR_OPTIONS.
  std::vector<std::string> remarks;  // Cautions about them, or why there are none.
};

/// The result points into `trace`.
Comparison Compare(const Trace& trace, const ComparisonPlan& plan, const Progress& progress = {});

using Table = std::vector<std::vector<std::string>>;

/// A header row, then a row of cells for each playback.
Table Tabulate(const Section& section);
/// Likewise, with two rows for each playback of the heap that finished. Empty if there is none.
Table TabulateHeap(const Section& section);
std::string Percent(double share);
std::string DescribeTrace(const Trace& trace, const Comparison& comparison);
std::string DescribeSection(const Section& section);

/// Names each memory in which every playback ran out, and why. Empty if there is none.
std::string DescribeShortage(const Comparison& comparison);

/// The recommended settings as code, and as a variable of the environment.
std::string FormatRecommendation(const Comparison& comparison);
std::string FormatComparison(const Trace& trace, const Comparison& comparison);
/// One self-contained HTML page, with no script.
std::string DrawPage(const std::string& title, const Trace& trace, const Comparison& comparison);

}  // namespace replay
