// Sizes and users' text, as messages and reports show them.
#pragma once

#include <array>
#include <cstdarg>
#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A line that is built in place, so that it needs no memory from the host. What does not fit is cut.
class Text {
 public:
  // NOLINTNEXTLINE(modernize-avoid-variadic-functions): only then does the compiler check each format.
  [[gnu::format(printf, 2, 3), gnu::cold]] Text& Add(const char* format, ...) noexcept {
    const std::size_t used = std::string_view(letters_.data()).size();
    std::va_list arguments;
    va_start(arguments, format);
    (void)std::vsnprintf(letters_.data() + used, letters_.size() - used, format, arguments);
    va_end(arguments);
    return *this;
  }

  [[nodiscard]] const char* CString() const noexcept { return letters_.data(); }

 private:
  std::array<char, 2048> letters_{};
};

// A size such as "1.5 MiB". It needs no memory from the host either.
class SizeText {
 public:
  [[gnu::noinline]] explicit SizeText(std::size_t bytes) noexcept {
    constexpr std::array<const char*, 5> kUnits{{"B", "KiB", "MiB", "GiB", "TiB"}};
    auto amount = static_cast<double>(bytes);
    std::size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
    (void)std::snprintf(letters_.data(), letters_.size(), "%.4g %s", amount, kUnits[unit]);
  }

  [[nodiscard]] const char* CString() const noexcept { return letters_.data(); }

 private:
  std::array<char, 32> letters_{};
};

// All but controls, the marks that break a line or reorder it, surrogates, and the two code points that XML forbids.
inline bool IsPrintable(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  return code >= 0x20 && code <= 0x10FFFF && !within(0x7F, 0x9F) && !within(0x2028, 0x202E) &&
         !within(0x2066, 0x2069) && !within(0xD800, 0xDFFF) && !within(0xFFFE, 0xFFFF);
}

// The length of the first character, or 0 unless it is printable and in UTF-8. The text is not empty.
inline std::size_t PrintableLength(std::string_view text) {
  constexpr std::array<char32_t, 5> kLowest{{0, 0, 0x80, 0x800, 0x10000}};  // By length. Lower ones are overlong.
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

// Safe for a terminal, and on one line unless `kept` says otherwise. Each byte of a control character, or of invalid
// UTF-8, becomes an escape such as \x1b. A second pass changes nothing.
[[gnu::cold]] inline std::string Printable(std::string_view text, std::string_view kept = {}) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = kept.find(text.front()) != std::string_view::npos ? 1 : PrintableLength(text);
    const auto byte = static_cast<unsigned char>(text.front());
    if (length == 0) shown += {'\\', 'x', kDigits[byte / 16U], kDigits[byte % 16U]};
    shown += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return shown;
}

inline constexpr std::size_t kLongestLabel = 255;

// Printable, and cut to kLongestLabel bytes.
[[gnu::cold]] inline std::string ShownLabel(std::string_view text) {
  std::string shown = Printable(text);
  if (shown.size() <= kLongestLabel) return shown;
  std::size_t kept = kLongestLabel - 3;
  while ((static_cast<unsigned char>(shown[kept]) & 0xC0U) == 0x80) --kept;  // Not within a character.
  return shown.erase(kept).append("...");
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
