// Pieces that both the fault cases and the race cases are made of.
#pragma once

#include "tests/proof/scene.hpp"

namespace proof {

inline void Nothing(Scene& /*scene*/) {}
inline void UseOnA(Scene& s) { s.x = s.Use(s.Allocate(s.a), s.a); }
inline void PendingOnA(Scene& s) { s.x = s.LeavePending(s.a); }
inline void IdleOnA(Scene& s) { s.x = s.LeaveIdle(s.a); }
inline void FreeX(Scene& s) { s.Free(s.x); }
inline void Flush(Scene& s) { s.Trim(0); }

inline void ShareX(Scene& s, cudaStream_t stream) {
  if (s.RecordStream(s.x, stream)) s.Use(s.x, stream);
}

inline void UseOnThreeStreams(Scene& s) {
  UseOnA(s);
  ShareX(s, s.b);
  ShareX(s, s.far);
}

/// A miss on a stream that has nothing cached.
inline void MissOnFar(Scene& s) { s.Allocate(s.far); }

/// The next MissOnFar sweeps up two quiet lists: `a` has an idle block, and `b` a pending one.
void SweepIsDue(Scene& s);

/// Enough memory is waiting to go back to the driver for the next miss to see to it. Needs RoomForLongQueue.
void ReleaseQueueIsLong(Scene& s);
void RoomForLongQueue(Options& options);

inline void Poison(Options& options) { options.poison = true; }
inline void CapOfOneBlock(Options& options) { options.max_cached_bytes = kSmall; }

inline void EvictOverOneBlock(Options& options) {
  CapOfOneBlock(options);
  options.evict_oldest = true;
}

}  // namespace proof
