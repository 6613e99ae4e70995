#include "stress/common/flag_values.hpp"

#include <array>
#include <optional>

#include "caching_allocator/detail/debug/option_values.hpp"

namespace stress {

std::string_view TrimValue(std::string_view text) { return caching_allocator::detail::Trimmed(text); }

std::size_t SizeInRange(std::string_view flag, std::string_view text, std::size_t low, std::size_t high) {
  const std::optional<std::size_t> bytes = caching_allocator::detail::ParseSize(TrimValue(text));
  if (bytes && *bytes >= low && *bytes <= high) return *bytes;
  const bool any = low == 0 && high == caching_allocator::kNoLimit;
  const std::string range = any ? "" : fmt::format(" from {} to {}", FormatSize(low), FormatSize(high));
  throw UsageError(fmt::format("{} must be a size{}, such as 512M or 24G, not '{}'", flag, range, text));
}

std::string FormatSize(std::size_t bytes) {
  if (bytes == caching_allocator::kNoLimit) return "none";
  constexpr std::array kUnits{"", "K", "M", "G", "T"};
  std::size_t unit = 0;
  for (; unit + 1 < kUnits.size() && bytes != 0 && bytes % 1024 == 0; ++unit) bytes /= 1024;
  return std::to_string(bytes) + kUnits[unit];
}

}  // namespace stress
