#include "tests/proof/race_cases.hpp"

#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

void AllocateOnA(Fixture& f) { f.Allocate(f.a); }
void AsyncOnB(Fixture& f) { f.AllocateAsync(f.b); }
void AllocateOnFar(Fixture& f) { f.Allocate(f.far); }
void MustAllocateOnLegacy(Fixture& f) { f.Expect(f.Allocate(cudaStreamLegacy) != nullptr, "room for the block"); }
void CycleOnA(Fixture& f) { f.LeavePending(f.a); }
void CycleOnB(Fixture& f) { f.LeavePending(f.b); }
void CycleOnFar(Fixture& f) { f.LeavePending(f.far); }
void CycleOnOwnStream(Fixture& f) { f.LeavePending(cudaStreamPerThread); }
void FreeY(Fixture& f) { f.Free(f.y); }
void FinishA(Fixture& f) { f.Synchronize(f.a); }
void ShareXWithB(Fixture& f) { ShareX(f, f.b); }
void ShareXWithFar(Fixture& f) { ShareX(f, f.far); }

// The block has been through the cache, so it has an event that reports an earlier use as finished.
void ReuseOnA(Fixture& f) {
  IdleOnA(f);
  UseOnA(f);
}

void UseOnAAndB(Fixture& f) {
  ReuseOnA(f);
  f.y = f.Use(f.Allocate(f.b), f.b);
}

void PendingOnAttachedA(Fixture& f) {
  f.Attach(f.a);
  PendingOnA(f);
}

void UseOnAttachedA(Fixture& f) {
  f.Attach(f.a);
  ReuseOnA(f);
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
       [](Fixture& f) {
         f.y = f.Allocate(f.a);
         IdleOnA(f);
       },
       {[](Fixture& f) { f.Free(f.Use(f.y, f.a)); },
        [](Fixture& f) {
          AllocateOnB(f);
          AllocateOnB(f);
        }}},
      {"a block goes to another device and back", IdleOnA, {CycleOnFar, AllocateOnB}},
      {"two frees for the last room under the cap", UseOnAAndB, {FreeX, FreeY}, CapOfOneBlock},
      {"two frees that evict", UseOnAAndB, {FreeX, FreeY}, EvictOverOneBlock},
      {"free against a lower cap", ReuseOnA, {FreeX, [](Fixture& f) { f.SetCap(0); }}},
      {"flush against allocate", PendingOnA, {Flush, CycleOnA}},
      {"flush against running out of memory",
       [](Fixture& f) {
         PendingOnA(f);
         f.LimitDriverMemory(kLarge);
       },
       {Flush, [](Fixture& f) { f.Expect(f.Allocate(f.b, kLarge) != nullptr, "room to be made"); }}},
      {"waiting for a block against reusing it",
       PendingOnA,
       {AllocateOnB, CycleOnA},
       [](Options& o) { o.wait_for_pending = true; }},
      {"waiting in stream against reusing the block", PendingOnA, {AsyncOnB, CycleOnA}, WaitInStream},
      {"waiting in stream against free", ReuseOnA, {AsyncOnB, FreeX}, WaitInStream},
      {"waiting in stream against flush", PendingOnA, {AsyncOnB, Flush}, WaitInStream},
      {"waiting in stream against detach", PendingOnAttachedA, {AsyncOnB, DestroyA}, WaitInStream},
      {"statistics against free", ReuseOnA, {FreeX, [](Fixture& f) { f.GetStatistics(); }}},
      {"detach against allocate", PendingOnAttachedA, {DestroyA, AllocateOnB}},
      {"detach against flush", PendingOnAttachedA, {DestroyA, Flush}},
      {"detach against free", UseOnAttachedA, {DestroyA, FreeX}},
      {"attach against free", ReuseOnA, {[](Fixture& f) { f.Attach(f.a); }, FreeX}},
      {"two RecordStream calls for one block", UseOnA, {ShareXWithB, ShareXWithFar}},
      {"free of a shared block against allocate",
       [](Fixture& f) {
         f.x = f.Allocate(f.a);
         ShareXWithFar(f);
       },
       {FreeX, AllocateOnA}},
      {"two allocations for one shared block",
       [](Fixture& f) {
         f.x = f.Allocate(f.a);
         f.RecordStream(f.x, f.b);
         FreeX(f);
       },
       {AllocateOnA, AllocateOnB}},
      {"FreeAsync against allocate",
       [](Fixture& f) {
         ReuseOnA(f);
         f.Order(f.b, f.a);
       },
       {[](Fixture& f) { f.FreeAsync(f.x, f.b); }, AllocateOnA}},
      {"a sweep of quiet caches against their next use",
       SweepIsDue,
       {MissOnFar, [](Fixture& f) { f.LeavePending(f.a, kLarge); }}},
      {"a quiet cache goes to a new stream while its old one allocates",
       SweepIsDue,
       {[](Fixture& f) { f.Allocate(f.a, kLarge); },
        [](Fixture& f) {
          MissOnFar(f);
          f.LeavePending(f.NewStream(0), kLarge);
        }}},
      {"a sweep of quiet caches against flush", SweepIsDue, {MissOnFar, Flush}},
      {"a free that releases deferred frees against flush",
       [](Fixture& f) {
         f.y = f.Allocate(f.b, kUncached);
         DeferredFreesAreMany(f);
       },
       {FreeY, Flush},
       [](Options& o) {
         RoomForDeferredFrees(o);
         CapOfZero(o);
       }},
      {"two allocations after a reset, at the hard limit",
       [](Fixture& f) {
         f.Allocate(f.a, kLarge);
         f.ResetDevice(0);
       },
       {MustAllocateOnLegacy, MustAllocateOnLegacy},
       [](Options& o) { o.max_total_bytes = kLarge; }},
      {"a poisoning free against allocate", ReuseOnA, {FreeX, AllocateOnB}, Poison},
  };
}

std::vector<RaceCase> IdleFreeRaces() {
  return {
      {"FreeIdle against allocate, with the last owner at work", InheritOnA, {FreeXIdle, AllocateOnB}},
      {"FreeIdle against a free that has locked its cache",
       [](Fixture& f) {
         f.y = f.Use(f.Allocate(f.a), f.a);
         InheritOnA(f);
       },
       {FreeXIdle, FreeY}},
      {"FreeIdle over the cap against a miss and flush",
       [](Fixture& f) { f.x = f.Allocate(f.a); },
       {FreeXIdle,
        [](Fixture& f) {
          AllocateOnB(f);
          Flush(f);
        }},
       CapOfZero},
  };
}

std::vector<RaceCase> OwedFenceRaces() {
  return {
      {"a free that leaves a fence owed against the owner's next calls",
       Nothing,
       {[](Fixture& f) {
          f.handed_over = f.Use(f.Allocate(cudaStreamPerThread), cudaStreamPerThread);
          f.Allocate(cudaStreamPerThread, kLarge);
        },
        [](Fixture& f) { f.Free(f.handed_over.exchange(nullptr)); }}},
      {"a barrier for an owed fence against another free that joins it",
       [](Fixture& f) {
         f.y = f.Use(f.Allocate(cudaStreamPerThread), cudaStreamPerThread);
         OweX(f);
       },
       {FreeY, Flush}},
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
  return Joined({Pairs(), IdleFreeRaces(), Triples(), Suiting(Suits::kUnattached, OwedFenceRaces()), GraphRaceCases(),
                 HeapRaceCases(), SharingRaceCases(), PauseRaceCases(), NeighbourRaceCases(), GraphSetRaceCases()});
}

}  // namespace proof
