// The blocks of one cache, by bin and oldest first, with that cache's counters and its lease on the cap.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "../../statistics.hpp"
#include "../base/lock_free.hpp"
#include "../base/size_classes.hpp"
#include "block.hpp"
#include "heuristics.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

enum class End : std::uint8_t { kOldest, kNewest };

// Finds a block by its size, in a bin that has too many blocks of other sizes to walk past.
// A block's size must not change while it is in here. The methods that add blocks may throw std::bad_alloc.
class SizeIndex {
 public:
  explicit SizeIndex(const BlockQueue& blocks) {
    blocks.ForEach([this](Block& block) { Add(block); });
  }

  void Add(Block& block) { blocks_.emplace(KeyOf(block), &block); }

  void Remove(const Block& block) {
    auto entry = blocks_.lower_bound(KeyOf(block));
    while (entry->second != &block) ++entry;
    blocks_.erase(entry);
  }

  // Of the smallest blocks that serve the size. Null if there is none.
  [[nodiscard, gnu::noinline]] Block* Find(const Size& size, End end) const {
    const auto oldest = blocks_.lower_bound({size.bytes, {}});
    if (oldest == blocks_.end() || !size.IsServedBy(oldest->first.first)) return nullptr;
    return end == End::kOldest ? oldest->second : std::prev(blocks_.lower_bound({oldest->first.first + 1, {}}))->second;
  }

 private:
  using Key = std::pair<std::size_t, Age>;

  static Key KeyOf(const Block& block) { return {block.bytes, block.age}; }

  std::multimap<Key, Block*> blocks_;
};

enum class Source : std::uint8_t { kSameStream, kOtherStream, kDriver, kAlreadyCounted };

// What all the caches of one domain share.
struct CacheBudget {
  CacheBudget(std::size_t bins, const Options& options, bool is_for_bins)
      : bin_count(bins), evicts(options.evict_oldest), tracks_peaks(options.track_peaks), sharing{is_for_bins} {}

  // Dates a free without writing to shared memory. The real time is slow to read beside a warm free,
  // so it is read only where evictions depend on it.
  [[nodiscard]] std::uint64_t Now() const {
    if (Usually(!evicts)) return clock.load(std::memory_order_relaxed);
    return static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
  }

  const std::size_t bin_count;
  const bool evicts;
  const bool tracks_peaks;
  std::atomic<std::size_t> earners{0};  // See Allowance.
  SharingRules sharing;
  alignas(kCacheLine) Budget cap{0};
  // Advances at each driver allocation, and at each round of Decay.
  alignas(kCacheLine) std::atomic<std::uint64_t> clock{0};
  std::atomic<bool> cap_was_full{false};
  // Kept only with tracks_peaks.
  alignas(kCacheLine) PeakedCount live_bytes;
  PeakedCount requested_bytes;
};

// Guarded by the mutex of the cache that has it, except for MayHave.
class Bins {
 public:
  // `state` is that of the blocks in here.
  Bins(CacheBudget& budget, BlockState state) : budget_(budget), bins_(budget.bin_count), state_(state) {}

  [[nodiscard]] CacheBudget& GetBudget() const { return budget_; }
  [[nodiscard]] std::size_t Count() const { return bins_.size(); }
  // Lets other streams pass over this cache without taking its lock.
  [[nodiscard]] bool MayHave(std::size_t bin) const { return bins_[bin].stocked.load(std::memory_order_relaxed); }
  [[nodiscard]] bool IsEmpty() const { return cached_bytes_ == 0; }
  [[nodiscard]] std::size_t CachedBytes() const { return cached_bytes_; }
  [[nodiscard]] std::size_t CachedBlocks() const { return cached_blocks_; }
  [[nodiscard]] std::size_t BytesIn(std::size_t bin) const { return bins_[bin].usage.idle_bytes; }

  // --- The lease. It outlasts the block that it was taken for, so a warm cache never touches the shared cap.

  [[nodiscard]] bool HasLeaseFor(std::size_t bytes) const { return cached_bytes_ + bytes <= leased_bytes_; }
  [[nodiscard]] std::size_t LeasedBytes() const { return leased_bytes_; }

  bool Lease(std::size_t bytes, Aside aside) {
    if (HasLeaseFor(bytes)) return true;
    if (!budget_.cap.TryTake(cached_bytes_ + bytes - leased_bytes_, aside)) return false;
    leased_bytes_ = cached_bytes_ + bytes;
    return true;
  }

  void ReturnUnusedLease() {
    budget_.cap.Give(leased_bytes_ - cached_bytes_);
    leased_bytes_ = cached_bytes_;
  }

  // --- Blocks.

  Age Now() { return {budget_.Now(), ++frees_}; }

  // The block's bytes must be leased. It goes before `next`, or else last.
  void Push(Block& block, Block* next = nullptr) {
    block.Become(state_);
    Bin& bin = bins_[block.bin];
    bin.blocks.InsertBefore(next, block);
    bin.usage.idle_bytes += block.bytes;
    if (Rarely(++bin.usage.cached_blocks > kLongestWalk / 2)) AddToIndex(block);
    cached_bytes_ += block.bytes;
    ++cached_blocks_;
    if (Rarely(block.bin < lowest_bin_)) lowest_bin_ = block.bin;
    bin.stocked.store(true, std::memory_order_relaxed);
  }

  void Remove(Block& block) {
    block.Claim(state_);
    Bin& bin = bins_[block.bin];
    bin.blocks.Remove(block);
    if (Rarely(bin.usage.cached_blocks > kLongestWalk / 2)) RemoveFromIndex(block);
    bin.usage.idle_bytes -= block.bytes;
    cached_bytes_ -= block.bytes;
    --cached_blocks_;
    if (--bin.usage.cached_blocks == 0) bin.stocked.store(false, std::memory_order_relaxed);
  }

  // The block keeps its bin and its place.
  void Shorten(Block& block, std::size_t bytes) {
    Bin& bin = bins_[block.bin];
    RemoveFromIndex(block);
    bin.usage.idle_bytes -= block.bytes - bytes;
    cached_bytes_ -= block.bytes - bytes;
    block.bytes = bytes;
    AddToIndex(block);
  }

  [[nodiscard]] Block* Oldest(std::size_t bin) const { return bins_[bin].blocks.Front(); }
  [[nodiscard]] Block* Newest(std::size_t bin) const { return bins_[bin].blocks.Back(); }

  [[nodiscard]] Block* Oldest(const Size& size) const { return FirstThatServes(size, End::kOldest); }
  [[nodiscard]] Block* Newest(const Size& size) const { return FirstThatServes(size, End::kNewest); }

  [[nodiscard]] Block* OldestOfAll() const {
    Block* oldest = nullptr;
    // Each bin looked at is a miss in the CPU's cache, so the search ends once it has seen every byte.
    for (std::size_t bin = lowest_bin_, seen = 0; seen < cached_bytes_; seen += bins_[bin++].usage.idle_bytes) {
      Block* front = Oldest(bin);
      if (front != nullptr && (oldest == nullptr || front->age < oldest->age)) oldest = front;
    }
    return oldest;
  }

  // The visitor may remove the block that it is given.
  template <typename Visit>
  void ForEachBlock(Visit visit) const {
    for (std::size_t bin = 0; bin < bins_.size() && !IsEmpty(); ++bin) bins_[bin].blocks.ForEach(visit);
  }

  // --- For stream caches only.

  // The block before which one with this fence belongs, or null for the end. Nothing if that is far from both ends.
  [[nodiscard]] std::optional<Block*> PlaceOf(std::size_t bin, const Fence& fence) const {
    constexpr int kMostSteps = 16;
    Block* front = Oldest(bin);
    const Block* back = Newest(bin);
    if (back == nullptr) return nullptr;
    for (int step = 0; step < kMostSteps; ++step, back = back->previous, front = front->next) {
      if (back->owner.fence->sequence <= fence.sequence) return back->next;
      if (front->owner.fence->sequence >= fence.sequence) return front;
    }
    return std::nullopt;
  }

  // The stream's own hits in a bin since this was last asked.
  std::uint64_t TakeRecentHits(std::size_t bin) {
    const std::uint64_t hits = bins_[bin].usage.same_stream_hits;
    return hits - std::exchange(hits_when_asked_, hits);
  }

  Batch& BatchOf(std::size_t bin) { return bins_[bin].batch; }
  StealHistory& StealsOf(std::size_t bin) { return bins_[bin].steals; }

  // --- Counters.

  void CountLive(const Block& block, Source source) {
    Usage& usage = bins_[block.bin].usage;
    usage.requested_bytes += block.requested;
    usage.live_bytes += block.bytes;
    ++usage.live_blocks;
    if (source == Source::kSameStream) ++usage.same_stream_hits;
    if (source == Source::kOtherStream) ++usage.other_stream_hits;
    if (source == Source::kDriver) ++usage.misses;
    if (Usually(!budget_.tracks_peaks)) return;
    budget_.live_bytes.Add(block.bytes);
    budget_.requested_bytes.Add(block.requested);
  }

  void CountFreed(const Block& block) {
    Usage& usage = bins_[block.bin].usage;
    usage.requested_bytes -= block.requested;
    usage.live_bytes -= block.bytes;
    --usage.live_blocks;
    if (Usually(!budget_.tracks_peaks)) return;
    budget_.live_bytes.Subtract(block.bytes);
    budget_.requested_bytes.Subtract(block.requested);
  }

  // Counts every cached byte as idle.
  [[nodiscard]] Usage TotalUsage() const {
    Usage total;
    for (const Bin& bin : bins_) total += bin.usage;
    return total;
  }

  template <typename IsPending>
  void AddUsage(std::vector<Usage>& by_bin, IsPending is_pending) const {
    for (std::size_t bin = 0; bin < bins_.size(); ++bin) by_bin[bin] += bins_[bin].usage;
    ForEachBlock([&](Block& block) {
      if (!is_pending(block)) return;
      by_bin[block.bin].idle_bytes -= block.bytes;
      by_bin[block.bin].pending_bytes += block.bytes;
    });
  }

  [[nodiscard]] bool IsConsistent() const {
    bool consistent = cached_bytes_ <= leased_bytes_ && cached_bytes_ == TotalUsage().idle_bytes;
    for (std::size_t bin = 0; bin < bins_.size(); ++bin) {
      std::size_t bytes = 0;
      bins_[bin].blocks.ForEach([&](const Block& block) {
        bytes += block.bytes;
        consistent = consistent && block.state == state_ && block.bin == bin && block.live == nullptr;
      });
      consistent = consistent && bytes == bins_[bin].usage.idle_bytes && MayHave(bin) == (bytes != 0);
    }
    return consistent;
  }

 private:
  struct alignas(kCacheLine) Bin {
    BlockQueue blocks;
    std::atomic<bool> stocked{false};
    Usage usage;
    Batch batch;
    StealHistory steals;
  };

  static_assert(sizeof(Bin) == 2 * kCacheLine);  // A third line costs attached streams several percent.

  // Only the exact bin has blocks of several sizes. It has an index from when it holds this many until half are left.
  static constexpr std::size_t kLongestWalk = 128;

  [[nodiscard]] bool IsInExactBin(const Block& block) const { return block.bin + 2U == budget_.bin_count; }

  [[nodiscard]] Block* FirstThatServes(const Size& size, End end) const {
    const Bin& bin = bins_[size.bin];
    Block* block = end == End::kOldest ? bin.blocks.Front() : bin.blocks.Back();
    return block == nullptr || Usually(size.IsServedBy(block->bytes)) ? block : SearchOn(block, size, end);
  }

  [[nodiscard, gnu::noinline]] Block* SearchOn(Block* block, const Size& size, End end) const {
    if (index_ && IsInExactBin(*block)) return index_->Find(size, end);
    while (block != nullptr && !size.IsServedBy(block->bytes))
      block = end == End::kOldest ? block->next : block->previous;
    return block;
  }

  // The block is in its bin already. With no host memory for the index, searches walk the whole bin.
  [[gnu::noinline]] void AddToIndex(Block& block) noexcept try {
    if (!IsInExactBin(block)) return;
    if (index_) return index_->Add(block);
    if (bins_[block.bin].usage.cached_blocks >= kLongestWalk)
      index_ = std::make_unique<SizeIndex>(bins_[block.bin].blocks);
  } catch (const std::bad_alloc&) {
    index_.reset();
  }

  [[gnu::noinline]] void RemoveFromIndex(const Block& block) {
    if (!index_ || !IsInExactBin(block)) return;
    bins_[block.bin].usage.cached_blocks > kLongestWalk / 2 + 1 ? index_->Remove(block) : index_.reset();
  }

  CacheBudget& budget_;
  std::vector<Bin> bins_;
  std::size_t cached_bytes_ = 0;
  std::size_t leased_bytes_ = 0;
  std::size_t cached_blocks_ = 0;
  std::uint64_t frees_ = 0;
  std::uint64_t hits_when_asked_ = 0;
  std::uint16_t lowest_bin_ = UINT16_MAX;  // That has ever had a block.
  const BlockState state_;
  std::unique_ptr<SizeIndex> index_;  // Of the exact bin, while it is crowded.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
