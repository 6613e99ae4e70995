// To add a scenario: write a file in this folder that defines its function, and add a line to STRESS_SCENARIOS.
#pragma once

#include <vector>

#include "stress/harness/trial/scenario.hpp"

namespace stress {

// clang-format off
#define STRESS_SCENARIOS(X)  \
  X(DeviceReuseScenario)     \
  X(PinnedMigrationScenario) \
  X(CrossThreadScenario)     \
  X(ChurnScenario)           \
  X(PressureScenario)        \
  X(PixelScenario)           \
  X(RecordStreamScenario)    \
  X(PinnedAsyncScenario)     \
  X(StagingScenario)         \
  X(TypedBuffersScenario)    \
  X(SharedBuffersScenario)   \
  X(SplitMergeScenario)      \
  X(SoakScenario)            \
  X(ContextsScenario)        \
  X(GraphsScenario)          \
  X(LargeScenario)
// clang-format on

#define STRESS_DECLARE(function) Scenario function();
STRESS_SCENARIOS(STRESS_DECLARE)
#undef STRESS_DECLARE

inline const std::vector<Scenario>& AllScenarios() {
#define STRESS_CALL(function) function(),
  static const std::vector<Scenario> kScenarios{STRESS_SCENARIOS(STRESS_CALL)};
#undef STRESS_CALL
  return kScenarios;
}

}  // namespace stress
