#include "stress/common/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace stress {
namespace {

/// All but controls, the marks that break a line or reorder it, surrogates, and the two code points that XML forbids.
bool IsPrintable(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  return code >= 0x20 && code <= 0x10FFFF && !within(0x7F, 0x9F) && !within(0x2028, 0x202E) &&
         !within(0x2066, 0x2069) && !within(0xD800, 0xDFFF) && !within(0xFFFE, 0xFFFF);
}

/// The length of the first character, or 0 unless it is printable and in UTF-8.
std::size_t PrintableLength(std::string_view text) {
  constexpr std::array<char32_t, 5> kLowest{0, 0, 0x80, 0x800, 0x10000};  // By length. Lower ones are overlong.
  const auto byte = [text](std::size_t index) -> char32_t { return static_cast<unsigned char>(text[index]); };
  std::size_t length = 0;
  while ((byte(0) & (0x80U >> length)) != 0) ++length;
  if (length == 0) return IsPrintable(byte(0)) ? 1 : 0;
  if (length == 1 || length >= kLowest.size() || length > text.size()) return 0;
  char32_t code = byte(0) & (0x7FU >> length);
  for (std::size_t index = 1; index < length; ++index) {
    if ((byte(index) & 0xC0U) != 0x80) return 0;
    code = (code << 6U) | (byte(index) & 0x3FU);
  }
  return code >= kLowest[length] && IsPrintable(code) ? length : 0;
}

std::string Escaped(std::string_view text, std::string_view kept) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = kept.find(text.front()) != std::string_view::npos ? 1 : PrintableLength(text);
    if (length == 0) shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    shown += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

}  // namespace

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

std::string Printable(std::string_view text) { return Escaped(text, ""); }

std::string PrintableLines(std::string_view text) { return Escaped(text, "\n\t"); }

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
