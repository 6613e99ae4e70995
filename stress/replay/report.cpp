// A comparison in words and tables.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "stress/common/text.hpp"
#include "stress/replay/comparison.hpp"

namespace replay {
namespace {

std::string Counted(std::uint64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// GPUs are sold, and --gpu-memory is given, in powers of 1024.
std::string InBinaryUnits(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.4g} {}", value, kUnits[unit]);
}

std::vector<std::string> CellsOf(const Playback& playback) {
  std::vector<std::string> cells{playback.subject, playback.bins};
  cells.push_back(playback.failure.empty() ? stress::FormatBytes(playback.peak.reserved) : playback.failure);
  if (playback.failure.empty() && !playback.opaque) {
    cells.insert(cells.end(), {stress::FormatBytes(playback.peak.live), Percent(playback.total.Waste()),
                               Percent(playback.total.HitRate()), std::to_string(playback.releases)});
  }
  return cells;
}

/// The first two columns are words, and the rest numbers. `starred` counts from the row below the header.
std::string FormatTable(const Table& rows, std::optional<std::size_t> starred = std::nullopt) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    text += row > 0 && starred == row - 1 ? "*" : " ";
    text += fmt::format(" {:<{}}  {:<{}}", rows[row][0], widths[0], rows[row][1], widths[1]);
    for (std::size_t column = 2; column < widths.size(); ++column) {
      text += fmt::format("  {:>{}}", rows[row][column], widths[column]);
    }
    text += "\n";
  }
  return text;
}

std::string FormatSection(const Section& section) {
  const Table heap = TabulateHeap(section);
  return fmt::format("\n{}: {}\n{}{}", section.script->Title(), DescribeSection(section),
                     FormatTable(Tabulate(section), section.recommended), heap.empty() ? "" : "\n" + FormatTable(heap));
}

bool RanOut(const Section& section) {
  return std::none_of(section.playbacks.begin(), section.playbacks.end(),
                      [](const Playback& playback) { return playback.failure.empty(); });
}

}  // namespace

std::string Percent(double share) { return fmt::format("{:.1f}%", share * 100); }

Table Tabulate(const Section& section) {
  Table rows{{"allocator", "bins", "peak reserved", "peak live", "waste", "hit rate", "releases"}};
  for (const Playback& playback : section.playbacks) {
    rows.push_back(CellsOf(playback));
    rows.back().resize(rows.front().size(), "-");
  }
  return rows;
}

Table TabulateHeap(const Section& section) {
  Table rows{{"bins", "moment", "reserved", "mapped", "live", "cached", "free in heap", "largest free range"}};
  const auto add = [&rows](const std::string& bins, const char* moment, const Levels& levels) {
    rows.push_back({bins, moment});
    for (const std::size_t bytes :
         {levels.reserved, levels.mapped, levels.live, levels.cached, levels.heap_free, levels.largest_free_range}) {
      rows.back().push_back(stress::FormatBytes(bytes));
    }
  };
  for (const Playback& playback : section.playbacks) {
    if (!playback.heap || !playback.failure.empty()) continue;
    add(playback.bins, "peak requested", playback.busiest);
    add(playback.bins, "end", playback.last);
  }
  return rows.size() > 1 ? rows : Table{};
}

std::string DescribeTrace(const Trace& trace, const Comparison& comparison) {
  return fmt::format("{} over {} s, replayed on a GPU of {}, in order {}", Counted(trace.rows, "row"),
                     stress::Rounded(static_cast<double>(trace.microseconds) / 1e6),
                     InBinaryUnits(comparison.gpu_bytes),
                     comparison.kept_threads ? "with a thread for each traced one"
                                             : "on one thread (--threads keep gives each its own)");
}

std::string DescribeSection(const Section& section) {
  const Script& script = *section.script;
  return fmt::format("{}, {}, {}; peak requested {} bytes{}", Counted(script.operations, "operation"),
                     Counted(script.thread_ends.size(), "thread"), Counted(script.stream_ends.size(), "stream"),
                     script.peak_requested, RanOut(section) ? "; it does not fit this runtime's memory" : "");
}

std::string DescribeShortage(const Comparison& comparison) {
  std::string text;
  for (const Section& section : comparison.sections) {
    if (!RanOut(section)) continue;
    const Script& script = *section.script;
    text += fmt::format("{}{}: every setting ran out of memory: the trace requests {} at its peak",
                        text.empty() ? "" : "; ", script.Title(), InBinaryUnits(script.peak_requested));
    if (script.memory == Memory::kPinned) continue;
    text += fmt::format(script.peak_requested > comparison.gpu_bytes
                            ? ", and the GPU has only {}"
                            : ", and no setting fits that into what is free of the GPU's {}",
                        InBinaryUnits(comparison.gpu_bytes));
  }
  return text;
}

std::string FormatRecommendation(const Comparison& comparison) {
  return fmt::format("{}\nOr, for a program that is already built:\n\nCACHING_ALLOCATOR_OPTIONS=\"{}\"\n",
                     comparison.code, comparison.entries);
}

std::string FormatComparison(const Trace& trace, const Comparison& comparison) {
  std::string text = DescribeTrace(trace, comparison) + "\n";
  for (const Section& section : comparison.sections) text += FormatSection(section);
  for (const std::string& remark : comparison.remarks) text += "\n" + remark + "\n";
  if (!comparison.code.empty()) text += "\nRecommended (*):\n\n" + FormatRecommendation(comparison);
  return text;
}

}  // namespace replay
