// Every public operation, in each state that sends it down a path of its own.
#include "tests/proof/fault_cases.hpp"

#include <thread>

#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

using Cases = std::vector<FaultCase>;
using Kind = FaultCase::Kind;

void UseOnFar(Scene& s) { s.x = s.Use(s.Allocate(s.far), s.far); }
void GetXOnB(Scene& s) { s.Expect(s.Allocate(s.b) == s.x, "the cached block"); }
void GetLargeOnB(Scene& s) { s.Expect(s.Allocate(s.b, kLarge) != nullptr, "room to be made"); }

// An idle block, a pending one on each device, and one that several streams use.
void FillCache(Scene& s) {
  void* const idle = s.Allocate(s.b, kLarge);
  void* const pending = s.Use(s.Allocate(s.far), s.far);
  UseOnThreeStreams(s);
  s.Free(idle);
  s.Free(pending);
  FreeX(s);
  s.LeavePending(s.a);
}

// Pinned memory that the first device allocated, now in use on the other one only.
void UseAwayFromHome(Scene& s) {
  IdleOnA(s);
  UseOnFar(s);
}

Cases Allocations() {
  return {
      {"allocate: first use", Nothing, [](Scene& s) { s.Allocate(s.a); }},
      {"allocate: first use, with a cap that is a share of memory", Nothing,
       [](Scene& s) { s.AllocateOn(s.far_device, s.far); }, [](Options& o) { o.max_cached_fraction = 0.5; }},
      {"allocate: own idle block", IdleOnA, [](Scene& s) { s.Expect(s.Allocate(s.a) == s.x, "a hit"); }},
      {"allocate: own pending block", PendingOnA,
       [](Scene& s) { s.Expect((s.Allocate(s.a) == s.x) != s.IsPinned(), "a hit for device memory only"); }},
      {"allocate: own pending block, in stream order", PendingOnA,
       [](Scene& s) { s.Expect(s.AllocateAsync(s.a) == s.x, "a hit"); }},
      {"allocate: another stream's idle block", IdleOnA, GetXOnB},
      {"allocate: another stream's pending block", PendingOnA, [](Scene& s) { s.Allocate(s.b); }},
      {"allocate: an idle block with a pending one behind it",
       [](Scene& s) {
         s.x = s.Allocate(s.a);
         s.y = s.Allocate(s.a);
         FreeX(s);
         s.GetStatistics();  // Makes an attached stream record its event.
         s.Free(s.Use(s.y, s.a));
       },
       GetXOnB},
      {"allocate: a block that several streams have used",
       [](Scene& s) {
         UseOnThreeStreams(s);
         FreeX(s);
         for (const cudaStream_t stream : {s.a, s.b, s.far}) s.Synchronize(stream);
       },
       GetXOnB},
      {"allocate: on another device", IdleOnA,
       [](Scene& s) { s.Expect((s.AllocateOn(s.far_device, s.far) == s.x) == s.IsPinned(), "pinned memory to move"); }},
      {"allocate: for a stream of another device", IdleOnA, [](Scene& s) { s.Use(s.AllocateOn(0, s.far), s.far); }},
      {"allocate: legacy stream", PendingOnA, [](Scene& s) { s.Allocate(cudaStreamLegacy); }},
      {"allocate: legacy stream of another device", Nothing,
       [](Scene& s) { s.AllocateOn(s.far_device, cudaStreamLegacy); }},
      {"allocate: per-thread stream, while another thread's is busy",
       [](Scene& s) { std::thread([&s] { s.LeavePending(cudaStreamPerThread); }).join(); },
       [](Scene& s) { s.Allocate(cudaStreamPerThread); }},
      {"allocate: with the handle of a destroyed, busy stream",
       [](Scene& s) {
         PendingOnA(s);
         s.DestroyStream(s.a);
         s.a = s.NewStream(0);
       },
       [](Scene& s) { s.AllocateAsync(s.a); }},
      {"allocate: waiting for a pending block", PendingOnA, GetXOnB, [](Options& o) { o.wait_for_pending = true; }},
      {"allocate: the miss that sweeps quiet lists", SweepIsDue, MissOnFar},
      {"allocate: the miss that shortens the release queue", ReleaseQueueIsLong,
       [](Scene& s) {
         MissOnFar(s);
         s.Expect(!s.Exists(s.x), "the queued block to be released");
       },
       RoomForLongQueue},
      {"allocate: checking a poisoned block", IdleOnA, GetXOnB, Poison},
  };
}

Cases Shortages() {
  static constexpr auto kNoMemoryLeft = [](Scene& s) {
    s.y = s.Allocate(s.b);
    PendingOnA(s);
    s.Free(s.y);
    s.LimitDriverMemory(2 * kSmall);
  };
  return {
      {"out of memory: a pending block fits",
       [](Scene& s) {
         PendingOnA(s);
         s.LimitDriverMemory(kSmall);
       },
       GetXOnB},
      {"out of memory: a flush makes room", kNoMemoryLeft, GetLargeOnB},
      {"out of memory: nothing helps", kNoMemoryLeft,
       [](Scene& s) { s.Expect(s.Allocate(s.b, kUncached) == nullptr, "a refusal"); }},
      {"out of memory: the hard limit",
       [](Scene& s) {
         s.y = s.Allocate(s.a, kUncached);
         PendingOnA(s);
       },
       GetLargeOnB, [](Options& o) { o.max_total_bytes = kUncached + kLarge; }},
  };
}

Cases Frees() {
  static constexpr auto kCapIsFull = [](Scene& s) {
    UseAwayFromHome(s);
    s.y = s.Use(s.Allocate(s.far), s.far);
    s.Free(s.y);
  };
  return {
      {"free: first use", UseOnA, FreeX},
      {"free: of a block that was reused while pending",
       [](Scene& s) {
         PendingOnA(s);
         s.x = s.Use(s.AllocateAsync(s.a), s.a);
       },
       FreeX},
      {"free: poisoning a busy block", UseOnFar, FreeX, Poison},
      {"free: on another device", UseAwayFromHome, FreeX},
      {"free: for a stream of another device", [](Scene& s) { s.x = s.Use(s.AllocateOn(0, s.far), s.far); }, FreeX},
      {"free: legacy stream", [](Scene& s) { s.x = s.Use(s.Allocate(cudaStreamLegacy), cudaStreamLegacy); }, FreeX},
      {"free: another thread's per-thread stream",
       [](Scene& s) {
         std::thread([&s] { s.x = s.Use(s.Allocate(cudaStreamPerThread), cudaStreamPerThread); }).join();
       },
       FreeX},
      {"free: above the top bin", [](Scene& s) { s.x = s.Use(s.Allocate(s.far, kUncached), s.far); }, FreeX},
      {"free: over the cap", kCapIsFull, FreeX, CapOfOneBlock},
      {"free: evicting", kCapIsFull, FreeX, EvictOverOneBlock},
      {"free: of a block that several streams use", UseOnThreeStreams, FreeX},
      {"free: of a block that several streams use, over the cap", UseOnThreeStreams, FreeX,
       [](Options& o) { o.max_cached_bytes = 0; }},
      {"RecordStream", UseOnA, [](Scene& s) { ShareX(s, s.far); }},
      {"RecordStream: twice", UseOnThreeStreams, [](Scene& s) { ShareX(s, s.b); }},
      {"FreeAsync: after the allocation's stream has gone",
       [](Scene& s) {
         UseOnA(s);
         s.Order(s.b, s.a);
         s.DestroyStream(s.a);
       },
       [](Scene& s) { s.FreeAsync(s.x, s.b); }},
      {"FreeAsync: of a block that its last owner still uses",
       [](Scene& s) {
         PendingOnA(s);
         s.x = s.AllocateAsync(s.a);
       },
       [](Scene& s) { s.FreeAsync(s.x, s.b); }},
      {"FreeAsync: on another device", [](Scene& s) { s.x = s.Use(s.Allocate(s.a), s.far); },
       [](Scene& s) { s.FreeAsync(s.x, s.far); }},
      {"FreeAsync: on the legacy stream", [](Scene& s) { s.x = s.Use(s.Allocate(s.far), cudaStreamLegacy); },
       [](Scene& s) { s.FreeAsync(s.x, cudaStreamLegacy); }},
  };
}

Cases Captures() {
  static constexpr auto kCaptureAfterAllocating = [](Scene& s) {
    s.Detach(s.a);
    s.x = s.Allocate(s.a);
    s.BeginCapture(s.a);
    s.Use(s.x, s.a);
  };
  static constexpr auto kAllocateInCapture = [](Scene& s) {
    s.LeaveIdle(s.b);
    s.BeginCapture(s.a);
    UseOnA(s);
  };
  return {
      {"capture: allocate", [](Scene& s) { s.BeginCapture(s.a); }, UseOnA},
      {"capture: free of a block allocated in it", kAllocateInCapture, FreeX},
      {"capture: free of an older block", kCaptureAfterAllocating, FreeX},
      {"capture: FreeAsync of an older block", kCaptureAfterAllocating, [](Scene& s) { s.FreeAsync(s.x, s.a); }},
      {"capture: FreeAsync of a block from before a detach",
       [](Scene& s) {
         s.Attach(s.a);
         s.x = s.Allocate(s.a);
         s.BeginCapture(s.a);
         s.Use(s.x, s.a);
       },
       [](Scene& s) { s.FreeAsync(s.x, s.a); }},
      {"capture: RecordStream",
       [](Scene& s) {
         UseOnA(s);
         s.BeginCapture(s.b);
       },
       [](Scene& s) { ShareX(s, s.b); }},
      {"capture: another stream allocates, frees and flushes",
       [](Scene& s) {
         s.LeaveIdle(s.far);
         s.BeginCapture(s.a);
       },
       [](Scene& s) {
         s.LeavePending(s.b);
         Flush(s);
       }},
  };
}

Cases Attachments() {
  static constexpr auto kLiveAcrossDetach = [](Scene& s) {
    s.Attach(s.far);
    UseAwayFromHome(s);
    s.DestroyStream(s.far);
  };
  return {
      {"attach", [](Scene& s) { s.far = s.NewStream(s.far_device); },
       [](Scene& s) {
         s.Attach(s.far);
         s.LeavePending(s.far);
       }},
      {"detach: with pending blocks",
       [](Scene& s) {
         s.Attach(s.far);
         UseAwayFromHome(s);
         FreeX(s);
       },
       [](Scene& s) { s.DestroyStream(s.far); }},
      {"detach: idle blocks go to other streams",
       [](Scene& s) {
         s.Attach(s.a);
         IdleOnA(s);
       },
       [](Scene& s) {
         s.DestroyStream(s.a);
         GetXOnB(s);
       }},
      {"detach: the stream goes on using a block",
       [](Scene& s) {
         IdleOnA(s);
         s.x = s.Allocate(s.far);
         s.Detach(s.far);
         s.Use(s.x, s.far);
       },
       [](Scene& s) {
         FreeX(s);
         Flush(s);
       }},
      {"detach: a block outlives its stream", kLiveAcrossDetach,
       [](Scene& s) {
         FreeX(s);
         s.Allocate(s.b);
         Flush(s);
       }},
  };
}

Cases Housekeeping() {
  static constexpr auto kResetHome = [](Scene& s) {
    s.y = s.Allocate(s.a, kLarge);
    s.LeaveIdle(s.a);
    s.LeaveIdle(s.far);
    s.LeavePending(cudaStreamLegacy, kLarge);
    s.ResetDevice(0);
  };
  return {
      {"Trim", FillCache, [](Scene& s) { s.Trim(kSmall); }},
      {"FreeAllCached", FillCache, Flush},
      {"SetMaxCachedBytes", FillCache, [](Scene& s) { s.SetCap(kSmall); }},
      {"GetStatistics", FillCache, [](Scene& s) { s.GetStatistics(); }},
      {"destructor", FillCache, [](Scene& s) { s.DestroyAllocator(); }, nullptr, Kind::kDestroysAllocator},
      {"reset: allocate on that device", kResetHome, [](Scene& s) { s.Allocate(cudaStreamLegacy, kLarge); }, nullptr,
       Kind::kResetsDevice},
      {"reset: allocate on another device", kResetHome, [](Scene& s) { s.Allocate(s.far); }, nullptr,
       Kind::kResetsDevice},
      {"reset: a live block's address goes to another device",
       [](Scene& s) {
         s.x = s.Allocate(s.far);
         s.ResetDevice(s.far_device);
       },
       [](Scene& s) { s.Expect(s.Allocate(s.a) == s.x, "the address to be used again"); }, nullptr,
       Kind::kResetsDevice},
      {"reset: FreeAllCached", kResetHome, Flush, nullptr, Kind::kResetsDevice},
  };
}

}  // namespace

Cases FaultCases() {
  Cases all;
  for (const Cases& group : {Allocations(), Shortages(), Frees(), Captures(), Attachments(), Housekeeping()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

}  // namespace proof
