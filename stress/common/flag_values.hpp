// The values of flags. A bad one throws a UsageError that names the flag, the range and the text.
#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "caching_allocator/detail/debug/option_values.hpp"
#include "stress/common/usage_error.hpp"

namespace stress {

/// Without the spaces, line ends and byte order marks that the library also ignores around a value.
std::string_view TrimValue(std::string_view text);

/// A decimal number. Stricter than the option parser, which lets NaN through a range, wraps a negative number and
/// reads 010 as 8.
template <typename Number>
Number NumberInRange(std::string_view flag, std::string_view text, Number low, Number high) {
  const std::optional<Number> value = caching_allocator::detail::ParseNumber<Number>(TrimValue(text));
  if (value && *value >= low && *value <= high) return *value;
  throw UsageError(fmt::format("{} must be a {}number from {} to {}, not '{}'", flag,
                               std::is_integral_v<Number> ? "whole " : "", low, high, text));
}

/// A size as CACHING_ALLOCATOR_OPTIONS spells one: "4096", "24G", "1.5 GiB", or "none" for the largest size_t.
std::size_t SizeInRange(std::string_view flag, std::string_view text, std::size_t low, std::size_t high);
/// What SizeInRange reads back, in the largest unit that divides it: "3M".
std::string FormatSize(std::size_t bytes);

}  // namespace stress
