// Every public operation, in each state that sends it down a path of its own.
#include "tests/proof/fault_cases.hpp"

#include <thread>

#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

using Cases = std::vector<FaultCase>;
using Kind = FaultCase::Kind;

void UseOnFar(Fixture& f) { f.x = f.Use(f.Allocate(f.far), f.far); }
void GetXOnB(Fixture& f) { f.Expect(f.Allocate(f.b) == f.x, "the cached block"); }
void GetLargeOnB(Fixture& f) { f.Expect(f.Allocate(f.b, kLarge) != nullptr, "room to be made"); }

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
       [](Fixture& f) { std::thread([&f] { f.LeavePending(cudaStreamPerThread); }).join(); },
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
      {"allocate: the miss that releases deferred frees", DeferredFreesAreMany,
       [](Fixture& f) {
         const std::size_t requests = f.DriverRequests();
         MissOnFar(f);
         // The heap gets the block back, and then asks the driver for nothing but the byte of a drain.
         const bool is_back = f.GetVariant().IsHeap() ? f.DriverRequests() <= requests + 1 : !f.Exists(f.x);
         f.Expect(is_back, "the queued block to be released");
       },
       RoomForDeferredFrees},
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
      {"free: another thread's per-thread stream",
       [](Fixture& f) {
         std::thread([&f] { f.x = f.Use(f.Allocate(cudaStreamPerThread), cudaStreamPerThread); }).join();
       },
       FreeX},
      {"free: above the top bin", [](Fixture& f) { f.x = f.Use(f.Allocate(f.far, kUncached), f.far); }, FreeX},
      {"free: over the cap", kCapIsFull, FreeX, CapOfOneBlock},
      {"free: evicting", kCapIsFull, FreeX, EvictOverOneBlock},
      {"free: of a block that several streams use", UseOnThreeStreams, FreeX},
      {"free: of a block that several streams use, over the cap", UseOnThreeStreams, FreeX,
       [](Options& o) { o.max_cached_bytes = 0; }},
      {"RecordStream", UseOnA, [](Fixture& f) { ShareX(f, f.far); }},
      {"RecordStream: twice", UseOnThreeStreams, [](Fixture& f) { ShareX(f, f.b); }},
      {"FreeAsync: after the allocation's stream has gone",
       [](Fixture& f) {
         UseOnA(f);
         f.Order(f.b, f.a);
         f.DestroyStream(f.a);
       },
       [](Fixture& f) { f.FreeAsync(f.x, f.b); }},
      {"FreeAsync: of a block that its last owner still uses",
       [](Fixture& f) {
         PendingOnA(f);
         f.x = f.AllocateAsync(f.a);
       },
       [](Fixture& f) { f.FreeAsync(f.x, f.b); }},
      {"FreeAsync: on another device", [](Fixture& f) { f.x = f.Use(f.Allocate(f.a), f.far); },
       [](Fixture& f) { f.FreeAsync(f.x, f.far); }},
      {"FreeAsync: on the legacy stream", [](Fixture& f) { f.x = f.Use(f.Allocate(f.far), cudaStreamLegacy); },
       [](Fixture& f) { f.FreeAsync(f.x, cudaStreamLegacy); }},
  };
}

Cases Captures() {
  static constexpr auto kCaptureAfterAllocating = [](Fixture& f) {
    f.Detach(f.a);
    f.x = f.Allocate(f.a);
    f.BeginCapture(f.a);
    f.Use(f.x, f.a);
  };
  static constexpr auto kAllocateInCapture = [](Fixture& f) {
    f.LeaveIdle(f.b);
    f.BeginCapture(f.a);
    UseOnA(f);
  };
  return {
      {"capture: allocate", [](Fixture& f) { f.BeginCapture(f.a); }, UseOnA},
      {"capture: free of a block allocated in it", kAllocateInCapture, FreeX},
      {"capture: free of an older block", kCaptureAfterAllocating, FreeX},
      {"capture: FreeAsync of an older block", kCaptureAfterAllocating, [](Fixture& f) { f.FreeAsync(f.x, f.a); }},
      {"capture: FreeAsync of a block from before a detach",
       [](Fixture& f) {
         f.Attach(f.a);
         f.x = f.Allocate(f.a);
         f.BeginCapture(f.a);
         f.Use(f.x, f.a);
       },
       [](Fixture& f) { f.FreeAsync(f.x, f.a); }},
      {"capture: RecordStream",
       [](Fixture& f) {
         UseOnA(f);
         f.BeginCapture(f.b);
       },
       [](Fixture& f) { ShareX(f, f.b); }},
      {"capture: another stream allocates, frees and flushes",
       [](Fixture& f) {
         f.LeaveIdle(f.far);
         f.BeginCapture(f.a);
       },
       [](Fixture& f) {
         f.LeavePending(f.b);
         Flush(f);
       }},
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
  for (const Cases& group : {Allocations(), WaitsInStream(), Shortages(), Frees(), Captures(), Attachments(),
                             Housekeeping(), HeapFaultCases()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

}  // namespace proof
