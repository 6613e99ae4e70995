// The states and races of graphs: their captures, reuse within one, and their blocks' return to the cache.
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/race_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

using Cases = std::vector<FaultCase>;

// --- States.

void ScratchFreedOnA(Fixture& f) {
  f.BeginCapture(f.a);
  PendingOnA(f);
}

// `b` is a branch that knows nothing of what follows on `a`.
void ForkB(Fixture& f) {
  f.BeginCapture(f.a);
  f.Order(f.b, f.a);
}

void ScratchFreedBesideB(Fixture& f) {
  ForkB(f);
  PendingOnA(f);
}

void ScratchOnBothBranches(Fixture& f) {
  ForkB(f);
  UseOnA(f);
  ShareX(f, f.b);
}

void GraphHasX(Fixture& f) {
  ScratchFreedOnA(f);
  f.EndCapture();
}

void OnlyALaunchHasX(Fixture& f) {
  GraphHasX(f);
  f.Launch(0, f.a);
  f.DestroyGraph();
}

void GraphHasEnded(Fixture& f) {
  GraphHasX(f);
  f.DestroyGraph();
}

// --- Steps.

void ReuseX(Fixture& f, cudaStream_t stream) {
  f.Expect((f.Use(f.Allocate(stream), stream) == f.x) != f.IsPinned(), "reuse of device memory only");
}

void ReuseXOnA(Fixture& f) { ReuseX(f, f.a); }
void EndGraph(Fixture& f) { f.DestroyGraph(); }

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

Cases Reuses() {
  return {
      {"reuse: on the same stream", ScratchFreedOnA, ReuseXOnA},
      {"reuse: not on a branch that has not joined", ScratchFreedBesideB, ScratchOnB},
      {"reuse: on a branch that has joined",
       [](Fixture& f) {
         ScratchFreedBesideB(f);
         f.Use(f.Allocate(f.b, kLarge), f.b);
         f.Order(f.b, f.a);
       },
       [](Fixture& f) { ReuseX(f, f.b); }},
      {"reuse: not of a block that another branch has recorded", ScratchOnBothBranches, FreeX},
      {"reuse: of that block, after the join", ScratchOnBothBranches,
       [](Fixture& f) {
         FreeX(f);
         f.Order(f.a, f.b);
         ReuseXOnA(f);
       }},
      {"reuse: not of a block that a stream outside has recorded",
       [](Fixture& f) {
         f.BeginCapture(f.a);
         UseOnA(f);
         ShareX(f, f.b);
       },
       FreeX},
      {"reuse: FreeAsync on a branch, of a block that its last owner uses on another",
       [](Fixture& f) {
         ScratchFreedBesideB(f);
         f.x = f.Allocate(f.a);
       },
       [](Fixture& f) { f.FreeAsync(f.x, f.b); }},
      {"reuse: FreeIdle of a block that the graph has",
       [](Fixture& f) {
         ForkB(f);
         UseOnA(f);
       },
       FreeXIdle},
      {"reuse: not of an earlier graph's block",
       [](Fixture& f) {
         f.BeginCapture(f.a);
         UseOnA(f);
         f.EndCapture();
         f.BeginCapture(f.a);
         f.Use(f.x, f.a);
       },
       FreeX},
  };
}

Cases Endings() {
  Cases cases = {
      {"graph's end: a miss finds its block", GraphHasEnded, GetXOnB},
      {"graph's end: over the cap", GraphHasEnded, GetXOnB, CapOfZero},
      {"graph's end: a launch is still running", OnlyALaunchHasX, ScratchOnB},
      {"graph's end: out of memory until the launch is over",
       [](Fixture& f) {
         OnlyALaunchHasX(f);
         f.LimitDriverMemory(kSmall);
       },
       GetXOnB},
      {"graph's end: out of memory while it lives",
       [](Fixture& f) {
         GraphHasX(f);
         f.LimitDriverMemory(kSmall);
       },
       [](Fixture& f) { f.Expect(f.Allocate(f.b) == nullptr, "a refusal"); }},
      {"graph's end: before the block's free",
       [](Fixture& f) {
         f.BeginCapture(f.a);
         UseOnA(f);
         f.EndCapture();
         f.DestroyGraph();
         f.Use(f.x, f.a);
       },
       FreeX},
      {"graph's end: its block's stream has work from before the capture",
       [](Fixture& f) {
         UseOnA(f);
         f.BeginCapture(f.a);
         f.Use(f.x, f.a);
       },
       [](Fixture& f) {
         FreeX(f);
         f.EndCapture();
         f.DestroyGraph();
       }},
      {"graph's end: another graph has the block too",
       [](Fixture& f) {
         f.BeginCapture(f.a);
         UseOnA(f);
         f.EndCapture();
         f.BeginCapture(f.a);
         f.Free(f.Use(f.x, f.a));
         f.EndCapture();
         f.DestroyGraph(1);
       },
       ScratchOnB},
  };
  for (FaultCase& one : cases) one.kind = FaultCase::Kind::kEndsGraph;
  return cases;
}

}  // namespace

Cases GraphFaultCases() { return Joined({Captures(), Suiting(Suits::kUnattached, Joined({Reuses(), Endings()}))}); }

std::vector<RaceCase> GraphRaceCases() {
  return Suiting<RaceCase>(Suits::kUnattached,
                           {
                               {"graph: two branches allocate and free", ForkB, {ScratchOnA, ScratchOnB}},
                               {"graph: two branches for one freed block",
                                [](Fixture& f) {
                                  ScratchFreedOnA(f);
                                  f.Order(f.b, f.a);
                                },
                                {[](Fixture& f) { f.Allocate(f.a); }, [](Fixture& f) { f.Allocate(f.b); }}},
                               {"graph: its end against a miss", GraphHasX, {EndGraph, ScratchOnB}},
                               {"graph: its end against the block's free",
                                [](Fixture& f) {
                                  f.BeginCapture(f.a);
                                  UseOnA(f);
                                  f.EndCapture();
                                },
                                {[](Fixture& f) {
                                   EndGraph(f);
                                   Flush(f);
                                 },
                                 FreeX}},
                               {"graph: running out of memory against the return of its blocks",
                                [](Fixture& f) {
                                  OnlyALaunchHasX(f);
                                  f.LimitDriverMemory(kSmall);
                                },
                                {[](Fixture& f) { f.Expect(f.Allocate(f.b) != nullptr, "the graph's memory"); },
                                 [](Fixture& f) {
                                   f.Synchronize(f.a);
                                   Flush(f);
                                 }}},
                           });
}

}  // namespace proof
