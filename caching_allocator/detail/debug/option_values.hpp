// Reads the value of a setting from text, in any locale.
// Each parser takes trimmed text, and gives nothing if it is bad.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "../../options.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The last two cannot be seen either: UTF-8's no-break space, from a web page, and its byte order mark, from a file.
[[gnu::cold]] inline std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kSpaces[] = {" ", "\t", "\r", "\n", "\v", "\f", "\xC2\xA0", "\xEF\xBB\xBF"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.substr(0, space.size()) == space) text.remove_prefix(space.size());
      if (text.size() < space.size()) continue;
      if (text.substr(text.size() - space.size()) == space) text.remove_suffix(space.size());
    }
  }
  return text;
}

// Also without a pair of quotes around all of it, which Docker's files of variables pass on as a shell would not.
inline std::string_view Unwrapped(std::string_view text) {
  text = Trimmed(text);
  const bool is_quoted = text.find_first_of("\"'") == 0 && text.find(text.front(), 1) == text.size() - 1;
  return is_quoted ? Trimmed(text.substr(1, text.size() - 2)) : text;
}

inline std::string InLowerCase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

inline std::optional<bool> ParseSwitch(std::string_view text) {
  const std::string word = InLowerCase(text);
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "off" || word == "no") return false;
  return std::nullopt;
}

// Digits, with at most one point. A long double holds every size_t exactly.
inline std::optional<long double> ParseDecimal(std::string_view text) {
  if (text.empty() || text == ".") return std::nullopt;
  const std::size_t point = text.find('.');
  long double digits = 0;
  long double scale = 1;
  for (std::size_t index = 0; index < text.size(); ++index) {
    if (index == point) continue;
    if (text[index] < '0' || text[index] > '9') return std::nullopt;
    digits = digits * 10 + (text[index] - '0');
    if (index > point) scale *= 10;
  }
  return digits / scale;
}

inline std::optional<double> ParseFraction(std::string_view text) {
  const std::optional<long double> number = ParseDecimal(text);
  if (number && *number <= 1) return static_cast<double>(*number);
  return std::nullopt;
}

inline std::optional<unsigned> ParseCount(std::string_view text) {
  const std::optional<long double> number = ParseDecimal(text);
  if (number && *number <= kNoBin && text.find('.') == std::string_view::npos) return static_cast<unsigned>(*number);
  return std::nullopt;
}

inline std::optional<unsigned> ParseTopBin(std::string_view text) {
  return InLowerCase(text) == "none" ? kNoBin : ParseCount(text);
}

// The bytes in a unit. K, KB, Ki and KiB are all 1024.
inline std::optional<std::size_t> ParseUnit(std::string_view text) {
  const std::string unit = InLowerCase(text);
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  const std::string_view rest = std::string_view(unit).substr(1);
  const bool ends_well = rest.empty() || rest == "b" || rest == "i" || rest == "ib";
  if (power == std::string_view::npos || !ends_well) return std::nullopt;
  return std::size_t{1024} << (10 * power);
}

[[gnu::cold]] inline std::optional<std::size_t> ParseSize(std::string_view text) {
  if (InLowerCase(text) == "none") return kNoLimit;
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  const std::optional<long double> number = ParseDecimal(digits);
  const std::optional<std::size_t> unit = ParseUnit(Trimmed(text.substr(digits.size())));
  if (!number || !unit) return std::nullopt;
  if (*unit == 1 && digits.find('.') != std::string_view::npos) return std::nullopt;  // The unit was forgotten.
  const long double bytes = *number * static_cast<long double>(*unit);
  if (bytes <= static_cast<long double>(kNoLimit)) return static_cast<std::size_t>(bytes);
  return std::nullopt;
}

// Zero often means no limit elsewhere. Here it would refuse every allocation.
inline std::optional<std::size_t> ParseHardLimit(std::string_view text) {
  const std::optional<std::size_t> bytes = ParseSize(text);
  return bytes != std::size_t{0} ? bytes : std::nullopt;
}

inline std::optional<std::string> ParsePath(std::string_view text) { return std::string(text); }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
