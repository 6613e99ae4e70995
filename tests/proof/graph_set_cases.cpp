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

// The first graph's block is live when its capture ends, so it may hold what every launch reads.
void XOutlivesItsCapture(Fixture& f) {
  CaptureInSet(f);
  UseOnA(f);
  f.EndCapture();
}

}  // namespace

std::vector<FaultCase> GraphSetFaultCases() {
  constexpr auto kEndsGraph = FaultCase::Kind::kEndsGraph;
  return Suiting<FaultCase>(Suits::kUnattached, {
                                                    {"set: join, and borrow a temporary", SecondCaptureBegins,
                                                     [](Fixture& f) {
                                                       f.JoinSet(f.a, kSet);
                                                       BorrowX(f);
                                                     }},
                                                    {"set: a graph of another set borrows nothing",
                                                     [](Fixture& f) {
                                                       SecondCaptureBegins(f);
                                                       f.JoinSet(f.a, kSet + 1);
                                                     },
                                                     ScratchOnA},
                                                    {"set: a block that is freed after its capture is not lent",
                                                     [](Fixture& f) {
                                                       XOutlivesItsCapture(f);
                                                       FreeX(f);
                                                       CaptureInSet(f);
                                                     },
                                                     ScratchOnA},
                                                    {"set: nor is it after FreeIdle",
                                                     [](Fixture& f) {
                                                       XOutlivesItsCapture(f);
                                                       FreeXIdle(f);
                                                       CaptureInSet(f);
                                                     },
                                                     [](Fixture& f) {
                                                       MissOnFar(f);
                                                       ScratchOnA(f);
                                                     }},
                                                    {"set: the lender ends first",
                                                     [](Fixture& f) {
                                                       BothGraphsHaveX(f);
                                                       EndLender(f);
                                                     },
                                                     ScratchOnB, nullptr, kEndsGraph},
                                                    {"set: the borrower ends first",
                                                     [](Fixture& f) {
                                                       BothGraphsHaveX(f);
                                                       f.DestroyGraph(1);
                                                     },
                                                     ScratchOnB, nullptr, kEndsGraph},
                                                });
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
