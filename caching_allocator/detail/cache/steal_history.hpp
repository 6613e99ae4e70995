// When a stream should get a new block although it could steal one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <thread>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The steals from one bin of one stream.
//
// Threads whose blocks finish at once could pass too few of them around for ever, with a query at every allocation.
// So a stream that other threads keep stealing from gets blocks of its own.
class StealHistory {
 public:
  // Larger blocks stay shared, to save memory.
  static constexpr std::size_t kLargestPrivateBlock = std::size_t{1} << 20U;

  void CountSteal() {
    if (steals_ < kStealsPerGrowth) ++steals_;
    last_thief_ = std::this_thread::get_id();
  }

  // True once for every few steals, up to a limit: the blocks may be piling up on a stream that only frees.
  bool TryGrow() {
    if (growths_ == kMostGrowths || steals_ < kStealsPerGrowth) return false;
    if (last_thief_ == std::this_thread::get_id()) return false;
    steals_ = 0;
    ++growths_;
    return true;
  }

 private:
  static constexpr std::uint32_t kStealsPerGrowth = 8;
  static constexpr std::uint32_t kMostGrowths = 16;

  std::thread::id last_thief_;
  std::uint32_t steals_ = 0;
  std::uint32_t growths_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
