#pragma once

#include <optional>
#include <string>

#include "stress/harness/cli/run.hpp"

namespace stress {

// How a trial's process tells its parent.
std::string FormatOutcome(const Outcome& outcome);
std::optional<Outcome> ParseOutcome(const std::string& text);

/// Raise it when a field goes or changes its meaning; a new field needs no new version.
inline constexpr unsigned kReportFormat = 2;

/// The report that docs/dev/stress.md describes.
std::string FormatReport(const Run& run);

}  // namespace stress
