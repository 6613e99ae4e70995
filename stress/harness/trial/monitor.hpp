// The inside of a trial's process.
#pragma once

#include <functional>

#include "stress/harness/trial/outcome.hpp"

namespace stress {

/// How a trial's process gives signs of life.
struct Pulse {
  std::function<void()> on_start = [] {};     // After the set-up, before any allocator exists.
  std::function<void()> on_progress = [] {};  // Every few milliseconds, while the trial gets anywhere.
};

/// Runs the trial on other threads while this one keeps its time and watches for a finding, a crash or a stall, then
/// calls `publish`. Returns only if everything was torn down: otherwise the process ends here, since its state is not
/// to be trusted. A stop request ends the trial early, with its checks, and it is then not clean. Throws
/// harness::EnvironmentError.
void RunTrial(const TrialSpec& spec, const std::function<void(const Outcome&)>& publish, const Pulse& pulse = {});

}  // namespace stress
