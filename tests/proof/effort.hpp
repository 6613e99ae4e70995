#pragma once

#include <cstdlib>
#include <stdexcept>

namespace proof {

/// How hard the proofs try: 0 under a sanitizer, which slows them tenfold, and otherwise 1.
/// CACHING_ALLOCATOR_PROOF_EFFORT overrides it. Each step up allows a schedule one more preemption, and runs ten
/// times the random scripts. From 2 on, a GPU gets every fault instead of as many as fit in its time, and each
/// case runs on every variant of the heap.
inline int Effort() {
  const char* const given = std::getenv("CACHING_ALLOCATOR_PROOF_EFFORT");
  if (given == nullptr) return PROOF_DEFAULT_EFFORT;
  if (given[0] < '0' || given[0] > '9' || given[1] != '\0') {
    throw std::invalid_argument("CACHING_ALLOCATOR_PROOF_EFFORT must be one digit");
  }
  return given[0] - '0';
}

}  // namespace proof
