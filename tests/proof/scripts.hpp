// Pieces that both the fault cases and the race cases are made of.
#pragma once

#include <functional>
#include <thread>

#include "tests/proof/fixture.hpp"

namespace proof {

inline void Nothing(Fixture& /*fixture*/) {}
inline void UseOnA(Fixture& f) { f.x = f.Use(f.Allocate(f.a), f.a); }
inline void PendingOnA(Fixture& f) { f.x = f.LeavePending(f.a); }
inline void IdleOnA(Fixture& f) { f.x = f.LeaveIdle(f.a); }
inline void UseOnFar(Fixture& f) { f.x = f.Use(f.Allocate(f.far), f.far); }
inline void AllocateOnB(Fixture& f) { f.Allocate(f.b); }
inline void DestroyA(Fixture& f) { f.DestroyStream(f.a); }
inline void FreeX(Fixture& f) { f.Free(f.x); }
inline void Flush(Fixture& f) { f.Trim(0); }
inline void GetXOnB(Fixture& f) { f.Expect(f.Allocate(f.b) == f.x, "the cached block"); }
inline void GetLargeOnB(Fixture& f) { f.Expect(f.Allocate(f.b, kLarge) != nullptr, "room to be made"); }
inline void FreeXIdle(Fixture& f) { f.FreeIdle(f.x); }
inline void UseOnOwnStream(Fixture& f) { f.x = f.Use(f.Allocate(cudaStreamPerThread), cudaStreamPerThread); }

inline void ScratchOnA(Fixture& f) { f.LeavePending(f.a); }
inline void ScratchOnB(Fixture& f) { f.LeavePending(f.b); }

/// For the cases that suit a heap of page units.
inline constexpr std::size_t kPage = kSmall;
inline bool HasPages(Fixture& f) { return f.GetVariant().source == Source::kPages; }
inline void PageOnA(Fixture& f) { f.Use(f.AllocateAsync(f.a, kPage), f.a); }

/// `x` is live and unused, but its previous user is still at work on `a`.
inline void InheritOnA(Fixture& f) {
  PendingOnA(f);
  f.x = f.AllocateAsync(f.a);
}

/// Pinned memory that the first device allocated, now in use on the other one only.
inline void UseAwayFromHome(Fixture& f) {
  IdleOnA(f);
  UseOnFar(f);
}

/// On a thread that then exits.
inline void OnAnotherThread(Fixture& f, void (*script)(Fixture&)) {
  std::thread(&Fixture::RunUntilThreadExits, &f, script).join();
}

/// A free shares a fence only if its stream's context is current, and a new thread has none.
inline void FreeInContext(Fixture& f, void* block) {
  {
    const Backstage backstage;
    Must(cudaSetDevice(0));
  }
  f.Free(block);
}

inline void FreeXInContext(Fixture& f) { FreeInContext(f, f.x); }

/// This thread's per-thread stream still uses `x`, and owes it a fence.
inline void OweX(Fixture& f) {
  UseOnOwnStream(f);
  OnAnotherThread(f, FreeX);
}

inline void ShareX(Fixture& f, cudaStream_t stream) {
  if (f.RecordStream(f.x, stream)) f.Use(f.x, stream);
}

inline void UseOnThreeStreams(Fixture& f) {
  UseOnA(f);
  ShareX(f, f.b);
  ShareX(f, f.far);
}

/// A miss on a stream that has nothing cached.
inline void MissOnFar(Fixture& f) { f.Allocate(f.far); }

/// The next MissOnFar sweeps up two quiet caches: `a` has an idle block, and `b` a pending one.
void SweepIsDue(Fixture& f);

/// Enough memory is waiting to go back to the driver for the next free that cannot cache to see to it. Needs
/// RoomForDeferredFrees.
void DeferredFreesAreMany(Fixture& f);
void RoomForDeferredFrees(Options& options);

/// Limits that leave one stream a permit to share a fence, even where a unit is a byte.
inline void RoomToShare(Options& options) {
  options.max_bin = 22;
  options.max_cached_bytes = std::size_t{4} << 20U;
  options.max_total_bytes = std::size_t{64} << 20U;
}

inline void PauseBeforeGrowth(Options& options) { options.growth_pause_us = Options().growth_pause_us; }
inline void Poison(Options& options) { options.poison = true; }
inline void WaitInStream(Options& options) { options.wait_in_stream = true; }
inline void CapOfZero(Options& options) { options.max_cached_bytes = 0; }
inline void CapOfOneBlock(Options& options) { options.max_cached_bytes = kSmall; }

inline void EvictOverOneBlock(Options& options) {
  CapOfOneBlock(options);
  options.evict_oldest = true;
}

}  // namespace proof
