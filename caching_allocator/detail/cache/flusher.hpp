// Releases a domain's freed blocks in batches: cached, surplus and deferred ones.
#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <utility>

#include "../base/transit_lock.hpp"
#include "supply.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Flusher {
 public:
  Flusher(bool no_cache, Arenas& arenas, DeferredFrees& deferred, Supply& supply)
      : no_cache_(no_cache), arenas_(arenas), deferred_(deferred), supply_(supply) {}

  cudaError_t Trim(std::size_t keep_bytes) {
    const TransitLock lock(flush_mutex_);
    cudaError_t error = ReleaseBlocks(lock, keep_bytes);
    KeepFirstError(error, supply_.Trim(keep_bytes));
    return error;
  }

  // For the allocator's destructor, once no stream is attached.
  void ReleaseEverything() {
    BlockQueue none;
    deferred_.TakeIf(deferred_.Count(), [](Block& block) { return ForgetUnknownGraph(block); }, none);
    CleanUpWithRetries([this] { return Trim(0); });
    SucceededElseClear(supply_.CloseAll());
  }

  // For a block that the cap has no room for, in a call that must not wait.
  void Overflow(Block& block) {
    if (supply_.TryReclaim(block)) return;
    const bool reusable = IsFullyFenced(block) && !no_cache_;
    if (!reusable || !block.arena->Surplus().Put(block, Aside::kUse)) deferred_.Push(block);
  }

  // --- For a caller that needs several steps under one hold of the mutex.

  [[nodiscard]] TransitLock Enter() { return TransitLock(flush_mutex_); }

  cudaError_t ReleaseBlocks(const TransitLock& held, std::size_t keep_bytes) {
    cudaError_t error = supply_.ReclaimForFlush(keep_bytes);  // First, since it may defer some blocks.
    BlockQueue blocks;
    deferred_.TakeIf(deferred_.Count(), CanRelease, blocks);
    arenas_.ForEach([&](Arena& arena) { arena.Surplus().TakePendingIf([](const Block&) { return true; }, blocks); });
    KeepFirstError(error, supply_.Release(blocks));
    KeepFirstError(error, ReleaseOldest(held, keep_bytes));
    return error;
  }

  cudaError_t ReleaseOldest(const TransitLock& /*held*/, std::size_t keep_bytes) {
    cudaError_t error = cudaSuccess;
    arenas_.TakeOldest(keep_bytes, [&](Block& block) { KeepFirstError(error, supply_.Release(block)); });
    return error;
  }

  // --- Housekeeping. None of it waits for another thread's flush.

  // It may wait for the device, so an allocation calls it only to debug.
  void ShortenDeferredFrees() {
    if (!deferred_.IsLong()) return;
    ReleaseAFew([this](BlockQueue& due) {
      const auto is_due = [](Block& block) { return CanRelease(block) && FindPendingUse(block) == nullptr; };
      deferred_.TakeIf(std::min(deferred_.Count(), kFewBlocks), is_due, due);
    });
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
    while (Block* block = dead.PopFront()) KeepFirstError(error, supply_.Forget(*block));
    KeepFirstError(error, supply_.CloseDead());
    return SucceededElseClear(error) && lock;
  }

 private:
  static constexpr std::size_t kFewBlocks = 8;

  static bool CanRelease(const Block& block) { return block.home->IsKnownDead() || !block.in_unknown_graph; }

  // The block's release will then wait for every device instead.
  static bool ForgetUnknownGraph(Block& block) {
    if (std::exchange(block.in_unknown_graph, false)) block.owner.state = Use::State::kLost;
    return false;
  }

  template <typename Choose>
  void ReleaseAFew(Choose choose) {
    if (!flush_mutex_.try_lock()) return;
    const TransitLock lock(flush_mutex_, std::adopt_lock);  // After a callback it must have the mutex again.
    BlockQueue due;
    choose(due);
    SucceededElseClear(supply_.Release(due));
  }

  const bool no_cache_;
  Arenas& arenas_;
  DeferredFrees& deferred_;
  Supply& supply_;
  // Held while freed blocks are in no cache on their way out, so that an allocation that is out of memory can wait for
  // them. Only the scavenger's mutex comes before it.
  std::mutex flush_mutex_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
