// Decides which blocks and lists to give up, and when.
#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>

#include "arenas.hpp"
#include "driver.hpp"
#include "streams.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Janitor {
 public:
  Janitor(Driver& driver, BlockIndex& index, Contexts& contexts, Arenas& arenas, Streams& streams)
      : driver_(driver), index_(index), contexts_(contexts), arenas_(arenas), streams_(streams) {}

  // Releases the oldest blocks until the cap can take `bytes` more. False if it cannot.
  bool MakeRoom(Arena& arena, std::size_t bytes, bool evict) {
    if (bytes > arena.Cap().Limit()) return false;
    arena.RecallLeases();
    if (evict && !arena.Cap().HasRoomFor(bytes)) {
      const std::scoped_lock lock(arena.FlushMutex());
      const std::size_t cap = arena.Cap().Limit();
      arena.RecallLeases();
      Succeeded(ReleaseOldest(arena, Excess(arena, cap - std::min(bytes, cap))));
    }
    return arena.Cap().HasRoomFor(bytes);
  }

  cudaError_t Trim(Arena& arena, std::size_t keep_bytes) {
    const std::scoped_lock lock(arena.FlushMutex());
    return TrimLocked(arena, keep_bytes);
  }

  // The caller holds the arena's flush mutex.
  cudaError_t TrimLocked(Arena& arena, std::size_t keep_bytes) {
    const cudaError_t error = ReleaseQueued(arena, arena.ToRelease().Count(), [](Block&) { return true; });
    arena.RecallLeases();
    return FirstError(error, ReleaseOldest(arena, Excess(arena, keep_bytes)));
  }

  // Leases cannot grow while they exceed the cap, so the loop ends however busy other threads are.
  cudaError_t EnforceCap(Arena& arena) {
    arena.RecallLeases();  // Takes each list's mutex, and so waits out any lease being granted under the old cap.
    cudaError_t error = cudaSuccess;
    while (!arena.Cap().HasRoomFor(0)) error = FirstError(error, Trim(arena, arena.Cap().Limit()));
    return error;
  }

  // A little housekeeping, paid for by an allocation that its own list could not serve.
  void OnMiss(Arena& arena, const Context* vouched) {
    if (arena.ToRelease().IsLong()) ShortenReleaseQueue(arena, vouched);
    arena.CountTowardsSweep();
    if (arena.IsSweepDue()) SweepWhereDue(vouched);
  }

  // Covers every arena, since lists are also made without a miss: by recording or attaching a stream.
  void SweepWhereDue(const Context* vouched) {
    arenas_.ForEach([&](Arena& arena) { ReclaimQuietLists(arena, vouched); });
  }

  // Brings the counters up to date after a device reset. Safety does not depend on it: every path checks for itself.
  // The caller holds no mutex.
  void ForgetResetDevices() {
    if (contexts_.HasResetNotice()) SettleResets();
  }

  // As ForgetResetDevices, but also sees through what another thread has begun. It never waits for a device.
  void SettleResets() {
    const std::scoped_lock settling(reset_mutex_);
    if (!contexts_.TakeResetNotice() && !unsettled_) return;
    unsettled_ = false;
    BlockQueue dead = index_.ClaimIf([](const Block& block) { return block.home->IsDead(); });
    for (Block* block = dead.Front(); block != nullptr; block = block->next) {
      WithOwnersShelf(*block, [block](Shelf& shelf) { shelf.CountFreed(*block); });
    }
    arenas_.ForEach([&](Arena& arena) {
      // A flush may be waiting for its device, or a sweep moving dead blocks. Then a later call finishes the job.
      const std::unique_lock lock(arena.FlushMutex(), std::try_to_lock);
      if (!lock) unsettled_ = true;
      arena.TakeDead(dead);
      if (lock) Succeeded(ReleaseQueued(arena, arena.ToRelease().Count(), [](Block&) { return false; }));
    });
    while (Block* block = dead.PopFront()) Succeeded(driver_.Release(*block));
  }

  void ReleaseEverything() {
    contexts_.VerifyAll(nullptr);
    // Every arena's first, since a block may have been recorded on a stream of another device.
    arenas_.ForEach([](Arena& arena) {
      for (FreeList* list = arena.FirstList(); list != nullptr; list = list->Next()) list->DetachWithoutRecord();
    });
    arenas_.ForEach([this](Arena& arena) {
      ForgetUnknownGraphs(arena);
      Insist([&] { return Trim(arena, 0); });
    });
    contexts_.ForEach([](Context& context) { context.DestroyEvents(); });
  }

 private:
  static std::size_t Excess(const Arena& arena, std::size_t keep_bytes) {
    return std::max(arena.Cap().Taken(), keep_bytes) - keep_bytes;
  }

  cudaError_t ReleaseOldest(Arena& arena, std::size_t bytes) {
    cudaError_t error = cudaSuccess;
    for (std::size_t released = 0; released < bytes;) {
      Block* block = arena.TakeOldestPending();
      if (block == nullptr) break;
      released += block->bytes;
      error = FirstError(error, driver_.Release(*block));
    }
    return error;
  }

  void ShortenReleaseQueue(Arena& arena, const Context* vouched) {
    constexpr std::size_t kMostBlocks = 8;
    const std::unique_lock lock(arena.FlushMutex(), std::try_to_lock);
    if (!lock || !contexts_.VerifyAll(vouched)) return;
    Succeeded(ReleaseQueued(arena, std::min(arena.ToRelease().Count(), kMostBlocks), AreMarksFinished));
  }

  template <typename IsDue>
  cudaError_t ReleaseQueued(Arena& arena, std::size_t count, IsDue is_due) {
    cudaError_t error = cudaSuccess;
    for (; count > 0; --count) {
      Block* block = arena.ToRelease().Pop();
      if (block == nullptr) break;
      if (block->home->IsDead() || (!block->IsHeldByGraph() && is_due(*block))) {
        error = FirstError(error, driver_.Release(*block));
      } else {
        arena.ToRelease().Push(*block);
      }
    }
    return error;
  }

  static void ForgetUnknownGraphs(Arena& arena) {
    for (std::size_t count = arena.ToRelease().Count(); count > 0; --count) {
      Block* block = arena.ToRelease().Pop();
      block->in_unknown_graph = false;
      arena.ToRelease().Push(*block);
    }
  }

  // Nobody tells us when a stream is destroyed, so a list that goes unused hands its blocks to the shared list.
  void ReclaimQuietLists(Arena& arena, const Context* vouched) {
    const std::unique_lock lock(arena.FlushMutex(), std::try_to_lock);
    if (!lock || !arena.IsSweepDue()) return;
    arena.NoteSweep();
    for (FreeList* list = arena.FirstList(); list != nullptr; list = list->Next()) {
      if (!list->HasGoneQuiet()) continue;
      BlockQueue finished;
      list->TakeAllFinished(Arena::Verified(*list, vouched), finished);
      while (Block* block = finished.PopFront()) {
        if (!arena.Shared().Put(*block)) arena.ToRelease().Push(*block);
      }
      streams_.TryUnbind(*list);
    }
  }

  Driver& driver_;
  BlockIndex& index_;
  Contexts& contexts_;
  Arenas& arenas_;
  Streams& streams_;
  std::mutex reset_mutex_;  // Held while dead blocks are in no list, so that an allocation can wait for their room.
  bool unsettled_ = false;  // Guarded by reset_mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
