// Finds a block for a miss among the memory that a domain already has.
#pragma once

#include "../../options.hpp"
#include "heap_supply.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class BlockFinder {
 public:
  // `heap` is null with bins.
  BlockFinder(const Options& options, const CacheBudget& budget, const Budget& hard_limit, BackEnd& back_end,
              HeapSupply* heap)
      : options_(options), budget_(budget), hard_limit_(hard_limit), back_end_(back_end), heap_(heap) {}

  // Gives neither a block nor an error if there is none. May throw std::bad_alloc.
  Refilled Find(const Miss& miss) {
    Refilled found = heap_ != nullptr ? heap_->Find(miss) : Refilled{};
    if (found.error != cudaSuccess) return found;
    if (found.block == nullptr) found.block = TakeSurplus(miss);
    if (found.block == nullptr && ShouldSteal(miss)) found.block = Steal(miss);
    if (found.block == nullptr && options_.wait_in_stream) found.block = WaitInStream(miss);
    if (found.block == nullptr && options_.wait_for_pending) found.block = WaitForPending(miss);
    return found;
  }

  Block* WaitForPending(const Miss& miss) {
    Block* block = miss.arena->TakePending(miss.size, miss.OwnCache());
    if (block == nullptr) return nullptr;
    WaitForFences(*block);
    return TryReuse(*block, miss) ? block : nullptr;
  }

  [[nodiscard]] bool HasOutgrownSurplus(const Miss& miss) const {
    if (IsSurplusLimited(miss)) return false;
    const auto has_smaller = [&miss](const Bins& bins) { return bins.Newest(miss.size.JustBelow()) != nullptr; };
    return miss.arena->Surplus().MayHave(miss.size.bin) && miss.arena->Surplus().WithBins(has_smaller);
  }

 private:
  // What the heap has not reclaimed is within its cache's allowance, and is stolen only to avoid a wait.
  [[nodiscard]] bool ShouldSteal(const Miss& miss) const {
    if (options_.wait_for_pending || options_.wait_in_stream) return true;
    return heap_ == nullptr && !ShouldGrow(miss);
  }

  [[nodiscard]] bool ShouldGrow(const Miss& miss) const {
    if (miss.OwnCache() == nullptr || miss.size.bytes > StealHistory::kLargestPrivateBlock) return false;
    if (!budget_.cap.HasRoomFor(miss.size.bytes)) return false;
    // Under a tight cap they would crowd out larger blocks, each of which then costs two calls of the driver.
    if (budget_.cap_was_full.load() && miss.size.bytes > budget_.cap.Limit() / 1024) return false;
    return miss.OwnCache()->WithBins([&miss](Bins& bins) { return bins.StealsOf(miss.size.bin).TryGrow(); });
  }

  // Of a block with no pending fence. It is deferred unless that shows it idle, and its memory is alive.
  bool TryReuse(Block& block, const Miss& miss) {
    const bool usable = IsFullyFenced(block) && IsMemoryAlive(block, miss.home);
    usable ? CloseAllUses(block) : back_end_.Defer(block);
    return usable;
  }

  // A block that is a quarter too large could cost a request its room under the hard limit. So there are none beyond
  // the limit's first 16th, and together they waste at most a 64th of it. The limit itself then bounds the surplus.
  [[nodiscard]] bool IsSurplusLimited(const Miss& miss) const {
    return miss.size.bytes > SaturatingMinus(hard_limit_.Limit() / 16, hard_limit_.Taken());
  }

  Block* TakeSurplus(const Miss& miss) {
    CentralCache& surplus = miss.arena->Surplus();
    if (!surplus.MayHave(miss.size.bin)) return nullptr;
    Block* block = surplus.StealSettled(IsSurplusLimited(miss) ? miss.size : miss.size.WithSlackToGrow());
    return block != nullptr && TryReuse(*block, miss) ? block : nullptr;
  }

  Block* Steal(const Miss& miss) {
    while (Block* block = miss.arena->Steal(miss.size, miss.OwnCache())) {
      if (TryReuse(*block, miss)) return block;
    }
    return nullptr;
  }

  // Only within one context: the stream's new fence will stand for the others, and would end with its context.
  Block* WaitInStream(const Miss& miss) {
    if (!miss.AcceptsPending()) return nullptr;
    Block* block = miss.arena->TakePendingIn(*miss.home, miss.size);
    if (block == nullptr && heap_ != nullptr) block = heap_->CarveFromAnyStream(miss);
    if (block == nullptr) return nullptr;
    if (HasOwedFence(*block)) {  // No stream can wait for that without a barrier.
      if (!miss.arena->PutInCentral(*block, Aside::kUse)) back_end_.Defer(*block);
      return nullptr;
    }
    if (IsFullyFenced(*block) && IsMemoryAlive(*block, miss.home) && OrderAfterUses(*miss.use, *block)) {
      CloseAllUses(*block);
      return block;
    }
    back_end_.Defer(*block);
    return nullptr;
  }

  const Options& options_;
  const CacheBudget& budget_;
  const Budget& hard_limit_;
  BackEnd& back_end_;
  HeapSupply* const heap_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
