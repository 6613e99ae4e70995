#pragma once

#include <string>

#include "stress/harness/cli/run.hpp"

namespace stress {

/// JUnit XML: a test case for each trial, and one that fails unless the run as a whole is clean.
std::string FormatJunit(const Run& run);

}  // namespace stress
