// The memory that one cap, one hard limit and one set of statistics cover: one device's, or all pinned memory.
// It decides when memory is taken from the driver, and when cached blocks go back to it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "../../options.hpp"
#include "../../statistics.hpp"
#include "accounts.hpp"
#include "arenas.hpp"
#include "back_end.hpp"
#include "block_finder.hpp"
#include "flusher.hpp"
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
  // The environment has switched the heap on for a program that was written for bins. That program may count on
  // cudaFree's wait for the whole device, so whatever bins would have released waits in the same way.
  bool replaces_bins;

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
        finder_(setup.options, budget_, upstream_.HardLimit(), back_end_, heap_.get()) {}

  [[nodiscard]] int Device() const { return device_; }
  Flusher& Flushes() { return flusher_; }
  Accounts& Books() { return accounts_; }

  // Pinned memory moves freely among primaries. It must not leave any other context, which may soon be destroyed.
  Arena& ArenaOf(const Context& context) {
    return arenas_.Of(setup_.kind.IsPortable() && context.IsPrimary() ? nullptr : &context);
  }

  // --- Getting blocks. Both may throw std::bad_alloc, and then hold nothing but a deferred block.

  // From another cache, the heap or the driver.
  Refilled Refill(const Miss& miss) {
    if (miss.size.bytes > upstream_.HardLimit().Limit())
      return {nullptr, Source::kDriver, cudaErrorMemoryAllocation, true};
    if (setup_.options.no_cache)
      flusher_.ShortenDeferredFrees();  // Nothing is reused, so FreeIdle's blocks would pile up.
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
    // Another thread's flush lets go of the mutex for each of a user's callbacks. It is followed while it gains ground.
    std::size_t lowest = kNoLimit;
    for (int idle_rounds = 0; failed.IsOutOfMemory() && idle_rounds < kMostRounds;) {
      const std::uint64_t announced = upstream_.AnnouncementsEnded();
      failed = FlushAndRetry(miss, failed);
      if (!failed.IsOutOfMemory() || !upstream_.AwaitAnnouncements(announced)) break;
      const std::size_t reserved = upstream_.HardLimit().Taken();
      idle_rounds += reserved < lowest ? 0 : 1;
      lowest = std::min(lowest, reserved);
    }
    FitUnderCap(0, MayWait::kNo);
    return failed;
  }

  // For when Recover has failed.
  bool CouldGraphsMakeRoom(const Miss& miss, const Refilled& failed, std::size_t in_graphs) {
    if (in_graphs == 0) return false;
    const std::size_t room = failed.over_hard_limit ? upstream_.HardLimit().Room() : upstream_.Measure(*miss.home).free;
    return SaturatingMinus(miss.size.requested, room) <= in_graphs + heaps_.FreeBytes();
  }

  // --- Giving blocks up.

  // Takes a freed block whose uses have all ended, and that no stream cache would take. `error` is the free's so far.
  cudaError_t Retire(Block& block, cudaError_t error) {
    if (block.home->IsKnownDead()) return FirstError(error, back_end_.Forget(block));
    if (error != cudaSuccess || !IsFullyFenced(block)) {
      flusher_.ShortenDeferredFrees();
      deferred_.Push(block);
      return error;
    }
    if (block.bin != setup_.classes.UncachedBin() && TryCache(block)) return cudaSuccess;
    return Release(block);
  }

  // As Retire, for a block that must not be cached. Since it waits anyway, it also releases what other calls have left.
  cudaError_t Release(Block& block) {
    if (setup_.replaces_bins && !block.owner.NeedsDrain()) block.owner.state = Use::State::kUnfenced;
    const cudaError_t error = block.home->IsKnownDead() ? back_end_.Forget(block) : back_end_.Release(block);
    flusher_.ShortenDeferredFrees();
    flusher_.ShortenSurplus();
    RecordOverdueFences(MayWait::kYes);  // Their blocks may be what fills the cap.
    FitUnderCap(0, MayWait::kYes);
    return error;
  }

  // As Retire, but it makes no CUDA call. What it cannot cache is left for a later call to release.
  void Readmit(Block& block) {
    block.age = {};
    if (IsFullyFenced(block) && block.bin != setup_.classes.UncachedBin()) {
      if (block.arena->PutInCentral(block, Aside::kUse)) return;
      arenas_.RecallLeases();
      if (block.arena->PutInCentral(block, Aside::kUse)) return;
    }
    flusher_.Overflow(block);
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

  void SetCap(std::size_t bytes) { budget_.cap.SetLimit(std::min(bytes, share_of_memory_)); }
  void SetHardLimit(std::size_t bytes) { upstream_.SetHardLimit(bytes); }

  // Leases cannot grow while they exceed the cap, so the loop ends however busy other threads are.
  cudaError_t EnforceCap() {
    arenas_.RecallLeases();  // Takes each cache's mutex, and so waits out any lease being granted under the old cap.
    cudaError_t error = arenas_.SurplusBytes() != 0 ? flusher_.Trim(budget_.cap.Limit()) : cudaSuccess;
    while (!budget_.cap.HasRoomFor(0)) error = FirstError(error, flusher_.Trim(budget_.cap.Limit()));
    return heap_ ? FirstError(error, heap_->Trim(budget_.cap.Limit())) : error;
  }

  void RecordOverdueFences(MayWait may_wait) {
    arenas_.ForEach([may_wait](Arena& arena) { arena.RecordOverdueFences(may_wait); });
  }

 private:
  static constexpr int kMostRounds = 16;  // Of flushing, for one allocation.

  std::unique_ptr<HeapSupply> MakeHeapSupply() {
    if (!setup_.HasHeap()) return nullptr;
    const HeapSupply::Parts parts{heaps_, upstream_, back_end_, arenas_, budget_.cap, setup_.replaces_bins};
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
    const TransitLock lock = flusher_.Enter();
    for (int round = 0; round < kMostRounds; ++round) {
      if (!result.over_hard_limit) SucceededElseClear(result.error);
      accounts_.CountRetry();
      if (Block* block = finder_.WaitForPending(miss)) return {block};
      SucceededElseClear(flusher_.ReleaseBlocks(lock, result.over_hard_limit ? CachedBytesThatFit(miss, round) : 0));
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
    MemoryStatistics now;
    heaps_.AddCounters(now);
    if (now.idle_page_bytes != 0 || now.largest_free_range >= miss.size.bytes) return true;
    if (cached == 0 || failed.over_hard_limit) return cached != 0;
    return cached >= miss.size.bytes || upstream_.Measure(*miss.home).free >= miss.size.bytes - cached;
  }

  // In a heap, where the blocks lie matters too. So if their number of bytes was not enough, all must go.
  std::size_t CachedBytesThatFit(const Miss& miss, int round) {
    if (heap_ && round > 0) return 0;
    arenas_.RecallLeases();
    const std::size_t uncached = SaturatingMinus(upstream_.HardLimit().Taken(), budget_.cap.Taken());
    return SaturatingMinus(upstream_.HardLimit().Limit(), uncached + miss.size.bytes);
  }

  // Whether the cap can take `bytes` more, after recalling leases, giving finished blocks back to the heap and,
  // with evict_oldest, releasing old blocks.
  bool MakeRoom(std::size_t bytes) {
    if (bytes > budget_.cap.Limit()) return false;
    arenas_.RecallLeases();
    if (!budget_.cap.HasRoomFor(bytes)) budget_.cap_was_full.store(true);
    if (heap_ && (!budget_.cap.HasRoomFor(bytes) || heap_->IsSparse())) heap_->ReclaimEverywhere();
    if (budget_.evicts && !budget_.cap.HasRoomFor(bytes)) {
      const TransitLock lock = flusher_.Enter();
      const std::size_t cap = budget_.cap.Limit();
      SucceededElseClear(flusher_.ReleaseOldest(lock, cap - std::min(bytes, cap)));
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
  Flusher flusher_{setup_.options.no_cache, arenas_, deferred_, back_end_, heap_.get()};
  Accounts accounts_{budget_, arenas_, upstream_, heaps_, deferred_};
};

inline Domain& DomainOf(const Block& block) { return block.arena->GetDomain(); }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
