#include "stress/replay/cells.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "caching_allocator/detail/base/text.hpp"
#include "stress/replay/lines.hpp"

namespace replay {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
constexpr std::string_view kNarrowSpace = "\xe2\x80\xaf";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kNotATime = "is not HH:MM:SS.ffffff or seconds since the epoch";
constexpr std::int64_t kSecond = 1'000'000;
constexpr std::int64_t kHour = 3600 * kSecond;

bool IsDigit(char character) { return character >= '0' && character <= '9'; }
bool IsDigitOrLowerCase(char character) { return IsDigit(character) || (character >= 'a' && character <= 'z'); }

bool DropPrefix(std::string_view& text, std::string_view prefix) {
  const bool found = !text.empty() && text[0] == prefix[0] && text.substr(0, prefix.size()) == prefix;
  if (found) text.remove_prefix(prefix.size());
  return found;
}

bool DropSuffix(std::string_view& text, std::string_view suffix) {
  const bool found = text.size() >= suffix.size() && text.substr(text.size() - suffix.size()) == suffix;
  if (found) text.remove_suffix(suffix.size());
  return found;
}

std::string_view Unpadded(std::string_view cell) {
  // A spreadsheet keeps a cell as text if it is written ="so".
  static constexpr std::array<std::string_view, 7> kPadding{"\"",           " ",  "\t", kNoBreakSpace, kNarrowSpace,
                                                            kByteOrderMark, "=\""};
  const auto drop = [&cell](bool (*from_end)(std::string_view&, std::string_view)) {
    return std::any_of(kPadding.begin(), kPadding.end(), [&](std::string_view one) { return from_end(cell, one); });
  };
  while (!cell.empty() && !IsDigitOrLowerCase(cell.front()) && drop(DropPrefix)) {
  }
  while (!cell.empty() && !IsDigitOrLowerCase(cell.back()) && drop(DropSuffix)) {
  }
  return cell;
}

/// Visits each cell as it is written. False if a quote is left open.
template <typename Visit>
bool ForEachCell(std::string_view line, char delimiter, Visit visit) {
  bool quoted = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '"') quoted = !quoted;
    if (line[at] != delimiter || quoted) continue;
    visit(line.substr(start, at - start));
    start = at + 1;
  }
  visit(line.substr(start));
  return !quoted;
}

/// Reads "1,234,567", with any one mark between the groups.
std::optional<std::uint64_t> Grouped(std::string_view text) {
  constexpr std::array<std::string_view, 8> kMarks{",",    ".",           " ",          "'",
                                                   "\xa0", kNoBreakSpace, kNarrowSpace, "\xe2\x80\x99"};
  const std::size_t first = text.find_first_not_of(kDigits);
  if (first == std::string_view::npos) return Whole(text);
  if (first == 0 || first > 3) return std::nullopt;
  for (const std::string_view mark : kMarks) {
    std::string digits(text.substr(0, first));
    std::string_view rest = text.substr(first);
    for (; rest.size() >= mark.size() + 3 && DropPrefix(rest, mark); rest.remove_prefix(3)) digits += rest.substr(0, 3);
    if (rest.empty()) return Whole(digits);
  }
  return std::nullopt;
}

/// The decimals stay digits, since a double would round the last of a time's microseconds.
struct Decimal {
  std::uint64_t whole = 0;
  std::string_view decimals;
};

std::optional<Decimal> MakeDecimal(std::optional<std::uint64_t> whole, std::string_view decimals) {
  if (!whole || decimals.find_first_not_of(kDigits) != std::string_view::npos) return std::nullopt;
  return Decimal{*whole, decimals};
}

/// Reads "1.024E+03", but not "1.02E+03", which has lost a digit.
std::optional<Decimal> Scientific(std::string_view text) {
  const std::size_t mark = text.find_first_of("eE");
  if (mark == std::string_view::npos || mark < 2 || (text[1] != '.' && text[1] != ',')) return std::nullopt;
  std::string_view exponent = text.substr(mark + 1);
  DropPrefix(exponent, "+");
  const std::string_view fraction = text.substr(2, mark - 2);
  const std::optional<std::uint64_t> places = Whole(exponent);
  if (!places || *places > fraction.size()) return std::nullopt;
  return MakeDecimal(Whole(text[0] + std::string(fraction.substr(0, *places))), fraction.substr(*places));
}

/// Reads "1234.5", "1.234,5" and the like. It takes the mark in "1.234" for a separator of groups.
std::optional<Decimal> Fractional(std::string_view text) {
  if (const auto whole = Grouped(text)) return Decimal{*whole, {}};
  if (const auto scientific = Scientific(text)) return scientific;
  const std::size_t mark = text.find_last_of(".,");
  if (mark == std::string_view::npos || text.find(text[mark]) != mark) return std::nullopt;
  return MakeDecimal(Grouped(text.substr(0, mark)), text.substr(mark + 1));
}

[[noreturn]] void Refuse(std::string_view column, std::string_view cell, std::string_view cause) {
  if (cell.empty()) throw BadLine(fmt::format("{} is empty", column));
  const bool rounded = cell.find("E+") != std::string_view::npos || cell.find("e+") != std::string_view::npos;
  throw BadLine(fmt::format("{} {} {}", column, Quoted(cell),
                            rounded ? "was rounded by a spreadsheet: import the column as text" : cause));
}

/// One or two digits, up to `most`; otherwise -1.
std::int64_t TakeClockField(std::string_view& text, std::int64_t most) {
  std::int64_t value = 0;
  std::size_t digits = 0;
  for (; digits < 2 && digits < text.size() && IsDigit(text[digits]); ++digits) value = value * 10 + text[digits] - '0';
  text.remove_prefix(digits);
  return digits != 0 && value <= most ? value : -1;
}

/// Reads the digits after a decimal mark, and drops those beyond the sixth.
std::int64_t TakeMicroseconds(std::string_view& text) {
  std::int64_t microseconds = 0;
  for (std::int64_t unit = kSecond / 10; !text.empty() && IsDigit(text.front()); unit /= 10, text.remove_prefix(1)) {
    microseconds += (text.front() - '0') * unit;
  }
  return microseconds;
}

std::int64_t TakeFraction(std::string_view& text) {
  return DropPrefix(text, ".") || DropPrefix(text, ",") || DropPrefix(text, ":") ? TakeMicroseconds(text) : 0;
}

/// Only the years 1973 to 2286 are taken. Other numbers are more likely another unit, which would be misread.
std::int64_t SinceEpoch(std::string_view cell) {
  constexpr std::uint64_t kEarliest = 100'000'000;
  constexpr std::uint64_t kLatest = 9'999'999'999;
  std::optional<Decimal> seconds = Fractional(cell);
  if (!seconds) Refuse("Time", cell, kNotATime);
  if (seconds->whole < kEarliest) {
    Refuse("Time", cell,
           "is too small for seconds since the epoch: if it counts a spreadsheet's days, format it as a time");
  }
  if (seconds->whole > kLatest) {
    Refuse("Time", cell,
           "is too large for seconds since the epoch: convert it from a smaller unit, or restore its decimal mark");
  }
  return (static_cast<std::int64_t>(seconds->whole) * kSecond) + TakeMicroseconds(seconds->decimals);
}

}  // namespace

bool SplitCells(std::string_view line, char delimiter, std::vector<std::string_view>& cells) {
  cells.clear();
  return ForEachCell(line, delimiter, [&cells](std::string_view cell) { cells.push_back(Unpadded(cell)); });
}

std::string ParseLabel(std::string_view line, char delimiter, std::size_t position) {
  std::string_view cell;
  std::size_t seen = 0;
  ForEachCell(line, delimiter, [&](std::string_view each) { cell = seen++ == position ? each : cell; });
  const bool is_quoted = DropPrefix(cell, "\"");
  if (is_quoted) DropSuffix(cell, "\"");
  DropPrefix(cell, "'");  // The library's guard against formulas.
  std::string label;
  for (std::size_t at = 0; at < cell.size(); at += is_quoted && cell[at] == '"' ? 2 : 1) label += cell[at];
  return caching_allocator::detail::ShownLabel(label);
}

std::optional<std::uint64_t> Whole(std::string_view digits, int base) {
  std::uint64_t value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  return error == std::errc() && stop == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

bool Spells(std::string_view cell, std::string_view word) {
  return std::equal(cell.begin(), cell.end(), word.begin(), word.end(), [](char given, char wanted) {
    if (wanted == ' ') return given == ' ' || given == '_' || given == '-';
    return given == wanted || given == wanted - 'a' + 'A';
  });
}

std::string Quoted(std::string_view cell) {
  constexpr std::size_t kLongest = 60;
  std::string text(cell.substr(0, kLongest));
  std::replace_if(text.begin(), text.end(), [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return "'" + text + (cell.size() > kLongest ? "...'" : "'");
}

std::uint64_t ParseCount(std::string_view column, std::string_view cell, char delimiter) {
  if (const auto plain = Whole(cell)) return *plain;
  if (const auto exact = Scientific(cell); exact && exact->decimals.find_first_not_of('0') == std::string_view::npos) {
    return exact->whole;
  }
  const std::optional<std::uint64_t> grouped = Grouped(cell);
  std::optional<std::uint64_t> decimal;
  if (const std::size_t mark = cell.find_last_not_of('0'); mark != std::string_view::npos) {
    // No locale that separates cells with commas has a decimal comma.
    const bool is_decimal_mark = cell[mark] == '.' || (cell[mark] == ',' && (delimiter != ',' || !grouped));
    if (is_decimal_mark && cell.find(cell[mark]) == mark) decimal = Grouped(cell.substr(0, mark));
  }
  if (grouped && decimal && grouped != decimal) {
    Refuse(column, cell, fmt::format("could be {} or {}: save it with no separator", *grouped, *decimal));
  }
  if (!grouped && !decimal) Refuse(column, cell, "is not a whole number");
  return grouped ? *grouped : *decimal;
}

std::uint64_t ParseAddress(std::string_view column, std::string_view cell) {
  std::string_view digits = cell;
  if (!DropPrefix(digits, "0x")) DropPrefix(digits, "0X");
  if (const auto address = Whole(digits, 16)) return *address;
  if (!Spells(cell, "(nil)")) Refuse(column, cell, "is not a hexadecimal address");
  return 0;
}

ClockReading ParseTime(std::string_view cell) {
  if (cell.find(':') == std::string_view::npos) return {SinceEpoch(cell), ClockReading::kNoPeriod};
  std::string_view text = cell;
  std::array<std::int64_t, 3> fields{TakeClockField(text, 59), -1, -1};
  if (DropPrefix(text, ":")) fields[1] = TakeClockField(text, 59);
  // A spreadsheet shows a time that has a fraction as MM:SS.f, and saves what it shows.
  const bool lacks_hours = !text.empty() && (text.front() == '.' || text.front() == ',');
  if (lacks_hours) fields = {0, fields[0], fields[1]};
  if (!lacks_hours && DropPrefix(text, ":")) fields[2] = TakeClockField(text, 60);
  const std::int64_t fraction = TakeFraction(text);

  auto [hours, minutes, seconds] = fields;
  text = Unpadded(text);
  const bool twelve_hour = hours >= 1 && hours <= 12 && (Spells(text, "am") || Spells(text, "pm"));
  if (twelve_hour) hours = (hours % 12) + (Spells(text, "pm") ? 12 : 0);
  if (std::min({hours, minutes, seconds}) < 0 || hours > 23 || (!twelve_hour && !text.empty())) {
    Refuse("Time", cell, kNotATime);
  }
  return {(hours * kHour) + (((minutes * 60) + seconds) * kSecond) + fraction, lacks_hours ? kHour : 24 * kHour};
}

}  // namespace replay
