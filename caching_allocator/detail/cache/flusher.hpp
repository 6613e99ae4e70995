// Releases a domain's freed blocks in batches: cached, surplus and deferred ones.
#pragma once

#include <cstddef>
#include <utility>

#include "../base/transit.hpp"
#include "supply.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A batch is in no cache on its way out, so each takes a turn.
class Flusher {
 public:
  Flusher(Transit& transit, Arenas& arenas, HeldBlocks& held, Supply& supply)
      : transit_(transit), arenas_(arenas), held_(held), supply_(supply) {}

  // --- Calls that wait for their turn.

  [[gnu::noinline]] cudaError_t Trim(std::size_t keep_bytes) {
    Turn turn(transit_);
    turn.Await();
    cudaError_t error = Flush(turn, keep_bytes);
    KeepFirstError(error, supply_.Trim(keep_bytes));
    return error;
  }

  void Evict(std::size_t keep_bytes) {
    Turn turn(transit_);
    turn.Await();
    SucceededElseClear(ReleaseOldest(keep_bytes));
  }

  // Releases the blocks that wait for shared fences.
  [[gnu::cold]] cudaError_t ReleaseShared() {
    Turn turn(transit_);
    turn.Await();
    BlockQueue blocks;
    arenas_.ForEach([&blocks](Arena& arena) { arena.TakeShared(blocks); });
    return supply_.Release(blocks);
  }

  // For the allocator's destructor, once no stream is attached.
  [[gnu::cold]] void ReleaseEverything() {
    BlockQueue none;
    held_.TakeDeferredIf(ForgetUnknownGraph, none);
    CleanUpWithRetries([this] { return Trim(0); });
    SucceededElseClear(supply_.CloseAll());
  }

  // Releases the cached blocks down to `keep_bytes`, and the held ones. The deferred ones come last, since another
  // thread's search may defer any of the others meanwhile.
  cudaError_t Flush(const Turn& /*held*/, std::size_t keep_bytes) {
    cudaError_t error = supply_.ReturnToHeapForFlush(keep_bytes);
    KeepFirstError(error, ReleaseOldest(keep_bytes));
    BlockQueue blocks;
    held_.TakeSurplusIf([](const Block&) { return true; }, blocks);
    held_.TakeDeferredIf(CanRelease, blocks);
    KeepFirstError(error, supply_.Release(blocks));
    return error;
  }

  // It may wait for the device, so an allocation calls it only to debug.
  void ShortenDeferredFrees() {
    if (!held_.AreManyDeferred()) return;
    Turn turn(transit_);
    turn.Await();
    if (!held_.AreManyDeferred()) return;  // An earlier turn has seen to it.
    BlockQueue due;
    const auto is_due = [](Block& block) { return CanRelease(block) && FindPendingUse(block) == nullptr; };
    held_.TakeDeferredIf(is_due, due, kFewBlocks);
    SucceededElseClear(supply_.Release(due));
  }

  // --- Housekeeping that is left for later if the turn is taken.

  void ShortenSurplus() {
    if (held_.SurplusBytes() == 0) return;
    Turn turn(transit_);
    if (!turn.Try()) return;
    BlockQueue due;
    std::size_t taken = 0;
    held_.GiveUpSettledSurplus([&](Block& block) {
      due.PushBack(block);
      return ++taken == kFewBlocks;
    });
    SucceededElseClear(supply_.Release(due));
  }

  template <typename Unbind>
  void SweepWhereDue(Unbind unbind) {
    arenas_.ForEach([&](Arena& arena) {
      if (!arena.IsSweepDue()) return;
      Turn turn(transit_);
      if (!turn.Try() || !arena.IsSweepDue()) return;
      BlockQueue homeless;
      arena.Sweep(homeless, unbind);
      while (Block* block = homeless.PopFront()) supply_.ReturnToHeapOrHold(*block);
    });
  }

  // Gives up the cached and held blocks whose memory has died. False if another thread may have had some in transit.
  [[gnu::cold]] bool ForgetDeadBlocks() {
    const auto is_dead = [](const Block& block) { return block.home->IsKnownDead(); };
    Turn turn(transit_);
    const bool has_turn = turn.Try();
    const Trip trip(transit_);  // The work goes on without the turn too.
    BlockQueue dead;
    arenas_.TakeIf(is_dead, dead);
    held_.TakeSurplusIf(is_dead, dead);
    held_.TakeDeadDeferred(dead);
    cudaError_t error = cudaSuccess;
    while (Block* block = dead.PopFront()) KeepFirstError(error, supply_.GiveBackDead(*block));
    KeepFirstError(error, supply_.CloseDead());
    return SucceededElseClear(error) && has_turn;
  }

 private:
  static constexpr std::size_t kFewBlocks = 8;

  static bool CanRelease(const Block& block) { return block.home->IsKnownDead() || !block.in_unknown_graph; }

  // The block's release will then wait for every device instead.
  static bool ForgetUnknownGraph(Block& block) {
    if (std::exchange(block.in_unknown_graph, false)) block.owner.state = Use::State::kLost;
    return false;
  }

  cudaError_t ReleaseOldest(std::size_t keep_bytes) {
    cudaError_t error = cudaSuccess;
    arenas_.TakeOldest(keep_bytes, [&](Block& block) { KeepFirstError(error, supply_.Release(block)); });
    return error;
  }

  Transit& transit_;
  Arenas& arenas_;
  HeldBlocks& held_;
  Supply& supply_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
