// Reads the value of a setting from text, in any locale.
// Each parser takes trimmed text, and gives nothing if it is bad.
#pragma once

#include <charconv>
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

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

inline std::optional<double> ParseFraction(std::string_view text) {
  const std::optional<double> number = ParseNumber<double>(text);
  return number && *number >= 0 && *number <= 1 ? number : std::nullopt;
}

inline std::optional<unsigned> ParseTopBin(std::string_view text) {
  return InLowerCase(text) == "none" ? kNoBin : ParseNumber<unsigned>(text);
}

inline std::optional<unsigned> ParseTime(std::string_view text) {
  return InLowerCase(text) == "never" ? kNever : ParseNumber<unsigned>(text);
}

// K, KB, Ki and KiB are all 1024. A number with a point needs such a unit.
[[gnu::cold]] inline std::optional<std::size_t> ParseSize(std::string_view text) {
  if (InLowerCase(text) == "none") return kNoLimit;
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string unit = InLowerCase(Trimmed(text.substr(digits.size())));
  if (unit.empty() || unit == "b") return ParseNumber<std::size_t>(digits);
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  const std::string_view rest = std::string_view(unit).substr(1);
  const std::optional<double> number = ParseNumber<double>(digits);
  if (!number || power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) {
    return std::nullopt;
  }
  const double bytes = *number * static_cast<double>(std::size_t{1024} << (10 * power));
  return bytes < static_cast<double>(kNoLimit) ? std::optional(static_cast<std::size_t>(bytes)) : std::nullopt;
}

// Zero often means no limit elsewhere. Here it would refuse every allocation.
inline std::optional<std::size_t> ParseHardLimit(std::string_view text) {
  const std::optional<std::size_t> bytes = ParseSize(text);
  return bytes != std::size_t{0} ? bytes : std::nullopt;
}

inline std::optional<std::string> ParsePath(std::string_view text) { return std::string(text); }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
