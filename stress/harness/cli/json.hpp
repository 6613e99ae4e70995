#pragma once

#include <optional>
#include <string>

#include "stress/harness/cli/run.hpp"

namespace stress {

// How a trial's process tells its parent.
std::string FormatOutcome(const Outcome& outcome);
std::optional<Outcome> ParseOutcome(const std::string& text);

/// The report that docs/stress.md describes.
std::string FormatReport(const Run& run);

}  // namespace stress
