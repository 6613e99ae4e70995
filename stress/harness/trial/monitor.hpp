// The inside of a trial's process.
#pragma once

#include <functional>

#include "stress/harness/trial/outcome.hpp"

namespace stress {

/// Runs the trial on other threads while this one keeps its time and watches for a finding, a crash or a stall, then
/// calls `publish`. Returns only if everything was torn down: otherwise the process ends here, since its state is not
/// to be trusted. SIGINT and SIGTERM end the trial early. `on_start` is called after the set-up, before any allocator
/// exists. Throws harness::EnvironmentError.
void RunTrial(const TrialSpec& spec, const std::function<void(const Outcome&)>& publish,
              const std::function<void()>& on_start = {});

}  // namespace stress
