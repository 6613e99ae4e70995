// allocator-stress summarize: one table and one exit status from the reports of many nodes.
#pragma once

#include "stress/harness/cli/options.hpp"

namespace stress {

ExitStatus Summarize(const FarmOptions& options);

}  // namespace stress
