// The cached blocks of one list, by bin and oldest first, with that list's counters and its lease on the cap.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "../statistics.hpp"
#include "batch.hpp"
#include "block.hpp"
#include "budget.hpp"
#include "size_classes.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

enum class Source : std::uint8_t { kSameStream, kOtherStream, kDriver, kAlreadyCounted };

// What all the shelves of one device share.
struct Shelving {
  Shelving(std::size_t bins, bool evict_oldest) : bin_count(bins), keeps_time(evict_oldest) {}

  // Dates a free without writing to shared memory. The real time is slow to read beside a warm free,
  // so it is read only where evictions depend on it.
  [[nodiscard]] std::uint64_t Now() const {
    if (!keeps_time) return clock.load(std::memory_order_relaxed);
    return static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
  }

  const std::size_t bin_count;
  const bool keeps_time;
  alignas(kCacheLine) Budget cap{0};
  // Advances at each driver allocation.
  alignas(kCacheLine) std::atomic<std::uint64_t> clock{0};
};

// Guarded by the mutex of the list that has it, except for MayHave.
class Shelf {
 public:
  explicit Shelf(Shelving& shelving) : shelving_(shelving), bins_(shelving.bin_count) {}

  // Lets other streams pass over this list without taking its lock.
  [[nodiscard]] bool MayHave(std::size_t bin) const { return bins_[bin].stocked.load(std::memory_order_relaxed); }
  [[nodiscard]] bool IsEmpty() const { return cached_bytes_ == 0; }

  // A lease outlasts the block that it was taken for, so a warm list never touches the shared cap.
  bool Lease(std::size_t bytes) {
    const std::size_t needed = cached_bytes_ + bytes;
    if (needed <= leased_bytes_) return true;
    if (!shelving_.cap.TryTake(needed - leased_bytes_)) return false;
    leased_bytes_ = needed;
    return true;
  }

  void ReturnUnusedLease() {
    shelving_.cap.Give(leased_bytes_ - cached_bytes_);
    leased_bytes_ = cached_bytes_;
  }

  Age Now() { return {shelving_.Now(), ++frees_}; }

  // The block's bytes must be leased.
  void Push(Block& block) {
    Bin& bin = bins_[block.bin];
    bin.blocks.PushBack(block);
    bin.usage.idle_bytes += block.bytes;
    ++bin.usage.cached_blocks;
    cached_bytes_ += block.bytes;
    bin.stocked.store(true, std::memory_order_relaxed);
  }

  void Remove(Block& block) {
    Bin& bin = bins_[block.bin];
    bin.blocks.Remove(block);
    bin.usage.idle_bytes -= block.bytes;
    cached_bytes_ -= block.bytes;
    if (--bin.usage.cached_blocks == 0) bin.stocked.store(false, std::memory_order_relaxed);
  }

  [[nodiscard]] std::size_t CountIn(std::size_t bin) const { return bins_[bin].usage.cached_blocks; }

  [[nodiscard]] Block* Oldest(const Size& size) const {
    Block* block = bins_[size.bin].blocks.Front();
    while (block != nullptr && !size.IsServedBy(block->bytes)) block = block->next;
    return block;
  }

  [[nodiscard]] Block* Newest(const Size& size) const {
    Block* block = bins_[size.bin].blocks.Back();
    while (block != nullptr && !size.IsServedBy(block->bytes)) block = block->previous;
    return block;
  }

  [[nodiscard]] Block* OldestOfAll() const {
    Block* oldest = nullptr;
    for (std::size_t bin = 0; bin < bins_.size() && !IsEmpty(); ++bin) {
      Block* front = bins_[bin].blocks.Front();
      if (front != nullptr && (oldest == nullptr || front->age < oldest->age)) oldest = front;
    }
    return oldest;
  }

  // The visitor may remove the block that it is given.
  template <typename Visit>
  void ForEachBlock(Visit visit) {
    for (Bin& bin : bins_) {
      for (Block* block = bin.blocks.Front(); block != nullptr;) visit(*std::exchange(block, block->next));
    }
  }

  void CountLive(const Block& block, Source source) {
    Usage& usage = bins_[block.bin].usage;
    usage.requested_bytes += block.requested;
    usage.live_bytes += block.bytes;
    ++usage.live_blocks;
    if (source == Source::kSameStream) ++usage.same_stream_hits;
    if (source == Source::kOtherStream) ++usage.other_stream_hits;
    if (source == Source::kDriver) ++usage.misses;
  }

  void CountFreed(const Block& block) {
    Usage& usage = bins_[block.bin].usage;
    usage.requested_bytes -= block.requested;
    usage.live_bytes -= block.bytes;
    --usage.live_blocks;
  }

  Batch& BatchOf(std::size_t bin) { return bins_[bin].batch; }

  void CountRobbery(std::size_t bin) {
    ++bins_[bin].robberies;
    bins_[bin].last_robber = std::this_thread::get_id();
  }

  // True once for every few blocks of the bin that other threads have taken, up to a limit: the blocks may be
  // piling up on a stream that only frees.
  bool TakeRobberyCredit(std::size_t bin) {
    constexpr std::size_t kRobberiesPerCredit = 8;
    constexpr std::size_t kMostCredits = 16;
    Bin& robbed = bins_[bin];
    if (robbed.credits == kMostCredits) return false;
    if (robbed.robberies < kRobberiesPerCredit || robbed.last_robber == std::this_thread::get_id()) return false;
    robbed.robberies = 0;
    ++robbed.credits;
    return true;
  }

  void ForgetRobberies() {
    for (Bin& bin : bins_) bin.robberies = bin.credits = 0;
  }

  // Counts every cached byte as idle.
  [[nodiscard]] Usage TotalUsage() const {
    Usage total;
    for (const Bin& bin : bins_) total += bin.usage;
    return total;
  }

  template <typename IsPending>
  void AddUsage(std::vector<Usage>& by_bin, IsPending is_pending) {
    for (std::size_t bin = 0; bin < bins_.size(); ++bin) by_bin[bin] += bins_[bin].usage;
    ForEachBlock([&](Block& block) {
      if (!is_pending(block)) return;
      by_bin[block.bin].idle_bytes -= block.bytes;
      by_bin[block.bin].pending_bytes += block.bytes;
    });
  }

 private:
  struct alignas(kCacheLine) Bin {
    BlockQueue blocks;
    Usage usage;
    Batch batch;
    std::size_t robberies = 0;
    std::size_t credits = 0;
    std::thread::id last_robber;
    std::atomic<bool> stocked{false};
  };

  Shelving& shelving_;
  std::vector<Bin> bins_;
  std::size_t cached_bytes_ = 0;
  std::size_t leased_bytes_ = 0;
  std::uint64_t frees_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
