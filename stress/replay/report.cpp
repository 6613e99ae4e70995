// A comparison in words and tables.
#include <fmt/format.h>

#include <algorithm>

#include "stress/common/text.hpp"
#include "stress/replay/comparison.hpp"

namespace replay {
namespace {

std::string Counted(std::uint64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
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

std::string FormatSection(const Section& section) {
  const std::vector<std::vector<std::string>> rows = Tabulate(section);
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text = fmt::format("\n{}: {}\n", section.script->Title(), DescribeSection(section));
  for (std::size_t row = 0; row < rows.size(); ++row) {
    text += row > 0 && section.recommended == row - 1 ? "*" : " ";
    text += fmt::format(" {:<{}}  {:<{}}", rows[row][0], widths[0], rows[row][1], widths[1]);
    for (std::size_t column = 2; column < widths.size(); ++column) {
      text += fmt::format("  {:>{}}", rows[row][column], widths[column]);
    }
    text += "\n";
  }
  return text;
}

}  // namespace

std::string Percent(double share) { return fmt::format("{:.1f}%", share * 100); }

std::vector<std::vector<std::string>> Tabulate(const Section& section) {
  std::vector<std::vector<std::string>> rows{
      {"allocator", "bins", "peak reserved", "peak live", "waste", "hit rate", "releases"}};
  for (const Playback& playback : section.playbacks) {
    rows.push_back(CellsOf(playback));
    rows.back().resize(rows.front().size(), "-");
  }
  return rows;
}

std::string DescribeTrace(const Trace& trace, const Comparison& comparison) {
  return fmt::format("{} over {} s, replayed in order {}", Counted(trace.rows, "row"),
                     stress::Rounded(static_cast<double>(trace.microseconds) / 1e6),
                     comparison.kept_threads ? "with a thread for each traced one"
                                             : "on one thread (--threads keep gives each its own)");
}

std::string DescribeSection(const Section& section) {
  const Script& script = *section.script;
  const auto finished = std::find_if(section.playbacks.begin(), section.playbacks.end(),
                                     [](const Playback& playback) { return playback.failure.empty(); });
  return fmt::format("{}, {}, {}; {}", Counted(script.operations, "operation"),
                     Counted(script.thread_ends.size(), "thread"), Counted(script.stream_ends.size(), "stream"),
                     finished != section.playbacks.end()
                         ? fmt::format("peak requested {} bytes", finished->peak.requested)
                         : "it does not fit this runtime's memory");
}

std::string FormatComparison(const Trace& trace, const Comparison& comparison) {
  std::string text = DescribeTrace(trace, comparison) + "\n";
  for (const Section& section : comparison.sections) text += FormatSection(section);
  if (!comparison.code.empty()) text += "\nRecommended (*):\n\n" + comparison.code;
  return text;
}

}  // namespace replay
