// Which of CUB's known faults a finding is. The checks know nothing of the allocator, so this comes after them.
#pragma once

#include "stress/harness/trial/outcome.hpp"

namespace stress {

struct Diagnosis {
  const char* fault;  // One of the names in docs/stress.md.
  const char* description;
  const char* cure;
};

/// Null unless the trial has a finding, and its allocator is CUB's.
const Diagnosis* Diagnose(const TrialSpec& spec, const Outcome& outcome);

}  // namespace stress
