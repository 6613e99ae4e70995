// Frees, in each state that sends one down a path of its own.
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

using Cases = std::vector<FaultCase>;

Cases Frees() {
  static constexpr auto kCapIsFull = [](Fixture& f) {
    UseAwayFromHome(f);
    f.y = f.Use(f.Allocate(f.far), f.far);
    f.Free(f.y);
  };
  return {
      {"free: first use", UseOnA, FreeX},
      {"free: of a block that was reused while pending",
       [](Fixture& f) {
         PendingOnA(f);
         f.x = f.Use(f.AllocateAsync(f.a), f.a);
       },
       FreeX},
      {"free: poisoning a busy block", UseOnFar, FreeX, Poison},
      {"free: on another device", UseAwayFromHome, FreeX},
      {"free: for a stream of another device", [](Fixture& f) { f.x = f.Use(f.AllocateOn(0, f.far), f.far); }, FreeX},
      {"free: legacy stream", [](Fixture& f) { f.x = f.Use(f.Allocate(cudaStreamLegacy), cudaStreamLegacy); }, FreeX},
      {"free: the one that releases deferred frees",
       [](Fixture& f) {
         f.y = f.Allocate(f.b, kUncached);
         DeferredFreesAreMany(f);
       },
       [](Fixture& f) {
         f.Free(f.y);
         f.Expect(f.DeferredBytes() == 0, "the deferred block to be released");
       },
       [](Options& o) {
         RoomForDeferredFrees(o);
         CapOfZero(o);
       }},
      {"free: above the top bin", [](Fixture& f) { f.x = f.Use(f.Allocate(f.far, kUncached), f.far); }, FreeX},
      {"free: over the cap", kCapIsFull, FreeX, CapOfOneBlock},
      {"free: evicting", kCapIsFull, FreeX, EvictOverOneBlock},
      {"free: of a block that several streams use", UseOnThreeStreams, FreeX},
      {"free: of a block that several streams use, over the cap", UseOnThreeStreams, FreeX, CapOfZero},
      {"RecordStream", UseOnA, [](Fixture& f) { ShareX(f, f.far); }},
      {"RecordStream: twice", UseOnThreeStreams, [](Fixture& f) { ShareX(f, f.b); }},
      {"FreeAsync: after the allocation's stream has gone",
       [](Fixture& f) {
         UseOnA(f);
         f.Order(f.b, f.a);
         f.DestroyStream(f.a);
       },
       [](Fixture& f) { f.FreeAsync(f.x, f.b); }},
      {"FreeAsync: of a block that its last owner still uses", InheritOnA, [](Fixture& f) { f.FreeAsync(f.x, f.b); }},
      {"FreeAsync: on another device", [](Fixture& f) { f.x = f.Use(f.Allocate(f.a), f.far); },
       [](Fixture& f) { f.FreeAsync(f.x, f.far); }},
      {"FreeAsync: on the legacy stream", [](Fixture& f) { f.x = f.Use(f.Allocate(f.far), cudaStreamLegacy); },
       [](Fixture& f) { f.FreeAsync(f.x, cudaStreamLegacy); }},
  };
}

Cases IdleFrees() {
  static constexpr auto kFinishedOnA = [](Fixture& f) {
    UseOnA(f);
    f.Synchronize(f.a);
    f.Use(f.Allocate(f.a, kLarge), f.a);  // A fence on the stream would now be pending.
  };
  static constexpr auto kFreeAndGetOnB = [](Fixture& f) {
    FreeXIdle(f);
    GetXOnB(f);
  };
  return {
      {"FreeIdle: on a busy stream", kFinishedOnA, kFreeAndGetOnB},
      {"FreeIdle: after the stream has gone",
       [](Fixture& f) {
         f.x = f.Allocate(f.a);
         f.DestroyStream(f.a);
       },
       kFreeAndGetOnB},
      {"FreeIdle: of a block that several streams have used",
       [](Fixture& f) {
         UseOnThreeStreams(f);
         for (const cudaStream_t stream : {f.a, f.b, f.far}) f.Synchronize(stream);
       },
       kFreeAndGetOnB},
      {"FreeIdle: of a block that its last owner still uses", InheritOnA, FreeXIdle},
      {"FreeIdle: of such a block, over the cap",
       [](Fixture& f) {
         InheritOnA(f);
         f.SetCap(0);
       },
       FreeXIdle},
      {"FreeIdle: of a block whose stream waits for its last owner",
       [](Fixture& f) {
         PendingOnA(f);
         f.x = f.AllocateAsync(f.b);
       },
       FreeXIdle, WaitInStream},
      {"FreeIdle: over the cap, and then a miss", kFinishedOnA, kFreeAndGetOnB, CapOfZero},
      {"FreeIdle: over the cap, and then a free that releases",
       [](Fixture& f) {
         f.y = f.Allocate(f.b, kUncached);
         kFinishedOnA(f);
         FreeXIdle(f);
       },
       [](Fixture& f) {
         f.Free(f.y);
         f.Expect(f.DeferredBytes() == 0, "the deferred block to be released");
       },
       CapOfZero},
      {"FreeIdle: poisoning", kFinishedOnA, kFreeAndGetOnB, Poison},
      {"FreeIdle: poisoning a block that was cached before",
       [](Fixture& f) {
         IdleOnA(f);
         f.x = f.Allocate(f.a);
       },
       kFreeAndGetOnB, Poison},
  };
}

Cases OwedFences() {
  static constexpr auto kOwnerHasExited = [](Fixture& f) { OnAnotherThread(f, OweX); };
  return {
      {"owed: the free, while the owner lives", UseOnOwnStream,
       [](Fixture& f) {
         OnAnotherThread(f, FreeX);
         f.Expect(f.Barriers() == 0, "no barrier");
       }},
      {"owed: the free, after the owner has exited", [](Fixture& f) { OnAnotherThread(f, UseOnOwnStream); }, FreeX},
      {"owed: the free, over the cap", UseOnOwnStream, [](Fixture& f) { OnAnotherThread(f, FreeX); }, CapOfZero},
      {"owed: the free, by a thread that uses the block too", UseOnOwnStream,
       [](Fixture& f) {
         OnAnotherThread(f, [](Fixture& same) { same.Free(same.Use(same.x, cudaStreamPerThread)); });
         f.AllocateAsync(cudaStreamPerThread);
         f.Synchronize(cudaStreamPerThread);
         f.Allocate(f.b);
       }},
      {"owed: the owner reuses the block", OweX,
       [](Fixture& f) { f.Expect(f.AllocateAsync(cudaStreamPerThread) == f.x, "a hit"); }},
      {"owed: the owner's next free records the fence",
       [](Fixture& f) {
         f.y = f.Allocate(cudaStreamPerThread, kLarge);
         OweX(f);
       },
       [](Fixture& f) {
         f.Free(f.y);
         f.Synchronize(cudaStreamPerThread);
         GetXOnB(f);
         f.Expect(f.Barriers() == 0, "no barrier");
       }},
      {"owed: a second free follows the owner's record",
       [](Fixture& f) {
         f.y = f.Allocate(cudaStreamPerThread);
         OweX(f);
         f.Allocate(cudaStreamPerThread, kLarge);
         f.Synchronize(cudaStreamPerThread);
         f.x = f.Use(f.y, cudaStreamPerThread);
       },
       [](Fixture& f) { OnAnotherThread(f, FreeX); }},
      {"owed: a miss after the owner has exited", kOwnerHasExited, [](Fixture& f) { f.Allocate(f.b); }},
      {"owed: misses while the owner makes no call", OweX,
       [](Fixture& f) {
         f.Allocate(f.b);
         f.Allocate(f.b);
         f.Expect(f.Barriers() == 0, "no barrier");
       }},
      {"owed: a stream waits for the block once its fence is recorded", OweX,
       [](Fixture& f) {
         f.AllocateAsync(f.b);
         f.Allocate(cudaStreamPerThread, kLarge);
         f.Expect(f.AllocateAsync(f.b) == f.x, "the pending block");
         f.Expect(f.Barriers() == 0, "no barrier");
       },
       WaitInStream},
      {"owed: out of memory, after the owner has exited",
       [](Fixture& f) {
         kOwnerHasExited(f);
         f.LimitDriverMemory(kSmall);
       },
       GetXOnB},
      {"owed: a flush, while the owner lives", OweX, [](Fixture& f) { OnAnotherThread(f, Flush); }},
  };
}

}  // namespace

Cases FreeFaultCases() { return Joined({Frees(), IdleFrees(), Suiting(Suits::kUnattached, OwedFences())}); }

}  // namespace proof
