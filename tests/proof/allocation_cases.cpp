// Allocations, in each state that sends one down a path of its own.
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

using Cases = std::vector<FaultCase>;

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

}  // namespace

Cases AllocationFaultCases() { return Joined({Allocations(), WaitsInStream(), Shortages()}); }

}  // namespace proof
