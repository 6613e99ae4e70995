#pragma once

#include <optional>
#include <string>

#include "stress/harness/cli/digest.hpp"
#include "stress/harness/cli/run.hpp"

namespace stress {

// How a trial's process tells its parent.
std::string FormatOutcome(const Outcome& outcome);
std::optional<Outcome> ParseOutcome(const std::string& text);

/// The report that docs/stress.md describes.
std::string FormatReport(const Run& run);
/// Throws a std::runtime_error that says why the file is no such report.
Digest ReadReport(const std::string& file);

}  // namespace stress
