// The cells of a CSV line, and the ways that programs and spreadsheets spell their values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace replay {

/// Gives the cells without their quotes or the spaces around them. False if a quote is left open.
bool SplitCells(std::string_view line, char delimiter, std::vector<std::string_view>& cells);
/// The label in the cell at that position, as the library shows labels. Empty if the line has no such cell.
std::string ParseLabel(std::string_view line, char delimiter, std::size_t position);

/// Nothing unless the text is all digits, and fits.
std::optional<std::uint64_t> Whole(std::string_view digits, int base = 10);
/// Ignores letter case, and takes '_' and '-' for a space. `word` is in lower case.
bool Spells(std::string_view cell, std::string_view word);
/// In quotes, cut short, and safe to print.
std::string Quoted(std::string_view cell);

// Each of these throws BadLine, naming the column.

/// A whole number, perhaps with grouped digits or zeros after a decimal mark.
std::uint64_t ParseCount(std::string_view column, std::string_view cell, char delimiter);
/// Hexadecimal, with or without 0x. "(nil)" is zero.
std::uint64_t ParseAddress(std::string_view column, std::string_view cell);

struct ClockReading {
  /// Over twice any time since the epoch, so that no step between two looks like a wrap.
  static constexpr std::int64_t kNoPeriod = std::int64_t{1} << 60U;

  std::int64_t microseconds = 0;
  std::int64_t period = 0;  // A day, an hour if a spreadsheet dropped the hours, or kNoPeriod.
};
/// A time of day, or seconds since the epoch.
ClockReading ParseTime(std::string_view cell);

}  // namespace replay
