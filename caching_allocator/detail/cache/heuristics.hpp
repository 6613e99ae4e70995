// What a stream's cache learns from its past, to trade memory against speed. No block's safety depends on any of it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <utility>

#include "../base/lock_free.hpp"
#include "../base/size_classes.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// When an attached stream must record its open fence.
//
// A batch is the blocks of one bin that have come to wait for a stream's open fence. A block that the stream merely
// reuses in its own order is not counted, so warm calls record nothing.
//
// On a stream that trails the CPU, a fence that is recorded only when its blocks are needed is pending just then, and
// the cache grows at every round. Recording while the batch is small keeps it within a batch of the work in flight.
class Batch {
 public:
  void Add(std::uint64_t open_sequence, std::size_t bytes) {
    if (sequence_ != open_sequence) *this = {};
    sequence_ = open_sequence;
    ++blocks_;
    has_large_block_ = has_large_block_ || bytes >= kLargeBytes;
  }

  // Whether to record now that somebody wants a finished block of the bin.
  [[nodiscard]] bool IsWorthRecording(std::uint64_t open_sequence) const {
    return sequence_ == open_sequence && (blocks_ >= kWorthwhileBlocks || has_large_block_);
  }

  // Whether to record although nobody has asked: other streams may be supplying all the demand for now.
  [[nodiscard]] bool IsFull() const { return blocks_ >= kMostBlocks; }

 private:
  static constexpr std::size_t kLargeBytes = std::size_t{1} << 20U;
  static constexpr std::uint32_t kWorthwhileBlocks = 8;
  static constexpr std::uint32_t kMostBlocks = 16;

  std::uint64_t sequence_ = 0;
  std::uint32_t blocks_ = 0;
  bool has_large_block_ = false;
};

// What one domain allows of shared fences.
struct SharingRules {
  // CUB's event at each free orders the legacy stream and the blocking ones, and a program for bins may count on that.
  // So only its non-blocking streams share fences.
  const bool keeps_order;
  Budget permits{0};                       // In bytes. The limit may fall below what is taken.
  std::atomic<std::size_t> most_bytes{0};  // That wait for one fence, and so the size of a new permit.
};

// When the frees of a plain stream may share a fence that is not recorded yet.
//
// Only the stream's own next call can record that fence, and the stream may be destroyed first. So a stream must show
// that it keeps reusing its own blocks, only a few blocks may wait for the fence, and only so many streams may
// have one. Each of those holds a *permit* for the bytes that may wait.
class Streak {
 public:
  // Counts a free. True if the last many were all of blocks that the stream had reused in its own order.
  bool Extend(bool was_reused) {
    if (Usually(was_reused && frees_ == kLongEnough)) return true;
    frees_ = was_reused ? frees_ + 1 : 0;
    return false;
  }

  void Break() { frees_ = 0; }

  bool TryHoldPermit(Budget& permits, std::size_t bytes) {
    if (Rarely(!permits.HasRoomFor(0))) End(permits);
    if (Usually(permit_ == bytes)) return true;
    permits.Give(permit_);
    permit_ = permits.TryTake(bytes) ? bytes : 0;
    return permit_ != 0;
  }

  void BeginFence() { blocks_ = bytes_ = 0; }

  void AddBlock(std::size_t bytes) {
    ++blocks_;
    bytes_ += bytes;
  }

  [[nodiscard]] bool IsFenceOverfull() const { return blocks_ > kMostBlocks || bytes_ > permit_; }

  void End(Budget& permits) {
    frees_ = 0;
    permits.Give(std::exchange(permit_, 0));
  }

 private:
  static constexpr std::uint32_t kLongEnough = 64;
  static constexpr std::size_t kMostBlocks = 64;

  std::uint32_t frees_ = 0;
  std::size_t permit_ = 0;
  std::size_t blocks_ = 0;
  std::size_t bytes_ = 0;
};

// When a stream should get a new block of one bin although it could steal one.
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

// How much a stream's cache may keep when the heap is short of room.
//
// A heap that always took its blocks back would stay too small for a stream's sizes ever to be cached together. So each
// loss earns the cache some room, and a stream that repeats itself soon stops missing. Where many streams have earned
// some, each gets only its share of a fixed total. `earners` is the domain's count of them.
class Allowance {
 public:
  explicit Allowance(std::atomic<std::size_t>& earners) : earners_(earners) {}

  [[nodiscard]] std::size_t Bytes() const { return bytes_ != 0 ? std::min(bytes_, kMostInAll / earners_.load()) : 0; }

  void CountLoss() {
    if (bytes_ == 0) ++earners_;
    bytes_ = std::min(bytes_ + (bytes_ < kQuicklyEarned ? 128 * kKiB : 4 * kKiB), kMost);
  }

  void Reset() {
    if (std::exchange(bytes_, 0) != 0) --earners_;
  }

 private:
  static constexpr std::size_t kKiB = 1024;
  static constexpr std::size_t kQuicklyEarned = 2 * kKiB * kKiB;
  static constexpr std::size_t kMost = 16 * kKiB * kKiB;
  static constexpr std::size_t kMostInAll = 16 * kMost;

  std::atomic<std::size_t>& earners_;
  std::size_t bytes_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
