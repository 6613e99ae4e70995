// A run of addresses, as numbers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Span {
  std::uintptr_t start = 0;
  std::size_t bytes = 0;

  static Span Of(const void* address, std::size_t count) { return {reinterpret_cast<std::uintptr_t>(address), count}; }
  // Empty unless `last` lies above `first`.
  static Span Between(std::uintptr_t first, std::uintptr_t last) { return {first, std::max(first, last) - first}; }

  explicit operator bool() const { return bytes != 0; }
  [[nodiscard]] std::uintptr_t End() const { return start + bytes; }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as numbers.
  [[nodiscard]] void* Pointer() const { return reinterpret_cast<void*>(start); }

  [[nodiscard]] Span Head(std::size_t count) const { return {start, count}; }
  [[nodiscard]] Span Tail(std::size_t count) const { return {End() - count, count}; }
  [[nodiscard]] Span Within(Span other) const {
    return Between(std::max(start, other.start), std::min(End(), other.End()));
  }
  // What lies on either side of a span that overlaps this one.
  [[nodiscard]] Span Below(Span other) const { return Between(start, other.start); }
  [[nodiscard]] Span Above(Span other) const { return Between(other.End(), End()); }
};

constexpr std::size_t RoundDown(std::size_t bytes, std::size_t unit) { return bytes / unit * unit; }
constexpr std::size_t RoundUp(std::size_t bytes, std::size_t unit) { return RoundDown(bytes + unit - 1, unit); }
constexpr std::size_t SaturatingMinus(std::size_t bytes, std::size_t less) { return bytes - std::min(bytes, less); }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
