// The memory that one cap, one hard limit and one set of statistics cover: one device's, or all pinned memory.
// It decides when memory is taken from the driver, and when cached blocks go back to it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "../../options.hpp"
#include "../../statistics.hpp"
#include "arenas.hpp"
#include "back_end.hpp"
#include "block_finder.hpp"
#include "heap_supply.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// What every domain of an allocator is built from.
struct DomainSetup {
  const Options& options;
  MemoryKind kind;
  const SizeClasses& classes;
  BlockMap& map;
  Contexts& contexts;
  DriverListener listener;

  [[nodiscard]] bool HasHeap() const { return options.heap && !options.no_cache; }
};

class Domain {
 public:
  // `device` is kNoDevice for pinned memory.
  Domain(int device, std::size_t share_of_memory, const DomainSetup& setup)
      : device_(device),
        share_of_memory_(share_of_memory),
        setup_(setup),
        budget_(setup.classes.BinCount(), setup.options),
        upstream_(setup.kind, setup.options.max_total_bytes, setup_.listener),
        back_end_(device, upstream_, setup.HasHeap() ? &heaps_ : nullptr, deferred_, setup.map, setup.contexts),
        heap_(MakeHeapSupply()),
        finder_(setup.options, budget_, back_end_, heap_.get()) {}

  [[nodiscard]] int Device() const { return device_; }

  // Pinned memory moves freely among primaries. It must not leave any other context, which may soon be destroyed.
  Arena& ArenaOf(const Context& context) {
    return arenas_.Of(setup_.kind.IsPortable() && context.IsPrimary() ? nullptr : &context);
  }

  // --- Getting blocks. Both may throw std::bad_alloc, and then hold nothing but a deferred block.

  // From another cache, the heap or the driver.
  Refilled Refill(const Miss& miss) {
    if (miss.size.bytes > upstream_.HardLimit().Limit())
      return {nullptr, Source::kDriver, cudaErrorMemoryAllocation, true};
    if (setup_.options.no_cache) ShortenDeferredFrees();  // Nothing is reused, so FreeIdle's blocks would pile up.
    Refilled found = finder_.Find(miss);
    if (found.block == nullptr && found.error == cudaSuccess) found = Grow(miss);
    FitUnderCap(0, MayWait::kNo);
    return found;
  }

  // For when Refill is out of memory. What can never fit is refused with the cache left alone.
  Refilled Recover(Miss miss, Refilled failed) {
    if (miss.size.bytes > upstream_.HardLimit().Limit()) return failed;
    const std::size_t capacity = failed.over_hard_limit ? kNoLimit : upstream_.Measure(*miss.home).total;
    if (miss.size.requested > capacity) return failed;
    const bool is_too_large = miss.size.bytes > capacity;
    if (is_too_large) miss = Unrounded(miss);
    if (heap_ || is_too_large) failed = CreateAfter(failed, miss);
    for (int round = 0; failed.IsOutOfMemory() && round < kMostRounds; ++round) {
      const std::uint64_t announced = upstream_.AnnouncementsEnded();
      failed = FlushAndRetry(miss, failed);
      if (!failed.IsOutOfMemory() || !upstream_.AwaitAnnouncements(announced)) break;
    }
    FitUnderCap(0, MayWait::kNo);
    return failed;
  }

  // For when Recover has failed.
  bool CouldGraphsMakeRoom(const Miss& miss, const Refilled& failed) {
    const std::size_t in_graphs = graph_bytes_;
    if (in_graphs == 0) return false;
    const Budget& limit = upstream_.HardLimit();
    const std::size_t room =
        failed.over_hard_limit ? limit.Limit() - limit.Taken() : upstream_.Measure(*miss.home).free;
    return SaturatingMinus(miss.size.requested, room) <= in_graphs + heaps_.FreeBytes();
  }

  // --- Giving blocks up.

  // Takes a freed block whose uses have all ended, and that no stream cache would take. `error` is the free's so far.
  cudaError_t Retire(Block& block, cudaError_t error) {
    if (block.home->IsKnownDead()) return FirstError(error, back_end_.Forget(block));
    if (error != cudaSuccess || !IsFullyFenced(block)) {
      ShortenDeferredFrees();
      deferred_.Push(block);
      return error;
    }
    if (block.bin != setup_.classes.UncachedBin() && TryCache(block)) return cudaSuccess;
    error = back_end_.Release(block);
    ShortenDeferredFrees();
    ShortenSurplus();
    FitUnderCap(0, MayWait::kYes);
    return error;
  }

  // As Retire, for a block that must go back to the driver now.
  cudaError_t Release(Block& block) {
    return block.home->IsKnownDead() ? back_end_.Forget(block) : back_end_.Release(block);
  }

  // As Retire, but it makes no CUDA call. What it cannot cache is left for a later call to release.
  void Readmit(Block& block) {
    block.age = {};
    if (IsFullyFenced(block) && block.bin != setup_.classes.UncachedBin()) {
      if (block.arena->PutInCentral(block, Aside::kUse)) return;
      arenas_.RecallLeases();
      if (block.arena->PutInCentral(block, Aside::kUse)) return;
    }
    Overflow(block);
  }

  // For a claimed block that must not be reused. It never waits.
  void Defer(Block& block) { deferred_.Push(block); }

  // Runs `put` if the cap can be made to take `bytes` more. It may then use what the cap has set aside.
  template <typename Put>
  void IfRoomCanBeMade(std::size_t bytes, Put put) {
    if (!MakeRoom(bytes)) return;
    put();
    FitUnderCap(0, MayWait::kNo);  // Another free may have counted on the same idle pages' room.
  }

  cudaError_t Trim(std::size_t keep_bytes) {
    const TransitLock lock(flush_mutex_);
    cudaError_t error = ReleaseBlocks(keep_bytes);
    if (heap_) KeepFirstError(error, heap_->Trim(keep_bytes));
    return error;
  }

  void SetCap(std::size_t bytes) { budget_.cap.SetLimit(std::min(bytes, share_of_memory_)); }

  // Leases cannot grow while they exceed the cap, so the loop ends however busy other threads are.
  cudaError_t EnforceCap() {
    arenas_.RecallLeases();  // Takes each cache's mutex, and so waits out any lease being granted under the old cap.
    cudaError_t error = SurplusBytes() != 0 ? Trim(budget_.cap.Limit()) : cudaSuccess;
    while (!budget_.cap.HasRoomFor(0)) error = FirstError(error, Trim(budget_.cap.Limit()));
    return heap_ ? FirstError(error, heap_->Trim(budget_.cap.Limit())) : error;
  }

  // For the allocator's destructor, once no stream is attached.
  void ReleaseEverything() {
    BlockQueue none;
    deferred_.TakeIf(deferred_.Count(), [](Block& block) { return ForgetUnknownGraph(block); }, none);
    CleanUpWithRetries([this] { return Trim(0); });
    if (heap_) SucceededElseClear(heap_->CloseAll());
  }

  // Of the freed blocks that are kept for graphs.
  std::atomic<std::size_t>& GraphBytes() { return graph_bytes_; }

  // --- Housekeeping. None of it waits for another thread's flush.

  // It may wait for the device, so an allocation calls it only to debug.
  void ShortenDeferredFrees() {
    if (!deferred_.IsLong()) return;
    ReleaseAFew([this](BlockQueue& due) {
      const auto is_due = [](Block& block) { return CanRelease(block) && FindPendingUse(block) == nullptr; };
      deferred_.TakeIf(std::min(deferred_.Count(), kFewBlocks), is_due, due);
    });
  }

  void RecordOverdueFences() {
    arenas_.ForEach([](Arena& arena) { arena.RecordOverdueFences(); });
  }

  template <typename Unbind>
  void SweepWhereDue(Unbind unbind) {
    arenas_.ForEach([&](Arena& arena) {
      if (!arena.IsSweepDue()) return;
      const TransitLock lock(flush_mutex_, std::try_to_lock);
      if (!lock || !arena.IsSweepDue()) return;
      BlockQueue homeless;
      arena.Sweep(homeless, unbind);
      while (Block* block = homeless.PopFront()) Overflow(*block);
    });
  }

  // Forgets cached and deferred blocks whose memory has died. False if a flush or a sweep may have kept some from it.
  bool ForgetDeadBlocks() {
    const auto is_dead = [](const Block& block) { return block.home->IsKnownDead(); };
    const TransitLock lock(flush_mutex_, std::try_to_lock);
    BlockQueue dead;
    arenas_.TakeIf(is_dead, dead);
    arenas_.ForEach([&](Arena& arena) { arena.Surplus().TakePendingIf(is_dead, dead); });
    if (lock) deferred_.TakeIf(deferred_.Count(), is_dead, dead);
    cudaError_t error = cudaSuccess;
    while (Block* block = dead.PopFront()) KeepFirstError(error, back_end_.Forget(*block));
    if (heap_) KeepFirstError(error, heap_->CloseDead());
    return SucceededElseClear(error) && lock;
  }

  // --- Counters. Caches are read one at a time, so under load the sums are not of a single instant.

  // Makes no CUDA call, so counts every cached byte as idle, and leaves `classes` empty.
  MemoryStatistics Tally() {
    MemoryStatistics statistics = Counters();
    arenas_.ForEachCache(CacheRow::kEverBound, [&](auto& cache) {
      statistics += cache.WithBins([](const Bins& bins) { return bins.TotalUsage(); });
    });
    return statistics;
  }

  MemoryStatistics Describe() {
    std::vector<Usage> by_bin(budget_.bin_count);
    arenas_.ForEachCache(CacheRow::kEverBound, [&by_bin](auto& cache) { cache.AddUsage(by_bin); });
    MemoryStatistics statistics = Counters();
    for (std::size_t bin = 0; bin < by_bin.size(); ++bin) {
      statistics += by_bin[bin];
      if (by_bin[bin].Allocations() != 0) statistics.classes.push_back(setup_.classes.Describe(bin, by_bin[bin]));
    }
    return statistics;
  }

  void ResetPeaks() {
    upstream_.ResetPeak();
    budget_.live_bytes.ResetPeak();
    budget_.requested_bytes.ResetPeak();
  }

  // What is wrong with the books, or null. No other thread may be in the allocator.
  const char* Validate() {
    bool consistent = true;
    std::size_t leased = 0;
    arenas_.ForEachCache(CacheRow::kEverBound, [&](auto& cache) {
      consistent = consistent && cache.IsConsistent();
      leased += cache.WithBins([](const Bins& bins) { return bins.LeasedBytes(); });
    });
    if (!consistent) return "a cache's blocks, fences and counters disagree";
    if (leased != budget_.cap.Taken()) return "the leases do not add up to what is taken of the cap";
    const MemoryStatistics tally = Tally();
    const auto bytes_in = [this](BlockState state) { return setup_.map.BytesIn(state, device_); };
    if (bytes_in(BlockState::kClaimed) != 0) return "a block is claimed by nobody";
    if (bytes_in(BlockState::kLive) != tally.live_bytes || bytes_in(BlockState::kDeferred) != tally.held_bytes ||
        bytes_in(BlockState::kStreamCached) + bytes_in(BlockState::kCentralCached) != tally.CachedBytes()) {
      return "the blocks' states disagree with the counters";
    }
    const std::size_t all = tally.live_bytes + tally.CachedBytes() + tally.held_bytes + tally.heap_free_bytes;
    return all == tally.reserved_bytes && all == upstream_.HardLimit().Taken() ? nullptr : "reserved bytes are lost";
  }

 private:
  static constexpr std::size_t kFewBlocks = 8;
  static constexpr int kMostRounds = 16;  // Of flushing, for one allocation.

  static bool CanRelease(const Block& block) { return block.home->IsKnownDead() || !block.in_unknown_graph; }

  // The block's release will then wait for every device instead.
  static bool ForgetUnknownGraph(Block& block) {
    if (std::exchange(block.in_unknown_graph, false)) block.owner.state = Use::State::kLost;
    return false;
  }

  std::unique_ptr<HeapSupply> MakeHeapSupply() {
    if (!setup_.HasHeap()) return nullptr;
    const HeapSupply::Parts parts{heaps_, upstream_, back_end_, arenas_, budget_.cap};
    return std::make_unique<HeapSupply>(parts, setup_.map, setup_.classes.ExactBin());
  }

  Refilled Create(const Miss& miss, bool last_resort) {
    const Refilled created = heap_ ? heap_->Grow(miss, last_resort) : back_end_.Create(miss);
    if (created.block != nullptr) ++budget_.clock;
    return created;
  }

  Refilled CreateAfter(const Refilled& failed, const Miss& miss) {
    if (!failed.over_hard_limit) SucceededElseClear(failed.error);
    return Create(miss, /*last_resort=*/true);
  }

  void FitUnderCap(std::size_t room, MayWait may_wait) {
    if (heap_) SucceededElseClear(heap_->FitUnderCap(room, may_wait));
  }

  Refilled Grow(const Miss& miss) {
    Miss roomy = miss;
    if (miss.is_growing || finder_.HasOutgrownSurplus(miss)) roomy.size = setup_.classes.WithRoomToGrow(miss.size);
    const Refilled grown = Create(roomy, /*last_resort=*/false);
    if (!grown.IsOutOfMemory() || roomy.size.bytes == miss.size.bytes) return grown;
    if (!grown.over_hard_limit) ClearLastError(grown.error);
    return Create(miss, /*last_resort=*/false);
  }

  // For a request that fits the memory although its bin does not.
  [[nodiscard]] Miss Unrounded(Miss miss) const {
    miss.size = setup_.classes.Uncached(miss.size.requested);
    return miss;
  }

  // Other threads may take what we release, so we go on for as long as another flush could make room.
  Refilled FlushAndRetry(const Miss& miss, Refilled result) {
    const Miss exact = Unrounded(miss);
    const TransitLock lock(flush_mutex_);
    for (int round = 0; round < kMostRounds; ++round) {
      if (!result.over_hard_limit) SucceededElseClear(result.error);
      ++out_of_memory_retries_;
      if (Block* block = finder_.WaitForPending(miss)) return {block};
      SucceededElseClear(ReleaseBlocks(result.over_hard_limit ? CachedBytesThatFit(miss, round) : 0));
      result = Create(miss, /*last_resort=*/true);
      if (result.IsDriverOutOfMemory() && exact.size.bytes < miss.size.bytes) result = CreateAfter(result, exact);
      if (!result.IsOutOfMemory() || !CouldAnotherFlushHelp(exact, result)) break;
    }
    return result;
  }

  bool CouldAnotherFlushHelp(const Miss& miss, const Refilled& failed) {
    arenas_.RecallLeases();
    const std::size_t cached = budget_.cap.Taken();
    // Another thread may just have reclaimed what was cached.
    if (const MemoryStatistics now = Counters(); now.idle_page_bytes != 0 || now.largest_free_range >= miss.size.bytes)
      return true;
    if (cached == 0 || failed.over_hard_limit) return cached != 0;
    return cached >= miss.size.bytes || upstream_.Measure(*miss.home).free >= miss.size.bytes - cached;
  }

  // In a heap, where the blocks lie matters too. So if their number of bytes was not enough, all must go.
  std::size_t CachedBytesThatFit(const Miss& miss, int round) {
    if (heap_ && round > 0) return 0;
    arenas_.RecallLeases();
    const std::size_t room = upstream_.HardLimit().Limit() - upstream_.HardLimit().Taken() + budget_.cap.Taken();
    return SaturatingMinus(room, miss.size.bytes);
  }

  // Whether the cap can take `bytes` more, after recalling leases, giving finished blocks back to the heap and,
  // with evict_oldest, releasing old blocks.
  bool MakeRoom(std::size_t bytes) {
    if (bytes > budget_.cap.Limit()) return false;
    arenas_.RecallLeases();
    if (!budget_.cap.HasRoomFor(bytes)) budget_.cap_was_full.store(true);
    if (heap_ && (!budget_.cap.HasRoomFor(bytes) || heap_->IsSparse())) heap_->ReclaimEverywhere();
    if (budget_.evicts && !budget_.cap.HasRoomFor(bytes)) {
      const TransitLock lock(flush_mutex_);
      const std::size_t cap = budget_.cap.Limit();
      SucceededElseClear(ReleaseOldest(cap - std::min(bytes, cap)));
    }
    FitUnderCap(bytes, MayWait::kYes);
    return budget_.cap.HasRoomFor(bytes);
  }

  bool TryCache(Block& block) {
    block.age = {};
    bool cached = block.arena->PutInCentral(block, Aside::kLeave);
    if (!cached) IfRoomCanBeMade(block.bytes, [&] { cached = block.arena->PutInCentral(block, Aside::kUse); });
    return cached;
  }

  // For a block that the cap has no room for, in a call that must not wait.
  void Overflow(Block& block) {
    if (heap_ && block.HasNoStreamWork()) return (void)back_end_.Reclaim(block);
    const bool reusable = IsFullyFenced(block) && !setup_.options.no_cache;
    if (!reusable || !block.arena->Surplus().Put(block, Aside::kUse)) deferred_.Push(block);
  }

  std::size_t SurplusBytes() {
    std::size_t bytes = 0;
    arenas_.ForEach([&bytes](const Arena& arena) { bytes += arena.SurplusBytes(); });
    return bytes;
  }

  void ShortenSurplus() {
    arenas_.ForEach([this](Arena& arena) {
      if (arena.SurplusBytes() == 0) return;
      ReleaseAFew([&arena](BlockQueue& due) {
        std::size_t taken = 0;
        arena.Surplus().GiveUpSettled(0, Spare::kNothing, [&](Block& block) {
          due.PushBack(block);
          return ++taken == kFewBlocks;
        });
      });
    });
  }

  template <typename Choose>
  void ReleaseAFew(Choose choose) {
    const TransitLock lock(flush_mutex_, std::try_to_lock);
    if (!lock) return;
    BlockQueue due;
    choose(due);
    SucceededElseClear(back_end_.Release(due));
  }

  cudaError_t ReleaseBlocks(std::size_t keep_bytes) {
    if (heap_) heap_->ReclaimEverywhere();  // First, since it may defer some.
    BlockQueue blocks;
    deferred_.TakeIf(deferred_.Count(), CanRelease, blocks);
    arenas_.ForEach([&](Arena& arena) { arena.Surplus().TakePendingIf([](const Block&) { return true; }, blocks); });
    cudaError_t error = back_end_.Release(blocks);
    KeepFirstError(error, ReleaseOldest(keep_bytes));
    return error;
  }

  cudaError_t ReleaseOldest(std::size_t keep_bytes) {
    cudaError_t error = cudaSuccess;
    arenas_.TakeOldest(keep_bytes, [&](Block& block) { KeepFirstError(error, back_end_.Release(block)); });
    return error;
  }

  MemoryStatistics Counters() {
    MemoryStatistics statistics;
    upstream_.AddCounters(statistics);
    heaps_.AddCounters(statistics);
    statistics.held_bytes = deferred_.Bytes() + graph_bytes_ + SurplusBytes();
    statistics.peak_live_bytes = budget_.live_bytes.Peak();
    statistics.peak_requested_bytes = budget_.requested_bytes.Peak();
    statistics.out_of_memory_retries = out_of_memory_retries_;
    return statistics;
  }

  const int device_;
  const std::size_t share_of_memory_;
  const DomainSetup setup_;
  CacheBudget budget_;
  Arenas arenas_{*this, budget_};
  Upstream upstream_;
  Heaps heaps_{upstream_};
  DeferredFrees deferred_;
  BackEnd back_end_;
  const std::unique_ptr<HeapSupply> heap_;  // Null with bins.
  BlockFinder finder_;
  // Held while freed blocks are in no cache on their way out, so that an allocation that is out of memory can wait for
  // them. Only the scavenger's mutex comes before it.
  std::mutex flush_mutex_;
  std::atomic<std::uint64_t> out_of_memory_retries_{0};
  std::atomic<std::size_t> graph_bytes_{0};  // Written under the mutex of Captures.
};

inline Domain& DomainOf(const Block& block) { return block.arena->GetDomain(); }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
