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

/// The next miss on the first device sweeps up two quiet lists: `a` has an idle block, and `b` a pending one.
inline void SweepIsDue(Scene& s) {
  constexpr int kSecondSweep = 64;  // The first one only marks the lists.
  s.x = s.Allocate(s.a, kLarge);
  s.LeavePending(s.b, kLarge);
  FreeX(s);
  s.Detach(s.a);
  s.Detach(s.b);
  s.far = s.NewStream(0);
  for (int misses = 2; misses < kSecondSweep - 1; ++misses) s.Allocate(s.far);
}

inline void Sweep(Scene& s) { s.Allocate(s.far); }

inline void CapOfOneBlock(Options& options) { options.max_cached_bytes = kSmall; }

inline void EvictOverOneBlock(Options& options) {
  CapOfOneBlock(options);
  options.evict_oldest = true;
}

}  // namespace proof
