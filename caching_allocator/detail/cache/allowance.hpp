// How much a stream's cache may keep when the heap is short of room.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A heap that always took its blocks back would stay too small for a stream's sizes ever to be cached together. So each
// loss earns the cache some room, and a stream that repeats itself soon stops missing.
class Allowance {
 public:
  [[nodiscard]] std::size_t Bytes() const { return bytes_; }
  void CountLoss() { bytes_ = std::min(bytes_ + (bytes_ < kQuicklyEarned ? 128 * kKiB : 4 * kKiB), kMost); }

 private:
  static constexpr std::size_t kKiB = 1024;
  static constexpr std::size_t kQuicklyEarned = 2 * kKiB * kKiB;
  static constexpr std::size_t kMost = 16 * kKiB * kKiB;

  std::size_t bytes_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
