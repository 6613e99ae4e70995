// Faults and races while a miss pauses before the heap grows.
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/race_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

void PauseOn(Fixture& f, cudaStream_t stream) {
  const std::size_t sleeps = f.Sleeps();
  f.Allocate(stream);
  f.Expect(f.Sleeps() > sleeps, "a pause");
}

void PauseOnB(Fixture& f) { PauseOn(f, f.b); }

}  // namespace

std::vector<FaultCase> PauseFaultCases() {
  return Suiting<FaultCase>(Suits::kHeapOfPageUnits,
                            {
                                {"pause: in vain", PendingOnA, PauseOnB, PauseBeforeGrowth},
                                {"pause: for a block that several streams use",
                                 [](Fixture& f) {
                                   UseOnThreeStreams(f);
                                   FreeX(f);
                                 },
                                 [](Fixture& f) { PauseOn(f, cudaStreamLegacy); }, PauseBeforeGrowth},
                                {"pause: and then out of memory",
                                 [](Fixture& f) {
                                   PendingOnA(f);
                                   f.LimitDriverMemory(kSmall);
                                 },
                                 PauseOnB, PauseBeforeGrowth},
                            });
}

std::vector<RaceCase> PauseRaceCases() {
  return Suiting<RaceCase>(
      Suits::kHeapOfPageUnits,
      {
          {"a pause against the stream's progress",
           PendingOnA,
           {AllocateOnB, [](Fixture& f) { f.Synchronize(f.a); }},
           PauseBeforeGrowth},
          {"a pause against the block's reuse",
           PendingOnA,
           {AllocateOnB, [](Fixture& f) { f.Use(f.AllocateAsync(f.a), f.a); }},
           PauseBeforeGrowth},
          {"a pause against flush", PendingOnA, {AllocateOnB, Flush}, PauseBeforeGrowth},
          {"a pause against the stream's end", PendingOnA, {PauseOnB, DestroyA}, PauseBeforeGrowth},
      });
}

}  // namespace proof
