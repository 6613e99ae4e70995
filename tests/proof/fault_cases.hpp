#pragma once

#include <vector>

#include "tests/proof/fixture.hpp"

namespace proof {

/// An operation in one state.
struct FaultCase {
  enum class Kind { kOrdinary, kResetsDevice, kDestroysAllocator };

  const char* name;
  void (*prepare)(Fixture&);
  void (*operate)(Fixture&);  // Only this meets faults.
  void (*configure)(Options&) = nullptr;
  Kind kind = Kind::kOrdinary;
};

std::vector<FaultCase> FaultCases();

}  // namespace proof
