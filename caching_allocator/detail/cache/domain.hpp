// The memory that one cap, one hard limit and one set of statistics cover: one device's, or all pinned memory.
// It decides where a freed block goes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>

#include "../../options.hpp"
#include "../../statistics.hpp"
#include "accounts.hpp"
#include "arenas.hpp"
#include "bin_supply.hpp"
#include "flusher.hpp"
#include "heap_supply.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Domain {
 public:
  struct Limits {
    std::size_t share_of_memory;  // A second cap, which never changes.
    std::size_t cap;
    std::size_t hard_limit;
  };

  // `device` is kNoDevice for pinned memory.
  [[gnu::cold]] Domain(int device, const DomainSetup& setup, const Limits& limits)
      : device_(device),
        share_of_memory_(limits.share_of_memory),
        setup_(setup),
        budget_(setup.classes.BinCount(), setup.options, !setup.options.heap || setup.replaces_bins),
        upstream_(setup.kind, setup.options.max_total_bytes, setup_.listener) {
    SetCap(limits.cap);
    SetHardLimit(limits.hard_limit);
  }

  [[nodiscard]] int Device() const { return device_; }
  [[nodiscard]] const SizeClasses& Classes() const { return setup_.classes; }
  Upstream& Driver() { return upstream_; }
  HeldBlocks& Held() { return held_; }
  Supply& GetSupply() { return *supply_; }
  Flusher& Flushes() { return flusher_; }
  Accounts& Books() { return accounts_; }

  // Pinned memory moves freely among primaries. It must not leave any other context, which may soon be destroyed.
  Arena& ArenaOf(const Context& context) {
    return arenas_.Of(setup_.kind.IsPortable() && context.IsPrimary() ? nullptr : &context);
  }

  // True for only one caller, and for another once that caller's context has died.
  bool IsFirstMiss(const Context& home) {
    const Context* first = first_home_.load();
    return (first == nullptr || first->IsKnownDead()) && first_home_.compare_exchange_strong(first, &home);
  }

  // From another cache, the heap or the driver. May throw std::bad_alloc, and then holds nothing but a deferred block.
  Refilled Refill(const Miss& miss) {
    const bool exceeds_hard_limit = miss.size.bytes > upstream_.HardLimit().Limit();
    if (exceeds_hard_limit) return {nullptr, Source::kDriver, cudaErrorMemoryAllocation, true};
    // With no cache nothing is reused, so FreeIdle's blocks would pile up.
    if (setup_.options.no_cache) flusher_.ShortenDeferredFrees();
    const Refilled found = supply_->FindOrGrow(miss);
    supply_->FitUnderCap(0, MayWait::kNo);
    return found;
  }

  // --- Giving blocks up.

  // Takes a freed block whose uses have all ended, and that no stream cache would take. `error` is the free's so far.
  [[gnu::noinline]] cudaError_t CacheOrRelease(Block& block, cudaError_t error) {
    if (block.home->IsKnownDead()) return FirstError(error, supply_->GiveBackDead(block));
    if (error != cudaSuccess || !IsFullyFenced(block)) {
      flusher_.ShortenDeferredFrees();
      held_.Defer(block);
      return error;
    }
    if (block.bin != setup_.classes.UncachedBin() && TryCache(block)) return cudaSuccess;
    return Release(block);
  }

  // As CacheOrRelease, for a block that must not be cached. Since it waits anyway, it also releases what other calls
  // have left.
  [[gnu::noinline]] cudaError_t Release(Block& block) {
    if (setup_.replaces_bins && !block.owner.NeedsDrain()) block.owner.state = Use::State::kUnfenced;
    const cudaError_t error = block.home->IsKnownDead() ? supply_->GiveBackDead(block) : supply_->Release(block);
    flusher_.ShortenDeferredFrees();
    flusher_.ShortenSurplus();
    RecordOverdueFences(MayWait::kYes);  // Their blocks may be what fills the cap.
    supply_->FitUnderCap(0, MayWait::kYes);
    return error;
  }

  // As CacheOrRelease, but it makes no CUDA call. What it cannot cache is left for a later call to release.
  void CacheOrHold(Block& block) {
    block.age = {};
    if (IsFullyFenced(block) && block.bin != setup_.classes.UncachedBin()) {
      if (block.arena->PutInCentral(block, Aside::kUse)) return;
      arenas_.RecallLeases();
      if (block.arena->PutInCentral(block, Aside::kUse)) return;
    }
    supply_->ReturnToHeapOrHold(block);
  }

  // Runs `put` if the cap can be made to take `bytes` more. It may then use what the cap has set aside.
  template <typename Put>
  void IfRoomCanBeMade(std::size_t bytes, Put put) {
    if (!MakeRoom(bytes)) return;
    put();
    supply_->FitUnderCap(0, MayWait::kNo);  // Another free may have counted on the same idle pages' room.
  }

  void SetCap(std::size_t bytes) {
    budget_.cap.SetLimit(std::min(bytes, share_of_memory_));
    LimitPermits();
  }

  void SetHardLimit(std::size_t bytes) {
    upstream_.SetHardLimit(bytes);
    LimitPermits();
  }

  // Leases cannot grow while they exceed the cap, so the loop ends however busy other threads are.
  cudaError_t EnforceCap() {
    arenas_.RecallLeases();  // Takes each cache's mutex, and so waits out any lease being granted under the old cap.
    cudaError_t error = budget_.sharing.permits.HasRoomFor(0) ? cudaSuccess : flusher_.ReleaseShared();
    if (held_.SurplusBytes() != 0) KeepFirstError(error, flusher_.Trim(budget_.cap.Limit()));
    while (!budget_.cap.HasRoomFor(0)) error = FirstError(error, flusher_.Trim(budget_.cap.Limit()));
    return FirstError(error, supply_->Trim(budget_.cap.Limit()));
  }

  void RecordOverdueFences(MayWait may_wait) {
    arenas_.ForEach([may_wait](Arena& arena) { arena.RecordOverdueFences(may_wait); });
  }

 private:
  std::unique_ptr<Supply> MakeSupply() {
    const Supply::Parts parts{device_, setup_, budget_, arenas_, upstream_, held_};
    if (setup_.options.heap && !setup_.options.no_cache) return std::make_unique<HeapSupply>(parts);
    return std::make_unique<BinSupply>(parts);
  }

  // What streams can strand under shared fences must be a small part of each limit. The two options that wait for one
  // block need a recorded fence to wait for.
  void LimitPermits() {
    constexpr std::size_t kMostStreams = 64;
    constexpr std::size_t kLeastWorthSharing = std::size_t{1} << 20U;
    const bool waits = setup_.options.wait_for_pending || setup_.options.wait_in_stream;
    const std::size_t in_all = std::min(budget_.cap.Limit() / 4, upstream_.HardLimit().Limit() / 64);
    const std::size_t room = std::clamp(in_all, kLeastWorthSharing, kLargestRequest);
    const std::size_t each = std::min(setup_.options.shared_event_bytes, room);
    budget_.sharing.most_bytes.store(each);
    budget_.sharing.permits.SetLimit(waits || each == 0 ? 0 : each * std::min(kMostStreams, in_all / each));
  }

  // Under a cap that fills up, stranded blocks would crowd out those in use for ever. So no stream shares from now on.
  void NoteFullCap() {
    budget_.cap_was_full.store(true);
    if (budget_.sharing.permits.Limit() == 0) return;
    budget_.sharing.permits.SetLimit(0);
    if (budget_.sharing.permits.Taken() != 0) SucceededElseClear(flusher_.ReleaseShared());
  }

  // Whether the cap can take `bytes` more, after recalling leases, giving finished blocks back to the heap and,
  // with evict_oldest, releasing old blocks.
  bool MakeRoom(std::size_t bytes) {
    if (bytes > budget_.cap.Limit()) return false;
    arenas_.RecallLeases();
    if (!budget_.cap.HasRoomFor(bytes)) NoteFullCap();
    supply_->ReturnToHeapForCap(bytes);
    if (budget_.evicts && !budget_.cap.HasRoomFor(bytes)) flusher_.Evict(SaturatingMinus(budget_.cap.Limit(), bytes));
    supply_->FitUnderCap(bytes, MayWait::kYes);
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
  std::atomic<const Context*> first_home_{nullptr};
  CacheBudget budget_;
  Arenas arenas_{*this, budget_};
  Upstream upstream_;
  HeldBlocks held_;
  const std::unique_ptr<Supply> supply_ = MakeSupply();
  Flusher flusher_{upstream_.InTransit(), arenas_, held_, *supply_};
  Accounts accounts_{budget_, arenas_, upstream_, *supply_, held_};
};

inline Domain& DomainOf(const Block& block) { return block.arena->GetDomain(); }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
