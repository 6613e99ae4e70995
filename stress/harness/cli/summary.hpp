#pragma once

#include "stress/harness/cli/run.hpp"

namespace stress {

/// The tables at the end of a run, and its line of result.
void PrintSummary(const Run& run, bool quiet);

}  // namespace stress
