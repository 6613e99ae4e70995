// How much a stream's cache may keep when the heap is short of room.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A heap that always took its blocks back would stay too small for a stream's sizes ever to be cached together. So each
// loss earns the cache a little room, and a stream that repeats itself soon stops missing.
class Allowance {
 public:
  [[nodiscard]] bool Covers(std::size_t cached_bytes) const { return cached_bytes <= bytes_; }
  void CountLoss() { bytes_ = std::min(bytes_ + kBytesPerLoss, kMostBytes); }

 private:
  static constexpr std::size_t kBytesPerLoss = std::size_t{4} << 10U;
  static constexpr std::size_t kMostBytes = std::size_t{16} << 20U;

  std::size_t bytes_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
