#include "stress/common/text.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "caching_allocator/detail/base/text.hpp"

namespace stress {

std::string Rounded(double value) {
  int decimals = 0;
  while (value != 0 && decimals < 6 && std::abs(value) * std::pow(10, decimals) < 99.95) ++decimals;
  return fmt::format("{:.{}f}", value, decimals);
}

std::string WithPrefix(double value, std::string_view unit) {
  constexpr std::array kPrefixes{"", "k", "M", "G", "T", "P", "E"};
  std::size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) value /= 1000;
  const std::string number = value == std::floor(value) ? fmt::format("{:.0f}", value) : Rounded(value);
  return prefix == 0 && unit.empty() ? number : fmt::format("{} {}{}", number, kPrefixes[prefix], unit);
}

std::string Printable(std::string_view text) { return caching_allocator::detail::Printable(text); }

std::string PrintableLines(std::string_view text) { return caching_allocator::detail::Printable(text, "\n\t"); }

std::string EscapeMarkup(std::string_view text) {
  std::string escaped;
  for (const char character : PrintableLines(text)) {
    if (std::string_view("&<>\"'").find(character) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(character));
    } else {
      escaped += character;
    }
  }
  return escaped;
}

}  // namespace stress
