// What a person sees.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "stress/harness/cli/run.hpp"

namespace stress {

/// From now on, `quiet` leaves only the result, and `to_stderr` keeps standard output free for a report.
void SetUpConsole(bool quiet, bool to_stderr);

// Each prints a line, with control characters escaped. A failed write does not throw: it must not cost the report.
void Say(const std::string& text);
void SayResult(const std::string& text);
/// On standard error, after the program's name.
void Complain(const std::string& text);

// Indented lines, each with its end.
std::string DescribeEvidence(const Finding& finding);
std::string DescribeDiagnosis(const Diagnosis* diagnosis);

using DevicePairs = std::vector<std::pair<std::uint64_t, std::uint64_t>>;
/// "0 to 2, 3 to 1", and how many more there are if they are many.
std::string NamePairs(const DevicePairs& pairs);

void PrintCatalogue(const std::vector<subjects::Subject>& subjects);
void PrintHeader(const Run& run);
/// Tells of the latest trial, unless it was clean.
void PrintLatestResult(const Run& run);

/// On a terminal it rewrites one line. In a log it adds one now and then, and at least once a minute.
class ProgressMeter {
 public:
  void Show(const Run& run, const TrialSpec& current);

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double due_ = 0;  // Seconds from the start.
};

}  // namespace stress
