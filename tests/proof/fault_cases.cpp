// Every public operation, in each state that sends it down a path of its own.
#include "tests/proof/fault_cases.hpp"

#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

using Cases = std::vector<FaultCase>;
using Kind = FaultCase::Kind;

void UseOnFar(Fixture& f) { f.x = f.Use(f.Allocate(f.far), f.far); }

// An idle block, a pending one on each device, and one that several streams use.
void FillCache(Fixture& f) {
  void* const idle = f.Allocate(f.b, kLarge);
  void* const pending = f.Use(f.Allocate(f.far), f.far);
  UseOnThreeStreams(f);
  f.Free(idle);
  f.Free(pending);
  FreeX(f);
  f.LeavePending(f.a);
}

// Pinned memory that the first device allocated, now in use on the other one only.
void UseAwayFromHome(Fixture& f) {
  IdleOnA(f);
  UseOnFar(f);
}

Cases Allocations() {
  return {
      {"allocate: first use", Nothing, [](Fixture& f) { f.Allocate(f.a); }},
      {"allocate: first use, with a cap that is a share of memory", Nothing,
       [](Fixture& f) { f.AllocateOn(f.far_device, f.far); }, [](Options& o) { o.max_cached_fraction = 0.5; }},
      {"allocate: own idle block", IdleOnA, [](Fixture& f) { f.Expect(f.Allocate(f.a) == f.x, "a hit"); }},
      {"allocate: own pending block", PendingOnA,
       [](Fixture& f) { f.Expect((f.Allocate(f.a) == f.x) != f.IsPinned(), "a hit for device memory only"); }},
      {"allocate: own pending block, in stream order", PendingOnA,
       [](Fixture& f) { f.Expect(f.AllocateAsync(f.a) == f.x, "a hit"); }},
      {"allocate: another stream's idle block", IdleOnA, GetXOnB},
      {"allocate: another stream's pending block", PendingOnA, [](Fixture& f) { f.Allocate(f.b); }},
      {"allocate: an idle block with a pending one behind it",
       [](Fixture& f) {
         f.x = f.Allocate(f.a);
         f.y = f.Allocate(f.a);
         FreeX(f);
         f.GetStatistics();  // Makes an attached stream record its event.
         f.Free(f.Use(f.y, f.a));
       },
       GetXOnB},
      {"allocate: a block that several streams have used",
       [](Fixture& f) {
         UseOnThreeStreams(f);
         FreeX(f);
         for (const cudaStream_t stream : {f.a, f.b, f.far}) f.Synchronize(stream);
       },
       GetXOnB},
      {"allocate: on another device", IdleOnA,
       [](Fixture& f) {
         const bool moves = f.IsPinned() && f.GetVariant().source != Source::kPages;  // Pages keep to their NUMA node.
         f.Expect((f.AllocateOn(f.far_device, f.far) == f.x) == moves, "pinned memory to move");
       }},
      {"allocate: for a stream of another device", IdleOnA, [](Fixture& f) { f.Use(f.AllocateOn(0, f.far), f.far); }},
      {"allocate: legacy stream", PendingOnA, [](Fixture& f) { f.Allocate(cudaStreamLegacy); }},
      {"allocate: legacy stream of another device", Nothing,
       [](Fixture& f) { f.AllocateOn(f.far_device, cudaStreamLegacy); }},
      {"allocate: per-thread stream, while another thread's is busy",
       [](Fixture& f) { OnAnotherThread(f, [](Fixture& same) { same.LeavePending(cudaStreamPerThread); }); },
       [](Fixture& f) { f.Allocate(cudaStreamPerThread); }},
      {"allocate: with the handle of a destroyed, busy stream",
       [](Fixture& f) {
         PendingOnA(f);
         f.DestroyStream(f.a);
         f.a = f.NewStream(0);
       },
       [](Fixture& f) { f.AllocateAsync(f.a); }},
      {"allocate: waiting for a pending block", PendingOnA, GetXOnB, [](Options& o) { o.wait_for_pending = true; }},
      {"allocate: the miss that sweeps quiet caches", SweepIsDue, MissOnFar},
      {"allocate: a miss while deferred frees are many", DeferredFreesAreMany, MissOnFar, RoomForDeferredFrees},
      {"allocate: checking a poisoned block", IdleOnA, GetXOnB, Poison},
  };
}

Cases WaitsInStream() {
  static constexpr auto kWaitForX = [](Fixture& f) { f.Expect(f.AllocateAsync(f.b) == f.x, "the pending block"); };
  static constexpr auto kXGoesToB = [](Fixture& f) {
    PendingOnA(f);
    f.x = f.AllocateAsync(f.b);
  };
  return {
      {"wait in stream: another stream's pending block", PendingOnA, kWaitForX, WaitInStream},
      {"wait in stream: not for the CPU", PendingOnA,
       [](Fixture& f) { f.Expect((f.Allocate(f.b) == f.x) != f.IsPinned(), "a hit for device memory only"); },
       WaitInStream},
      {"wait in stream: a block that another device uses too",
       [](Fixture& f) {
         UseOnThreeStreams(f);
         FreeX(f);
       },
       [](Fixture& f) { f.AllocateAsync(f.b); }, WaitInStream},
      {"wait in stream: a block that several streams use",
       [](Fixture& f) {
         f.far = f.NewStream(0);
         UseOnThreeStreams(f);
         FreeX(f);
       },
       kWaitForX, WaitInStream},
      {"wait in stream: on the legacy stream", PendingOnA, [](Fixture& f) { f.AllocateAsync(cudaStreamLegacy); },
       WaitInStream},
      {"wait in stream: on another device", PendingOnA, [](Fixture& f) { f.AllocateAsync(f.far); }, WaitInStream},
      {"wait in stream: a third stream follows the first",
       [](Fixture& f) {
         kXGoesToB(f);
         FreeX(f);
         f.far = f.NewStream(0);
       },
       [](Fixture& f) { f.Expect(f.AllocateAsync(f.far) == f.x, "the pending block"); }, WaitInStream},
      {"wait in stream: FreeAsync on a stream that has not waited", kXGoesToB,
       [](Fixture& f) { f.FreeAsync(f.x, cudaStreamLegacy); }, WaitInStream},
      {"wait in stream: in a capture",
       [](Fixture& f) {
         PendingOnA(f);
         f.BeginCapture(f.b);
       },
       [](Fixture& f) { f.Use(f.AllocateAsync(f.b), f.b); }, WaitInStream},
  };
}

Cases Shortages() {
  static constexpr auto kNoMemoryLeft = [](Fixture& f) {
    f.y = f.Allocate(f.b);
    PendingOnA(f);
    f.Free(f.y);
    f.LimitDriverMemory(2 * kSmall);
  };
  return {
      {"out of memory: a pending block fits",
       [](Fixture& f) {
         PendingOnA(f);
         f.LimitDriverMemory(kSmall);
       },
       GetXOnB},
      {"out of memory: a flush makes room", kNoMemoryLeft, GetLargeOnB},
      {"out of memory: nothing helps", kNoMemoryLeft,
       [](Fixture& f) { f.Expect(f.Allocate(f.b, kUncached) == nullptr, "a refusal"); }},
      {"out of memory: the hard limit",
       [](Fixture& f) {
         f.y = f.Allocate(f.a, kUncached);
         PendingOnA(f);
       },
       GetLargeOnB, [](Options& o) { o.max_total_bytes = kUncached + kLarge; }},
  };
}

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
       }},
      {"owed: a stream waits for the block", OweX,
       [](Fixture& f) { f.Expect(f.AllocateAsync(f.b) == f.x, "the pending block"); }, WaitInStream},
      {"owed: out of memory, after the owner has exited",
       [](Fixture& f) {
         kOwnerHasExited(f);
         f.LimitDriverMemory(kSmall);
       },
       GetXOnB},
      {"owed: a flush, while the owner lives", OweX, [](Fixture& f) { OnAnotherThread(f, Flush); }},
  };
}

Cases Attachments() {
  static constexpr auto kLiveAcrossDetach = [](Fixture& f) {
    f.Attach(f.far);
    UseAwayFromHome(f);
    f.DestroyStream(f.far);
  };
  return {
      {"attach", [](Fixture& f) { f.far = f.NewStream(f.far_device); },
       [](Fixture& f) {
         f.Attach(f.far);
         f.LeavePending(f.far);
       }},
      {"detach: with pending blocks",
       [](Fixture& f) {
         f.Attach(f.far);
         UseAwayFromHome(f);
         FreeX(f);
       },
       [](Fixture& f) { f.DestroyStream(f.far); }},
      {"detach: idle blocks go to other streams",
       [](Fixture& f) {
         f.Attach(f.a);
         IdleOnA(f);
       },
       [](Fixture& f) {
         f.DestroyStream(f.a);
         GetXOnB(f);
       }},
      {"detach: the stream goes on using a block",
       [](Fixture& f) {
         IdleOnA(f);
         f.x = f.Allocate(f.far);
         f.Detach(f.far);
         f.Use(f.x, f.far);
       },
       [](Fixture& f) {
         FreeX(f);
         Flush(f);
       }},
      {"detach: a block outlives its stream", kLiveAcrossDetach,
       [](Fixture& f) {
         FreeX(f);
         f.Allocate(f.b);
         Flush(f);
       }},
  };
}

Cases Housekeeping() {
  static constexpr auto kResetHome = [](Fixture& f) {
    f.y = f.Allocate(f.a, kLarge);
    f.LeaveIdle(f.a);
    f.LeaveIdle(f.far);
    f.LeavePending(cudaStreamLegacy, kLarge);
    f.ResetDevice(0);
  };
  return {
      {"Trim", FillCache, [](Fixture& f) { f.Trim(kSmall); }},
      {"FreeAllCached", FillCache, Flush},
      {"SetMaxCachedBytes", FillCache, [](Fixture& f) { f.SetCap(kSmall); }},
      {"GetStatistics", FillCache, [](Fixture& f) { f.GetStatistics(); }},
      {"destructor", FillCache, [](Fixture& f) { f.DestroyAllocator(); }, nullptr, Kind::kDestroysAllocator},
      {"reset: allocate on that device", kResetHome, [](Fixture& f) { f.Allocate(cudaStreamLegacy, kLarge); }, nullptr,
       Kind::kResetsDevice},
      {"reset: allocate on another device", kResetHome, [](Fixture& f) { f.Allocate(f.far); }, nullptr,
       Kind::kResetsDevice},
      {"reset: a live block's address goes to another device",
       [](Fixture& f) {
         f.x = f.Allocate(f.far);
         f.ResetDevice(f.far_device);
       },
       [](Fixture& f) {
         // A page keeps its address until the allocator has noticed the reset.
         f.Expect(f.Allocate(f.a) == f.x || f.GetVariant().source == Source::kPages, "the address to be used again");
       },
       nullptr, Kind::kResetsDevice},
      {"reset: FreeAllCached", kResetHome, Flush, nullptr, Kind::kResetsDevice},
  };
}

}  // namespace

Cases FaultCases() {
  Cases all;
  for (const Cases& group :
       {Allocations(), WaitsInStream(), Shortages(), Frees(), IdleFrees(), Suiting(Suits::kUnattached, OwedFences()),
        Attachments(), Housekeeping(), GraphFaultCases(), HeapFaultCases()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

}  // namespace proof
