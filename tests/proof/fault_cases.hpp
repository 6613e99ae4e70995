#pragma once

#include <vector>

#include "tests/proof/fixture.hpp"

namespace proof {

/// An operation in one state.
struct FaultCase {
  enum class Kind { kOrdinary, kResetsDevice, kEndsGraph, kDestroysAllocator };

  const char* name;
  void (*prepare)(Fixture&);
  void (*operate)(Fixture&);  // Only this meets faults.
  void (*configure)(Options&) = nullptr;
  Kind kind = Kind::kOrdinary;
  Suits suits = Suits::kAny;
};

std::vector<FaultCase> AllocationFaultCases();
std::vector<FaultCase> FreeFaultCases();
std::vector<FaultCase> HousekeepingFaultCases();
std::vector<FaultCase> GraphFaultCases();
std::vector<FaultCase> HeapFaultCases();
std::vector<FaultCase> SharingFaultCases();
std::vector<FaultCase> PauseFaultCases();
std::vector<FaultCase> NeighbourFaultCases();
std::vector<FaultCase> GraphSetFaultCases();

/// Every public operation, in each state that sends it down a path of its own.
inline std::vector<FaultCase> FaultCases() {
  return Joined({AllocationFaultCases(), FreeFaultCases(), HousekeepingFaultCases(), GraphFaultCases(),
                 HeapFaultCases(), SharingFaultCases(), PauseFaultCases(), NeighbourFaultCases(),
                 GraphSetFaultCases()});
}

}  // namespace proof
