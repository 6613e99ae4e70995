#pragma once

#include <vector>

#include "tests/proof/fixture.hpp"

namespace proof {

/// What two or three threads do at once.
struct RaceCase {
  const char* name;
  void (*prepare)(Fixture&);
  std::vector<void (*)(Fixture&)> threads;
  void (*configure)(Options&) = nullptr;
  Suits suits = Suits::kAny;
};

/// A free on a busy stream against an allocation on another stream: the race in CUB.
RaceCase FreeAgainstAllocate();
/// The same against another device, where a pinned block needs a new event.
RaceCase FreeAgainstMigration();
RaceCase FreeAgainstFlush();
std::vector<RaceCase> GraphRaceCases();
std::vector<RaceCase> HeapRaceCases();
std::vector<RaceCase> SharingRaceCases();
std::vector<RaceCase> PauseRaceCases();
std::vector<RaceCase> NeighbourRaceCases();
std::vector<RaceCase> GraphSetRaceCases();
/// All those and the rest.
std::vector<RaceCase> RaceCases();

}  // namespace proof
