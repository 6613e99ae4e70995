// Pieces that both the fault cases and the race cases are made of.
#pragma once

#include "tests/proof/fixture.hpp"

namespace proof {

inline void Nothing(Fixture& /*fixture*/) {}
inline void UseOnA(Fixture& f) { f.x = f.Use(f.Allocate(f.a), f.a); }
inline void PendingOnA(Fixture& f) { f.x = f.LeavePending(f.a); }
inline void IdleOnA(Fixture& f) { f.x = f.LeaveIdle(f.a); }
inline void FreeX(Fixture& f) { f.Free(f.x); }
inline void Flush(Fixture& f) { f.Trim(0); }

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

/// Enough memory is waiting to go back to the driver for the next miss to see to it. Needs RoomForDeferredFrees.
void DeferredFreesAreMany(Fixture& f);
void RoomForDeferredFrees(Options& options);

inline void Poison(Options& options) { options.poison = true; }
inline void WaitInStream(Options& options) { options.wait_in_stream = true; }
inline void CapOfOneBlock(Options& options) { options.max_cached_bytes = kSmall; }

inline void EvictOverOneBlock(Options& options) {
  CapOfOneBlock(options);
  options.evict_oldest = true;
}

}  // namespace proof
