// Cached blocks that can stand in for one another: one context's device memory, or the pinned memory of all primaries.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "../../statistics.hpp"
#include "../base/directory.hpp"
#include "central_cache.hpp"
#include "stream_cache.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Domain;

class Arena {
 public:
  [[gnu::cold]] Arena(Domain& domain, CacheBudget& budget)
      : domain_(domain), budget_(budget), caches_(CacheRow::Stocking(budget.bin_count)), central_(budget) {}

  [[nodiscard]] Domain& GetDomain() const { return domain_; }

  // --- Stream caches. They are recycled but never deleted.

  StreamCache& Bind(const StreamIdentity& stream, bool is_watched) {
    StreamCache& cache = TakeUnbound();
    cache.Bind(stream, is_watched);
    ++bound_;
    signs_ += kSignsOfANewCache;
    return cache;
  }

  void KeepForNextStream(StreamCache& unbound) {
    --bound_;
    const std::scoped_lock lock(mutex_);
    unbound_.push_back(&unbound);
  }

  [[nodiscard]] std::size_t BoundCaches() const { return bound_; }

  // --- Finding blocks.

  std::size_t CachedBytesIn(std::size_t bin) {
    std::size_t bytes = 0;
    ForEachCache(CacheRow::Stocking(bin), [&](auto& cache) { bytes += cache.BytesIn(bin); });
    return bytes;
  }

  // Of the caches but `own`, which may be null. Straight after a search for settled blocks, these bytes are pending.
  std::size_t BytesToGiveUp(std::size_t bin, const StreamCache* own) {
    std::size_t bytes = central_.BytesIn(bin);
    caches_.ForEachIn(CacheRow::Stocking(bin), [&](StreamCache& cache) {
      if (&cache != own) bytes += cache.BytesUnlessAllowed(bin);
    });
    return bytes;
  }

  // A settled block from any cache but `own`, which may be null.
  Block* Steal(const Size& size, const StreamCache* own) {
    Block* block = central_.MayHave(size.bin) ? central_.StealSettled(size) : nullptr;
    if (block != nullptr) return block;
    AnyStreamCacheWith(size.bin,
                       [&](StreamCache& cache) { return &cache != own && (block = cache.StealSettled(size)); });
    return block;
  }

  // Any cached block that serves the size, to be waited for. The caller's own stream comes first.
  Block* TakePending(const Size& size, StreamCache* own) {
    const auto oldest = [&size](const Bins& bins) { return bins.Oldest(size); };
    Block* block = own != nullptr ? own->TakePending(oldest) : nullptr;
    return block != nullptr ? block : TakeFromAnyCache(size.bin, oldest);
  }

  // As TakePending, but no stream of another context has used the block.
  Block* TakePendingIn(const Context& context, const Size& size) {
    return TakeFromAnyCache(size.bin, [&](const Bins& bins) {
      Block* block = bins.Oldest(size);
      return block != nullptr && IsFencedOnlyIn(context, *block) ? block : nullptr;
    });
  }

  // These two offer caches to the predicate until it accepts one.

  template <typename Predicate>
  void AnyStreamCacheWith(std::size_t bin, Predicate accepts) {
    Search(CacheRow::Stocking(bin), [&](StreamCache& cache) { return cache.MayHave(bin) && accepts(cache); });
  }

  // The caller's own stream comes first. It may be null. In each group of 64 caches, streams then start at
  // different places, so that threads do not queue for the same few.
  template <typename Predicate>
  void AnyStockedCache(StreamCache* own, Predicate accepts) {
    if ((own != nullptr && accepts(*own)) || accepts(central_)) return;
    const auto accepts_other = [&](StreamCache& cache) { return &cache != own && accepts(cache); };
    Search(CacheRow::kLeasing, accepts_other, own != nullptr ? own->OlderBits() : 0);
  }

  // False when the cap is full.
  bool PutInCentral(Block& block, Aside aside) { return central_.Put(block, aside); }

  void RecordOverdueFences(MayWait may_wait) {
    caches_.ForEachIn(CacheRow::kOverdue, [may_wait](StreamCache& cache) { cache.RecordOverdue(may_wait); });
  }

  // The blocks that wait for a shared fence. FreeAsync on another stream puts such a block in the central cache.
  void TakeShared(BlockQueue& taken) {
    const auto is_shared = [](Block& block) {
      return block.owner.cache && block.owner.cache->WantIfShared(block.owner);
    };
    central_.TakePendingIf(is_shared, taken);
    caches_.ForEachIn(CacheRow::kLeasing, [&taken](StreamCache& cache) { cache.TakeShared(taken); });
  }

  // A live block is counted by its owner's cache, or with no owner by the central one.
  void CountLive(const Block& block, Source source) {
    block.owner.cache != nullptr ? block.owner.cache->CountLive(block, source) : central_.CountLive(block, source);
  }

  void CountFreed(const Block& block) {
    block.owner.cache != nullptr ? block.owner.cache->CountFreed(block) : central_.CountFreed(block);
  }

  // Visits the central cache, and each stream cache in a row of the directory.
  template <typename Visit>
  void ForEachCache(std::size_t row, Visit visit) {
    visit(central_);
    caches_.ForEachIn(row, visit);
  }

  void RecallLeases() {
    std::size_t visits = 0;
    ForEachCache(CacheRow::kLeasing, [&visits](auto& cache) {
      cache.ReturnUnusedLease();
      ++visits;
    });
    CountVisits(visits);
  }

  // --- Sweeping. Nobody tells us when a stream is destroyed, so a cache that goes unused gives up its blocks.

  void CountMiss() { ++misses_; }

  // New caches and long searches are signs of streams that have gone. Sweeping after a number of them that is a share
  // of the bound caches keeps both that number and the cost for each bounded. Misses come in any busy program, and
  // after too few of them a stream that only awaits its turn would seem quiet.
  [[nodiscard]] bool IsSweepDue() const {
    return signs_ >= std::max(kLeastSweepInterval, bound_ / 4) || misses_ >= std::max(kLeastSweepInterval, bound_ * 4);
  }

  // `homeless` gets the blocks that the central cache cannot take, and `unbind` each quiet cache.
  template <typename Unbind>
  void Sweep(BlockQueue& homeless, Unbind unbind) {
    misses_.store(0);
    signs_.store(0);
    std::size_t moves_left = kMostBlocksMoved;
    caches_.ForEachIn(CacheRow::kBound, [&](StreamCache& cache) {
      if (!cache.HasGoneQuiet() || moves_left == 0) return;
      BlockQueue settled;
      cache.GiveUpSettled(0, Spare::kNothing, [&](Block& block) {
        settled.PushBack(block);
        return --moves_left == 0;
      });
      while (Block* block = settled.PopFront()) {
        if (!IsFullyFenced(*block) || !central_.Put(*block, Aside::kUse)) homeless.PushBack(*block);
      }
      unbind(cache);
    });
  }

 private:
  static constexpr std::size_t kLeastSweepInterval = 32;
  static constexpr std::size_t kSignsOfANewCache = 8;  // Each cache that stays behind takes kilobytes.

  template <typename Choose>
  Block* TakeFromAnyCache(std::size_t bin, Choose choose) {
    Block* block = nullptr;
    AnyStreamCacheWith(bin, [&](StreamCache& cache) { return (block = cache.TakePending(choose)); });
    return block != nullptr ? block : central_.TakePending(choose);
  }

  template <typename Predicate>
  void Search(std::size_t row, Predicate accepts, std::uint64_t first = 0) {
    std::size_t visits = 0;
    const auto count_and_offer = [&](StreamCache& cache) {
      ++visits;
      return accepts(cache);
    };
    caches_.AnyIn(row, count_and_offer, first);
    CountVisits(visits);
  }

  void CountVisits(std::size_t caches) {
    if (caches >= kLeastSweepInterval) signs_ += caches / kLeastSweepInterval;
  }

  StreamCache& TakeUnbound() {
    const std::scoped_lock lock(mutex_);
    if (!unbound_.empty()) {
      StreamCache* cache = unbound_.back();
      unbound_.pop_back();
      return *cache;
    }
    // Room for every cache, so that KeepForNextStream cannot throw.
    if (unbound_.capacity() <= caches_.Size()) unbound_.reserve(2 * caches_.Size() + 1);
    return caches_.Emplace(*this, budget_);
  }

  Domain& domain_;
  CacheBudget& budget_;
  Directory<StreamCache> caches_;  // Grows under mutex_.
  alignas(kCacheLine) CentralCache central_;
  // These two count from the last sweep.
  alignas(kCacheLine) std::atomic<std::size_t> misses_{0};
  std::atomic<std::size_t> signs_{0};
  std::atomic<std::size_t> bound_{0};

  std::mutex mutex_;
  std::vector<StreamCache*> unbound_;  // Guarded by mutex_.
};

inline void CountLive(const Block& block, Source source) { block.arena->CountLive(block, source); }
inline void CountFreed(const Block& block) { block.arena->CountFreed(block); }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
