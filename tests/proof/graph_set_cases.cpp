// The states and races of graphs that share their temporaries. A fixture's conclusion tries to obtain the lent block
// on each branch of an open capture, and then outside it.
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/race_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

constexpr std::uint64_t kSet = 7;

void CaptureInSet(Fixture& f) {
  f.BeginCapture(f.a);
  f.JoinSet(f.a, kSet);
}

void LenderHasX(Fixture& f) {
  CaptureInSet(f);
  PendingOnA(f);
  f.EndCapture();
}

// `b` is a branch that knows nothing of what follows on `a`.
void SecondCaptureBegins(Fixture& f) {
  LenderHasX(f);
  f.BeginCapture(f.a);
  f.Order(f.b, f.a);
}

void SecondGraphJoins(Fixture& f) {
  SecondCaptureBegins(f);
  f.JoinSet(f.a, kSet);
}

void BorrowX(Fixture& f) { f.Require((f.LeavePending(f.a) == f.x) != f.IsPinned(), "a loan of device memory only"); }

void BothGraphsHaveX(Fixture& f) {
  SecondGraphJoins(f);
  BorrowX(f);
  f.EndCapture();
}

void EndLender(Fixture& f) { f.DestroyGraph(0); }

// The first graph's block is live when its capture ends, as a result is.
void XOutlivesItsCapture(Fixture& f) {
  CaptureInSet(f);
  UseOnA(f);
  f.EndCapture();
}

void XIsFreedBetweenCaptures(Fixture& f) {
  XOutlivesItsCapture(f);
  FreeX(f);
  CaptureInSet(f);
}

void XIsBusyBetweenCaptures(Fixture& f) {
  XOutlivesItsCapture(f);
  f.Use(f.x, f.a);
  FreeX(f);
  CaptureInSet(f);
}

void XIsFreedIdleBetweenCaptures(Fixture& f) {
  XOutlivesItsCapture(f);
  FreeXIdle(f);
  MissOnFar(f);
  CaptureInSet(f);
}

void SecondCaptureUsesX(Fixture& f) {
  XOutlivesItsCapture(f);
  CaptureInSet(f);
  f.Order(f.b, f.a);
  f.Use(f.x, f.a);
}

void FreeXAndAllocateOnBothBranches(Fixture& f) {
  FreeX(f);
  ScratchOnB(f);
  ScratchOnA(f);
}

// No event can follow the work on `a` once its capture has begun.
void SetEndsWithUnfencedWorkOnX(Fixture& f) {
  XOutlivesItsCapture(f);
  f.Use(f.x, f.a);
  CaptureInSet(f);
  FreeX(f);
  f.EndCapture();
  f.DestroyGraph(0);
  f.DestroyGraph(1);
}

void JoinAndBorrowX(Fixture& f) {
  f.JoinSet(f.a, kSet);
  BorrowX(f);
}

void SecondGraphJoinsAnotherSet(Fixture& f) {
  SecondCaptureBegins(f);
  f.JoinSet(f.a, kSet + 1);
}

template <std::size_t kGraph>
void OneOfTwoGraphsEnds(Fixture& f) {
  BothGraphsHaveX(f);
  f.DestroyGraph(kGraph);
}

}  // namespace

std::vector<FaultCase> GraphSetFaultCases() {
  constexpr auto kEndsGraph = FaultCase::Kind::kEndsGraph;
  const std::vector<FaultCase> cases{
      {"set: join, and borrow a temporary", SecondCaptureBegins, JoinAndBorrowX},
      {"set: a graph of another set borrows nothing", SecondGraphJoinsAnotherSet, ScratchOnA},
      {"set: a result is freed between two captures", XIsFreedBetweenCaptures, ScratchOnA},
      {"set: a result is freed with work on it", XIsBusyBetweenCaptures, ScratchOnA},
      {"set: a result is freed with FreeIdle", XIsFreedIdleBetweenCaptures, ScratchOnA},
      {"set: a result is freed in the next capture", SecondCaptureUsesX, FreeXAndAllocateOnBothBranches},
      {"set: work between two captures outlasts both", SetEndsWithUnfencedWorkOnX, ScratchOnB, nullptr, kEndsGraph},
      {"set: the lender ends first", OneOfTwoGraphsEnds<0>, ScratchOnB, nullptr, kEndsGraph},
      {"set: the borrower ends first", OneOfTwoGraphsEnds<1>, ScratchOnB, nullptr, kEndsGraph},
  };
  return Suiting<FaultCase>(Suits::kUnattached, cases);
}

std::vector<RaceCase> GraphSetRaceCases() {
  return Suiting<RaceCase>(Suits::kUnattached,
                           {
                               {"set: two branches borrow", SecondGraphJoins, {ScratchOnA, ScratchOnB}},
                               {"set: a loan against the lender's end",
                                SecondGraphJoins,
                                {ScratchOnA,
                                 [](Fixture& f) {
                                   EndLender(f);
                                   f.GetStatistics();
                                 }}},
                           });
}

}  // namespace proof
