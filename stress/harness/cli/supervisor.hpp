// The parent process. It never touches CUDA, so nothing that a trial does can take it down.
#pragma once

#include <string>

#include "stress/harness/cli/options.hpp"

namespace stress {

/// Runs every trial in a process of its own, and reports. `program` is how the user named this one.
ExitStatus Supervise(Options options, const std::string& program);

}  // namespace stress
