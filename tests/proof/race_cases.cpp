#include "tests/proof/race_cases.hpp"

#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

void AllocateOnA(Scene& s) { s.Allocate(s.a); }
void AllocateOnB(Scene& s) { s.Allocate(s.b); }
void AllocateOnFar(Scene& s) { s.Allocate(s.far); }
void MustAllocateOnLegacy(Scene& s) { s.Expect(s.Allocate(cudaStreamLegacy) != nullptr, "room for the block"); }
void CycleOnA(Scene& s) { s.LeavePending(s.a); }
void CycleOnB(Scene& s) { s.LeavePending(s.b); }
void CycleOnFar(Scene& s) { s.LeavePending(s.far); }
void CycleOnOwnStream(Scene& s) { s.LeavePending(cudaStreamPerThread); }
void FreeY(Scene& s) { s.Free(s.y); }
void FinishA(Scene& s) { s.Synchronize(s.a); }
void DestroyA(Scene& s) { s.DestroyStream(s.a); }
void ShareXWithB(Scene& s) { ShareX(s, s.b); }
void ShareXWithFar(Scene& s) { ShareX(s, s.far); }

// The block has been through the cache, so it has an event that reports an earlier use as finished.
void ReuseOnA(Scene& s) {
  IdleOnA(s);
  UseOnA(s);
}

void UseOnAAndB(Scene& s) {
  ReuseOnA(s);
  s.y = s.Use(s.Allocate(s.b), s.b);
}

void PendingOnAttachedA(Scene& s) {
  s.Attach(s.a);
  PendingOnA(s);
}

void UseOnAttachedA(Scene& s) {
  s.Attach(s.a);
  ReuseOnA(s);
}

std::vector<RaceCase> Pairs() {
  return {
      FreeAgainstAllocate(),
      FreeAgainstMigration(),
      FreeAgainstFlush(),
      {"free against allocate on the same stream", ReuseOnA, {FreeX, AllocateOnA}},
      {"two allocations for one idle block", IdleOnA, {CycleOnA, AllocateOnB}},
      {"two first uses of one stream", Nothing, {CycleOnA, AllocateOnA}},
      {"two per-thread streams", Nothing, {CycleOnOwnStream, CycleOnOwnStream}},
      {"a free joins a pending block that another stream is asking about",
       [](Scene& s) {
         s.y = s.Allocate(s.a);
         IdleOnA(s);
       },
       {[](Scene& s) { s.Free(s.Use(s.y, s.a)); },
        [](Scene& s) {
          AllocateOnB(s);
          AllocateOnB(s);
        }}},
      {"a block goes to another device and back", IdleOnA, {CycleOnFar, AllocateOnB}},
      {"two frees for the last room under the cap", UseOnAAndB, {FreeX, FreeY}, CapOfOneBlock},
      {"two frees that evict", UseOnAAndB, {FreeX, FreeY}, EvictOverOneBlock},
      {"free against a lower cap", ReuseOnA, {FreeX, [](Scene& s) { s.SetCap(0); }}},
      {"flush against allocate", PendingOnA, {Flush, CycleOnA}},
      {"flush against running out of memory",
       [](Scene& s) {
         PendingOnA(s);
         s.LimitDriverMemory(kLarge);
       },
       {Flush, [](Scene& s) { s.Expect(s.Allocate(s.b, kLarge) != nullptr, "room to be made"); }}},
      {"waiting for a block against reusing it",
       PendingOnA,
       {AllocateOnB, CycleOnA},
       [](Options& o) { o.wait_for_pending = true; }},
      {"statistics against free", ReuseOnA, {FreeX, [](Scene& s) { s.GetStatistics(); }}},
      {"detach against allocate", PendingOnAttachedA, {DestroyA, AllocateOnB}},
      {"detach against flush", PendingOnAttachedA, {DestroyA, Flush}},
      {"detach against free", UseOnAttachedA, {DestroyA, FreeX}},
      {"attach against free", ReuseOnA, {[](Scene& s) { s.Attach(s.a); }, FreeX}},
      {"two RecordStream calls for one block", UseOnA, {ShareXWithB, ShareXWithFar}},
      {"free of a shared block against allocate",
       [](Scene& s) {
         s.x = s.Allocate(s.a);
         ShareXWithFar(s);
       },
       {FreeX, AllocateOnA}},
      {"two allocations for one shared block",
       [](Scene& s) {
         s.x = s.Allocate(s.a);
         s.RecordStream(s.x, s.b);
         FreeX(s);
       },
       {AllocateOnA, AllocateOnB}},
      {"FreeAsync against allocate",
       [](Scene& s) {
         ReuseOnA(s);
         s.Order(s.b, s.a);
       },
       {[](Scene& s) { s.FreeAsync(s.x, s.b); }, AllocateOnA}},
      {"a sweep of quiet lists against their next use",
       SweepIsDue,
       {MissOnFar, [](Scene& s) { s.LeavePending(s.a, kLarge); }}},
      {"a quiet list goes to a new stream while its old one allocates",
       SweepIsDue,
       {[](Scene& s) { s.Allocate(s.a, kLarge); },
        [](Scene& s) {
          MissOnFar(s);
          s.LeavePending(s.NewStream(0), kLarge);
        }}},
      {"a sweep of quiet lists against flush", SweepIsDue, {MissOnFar, Flush}},
      {"a miss that shortens the release queue against flush",
       ReleaseQueueIsLong,
       {MissOnFar, Flush},
       RoomForLongQueue},
      {"two allocations after a reset, at the hard limit",
       [](Scene& s) {
         s.Allocate(s.a, kLarge);
         s.ResetDevice(0);
       },
       {MustAllocateOnLegacy, MustAllocateOnLegacy},
       [](Options& o) { o.max_total_bytes = kLarge; }},
      {"a poisoning free against allocate", ReuseOnA, {FreeX, AllocateOnB}, Poison},
  };
}

std::vector<RaceCase> Triples() {
  return {
      {"free, allocate and migrate", ReuseOnA, {FreeX, AllocateOnB, AllocateOnFar}},
      {"free, allocate and flush", ReuseOnA, {FreeX, AllocateOnB, Flush}},
      {"free, allocate and the stream's progress", ReuseOnA, {FreeX, CycleOnB, FinishA}},
      {"two frees and an allocation", UseOnAAndB, {FreeX, FreeY, AllocateOnB}, CapOfOneBlock},
      {"free, detach and allocate", UseOnAttachedA, {FreeX, DestroyA, AllocateOnB}},
      {"free of a shared block, allocate and flush", UseOnThreeStreams, {FreeX, AllocateOnB, Flush}},
  };
}

}  // namespace

RaceCase FreeAgainstAllocate() { return {"free against allocate", ReuseOnA, {FreeX, AllocateOnB}}; }

RaceCase FreeAgainstMigration() { return {"free against another device", ReuseOnA, {FreeX, AllocateOnFar}}; }

RaceCase FreeAgainstFlush() { return {"free against flush", ReuseOnA, {FreeX, Flush}}; }

std::vector<RaceCase> RaceCases() {
  std::vector<RaceCase> all = Pairs();
  for (const RaceCase& triple : Triples()) all.push_back(triple);
  return all;
}

}  // namespace proof
