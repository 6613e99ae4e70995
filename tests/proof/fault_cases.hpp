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

std::vector<FaultCase> GraphFaultCases();
std::vector<FaultCase> HeapFaultCases();
/// Those and the rest.
std::vector<FaultCase> FaultCases();

}  // namespace proof
