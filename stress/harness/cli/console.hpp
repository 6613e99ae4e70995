// What a person sees.
#pragma once

#include <string>
#include <vector>

#include "stress/harness/cli/run.hpp"

namespace stress {

/// Prints a line. It ignores write errors: a closed pipe must not cost the report.
void Say(const std::string& text);

void PrintCatalogue(const std::vector<subjects::Subject>& subjects);
void PrintHeader(const Run& run);
/// Rewrites one line, and only on a terminal.
void PrintProgress(const Run& run, const TrialSpec& current, double seconds);
/// Tells of the latest trial, unless it was clean.
void PrintLatestResult(const Run& run);
void PrintSummary(const Run& run);

}  // namespace stress
