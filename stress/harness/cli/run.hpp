// The record of a whole run.
#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "stress/harness/cli/diagnosis.hpp"
#include "stress/harness/cli/options.hpp"
#include "stress/harness/cli/rank.hpp"
#include "stress/harness/cli/standing.hpp"
#include "stress/harness/cli/timestamp.hpp"
#include "stress/harness/trial/outcome.hpp"

namespace stress {

struct TrialResult {
  TrialSpec spec;
  Outcome outcome;
  std::string rerun;                     // A shell command.
  const Diagnosis* diagnosis = nullptr;  // Of a finding in CUB.
};

/// A scenario that was chosen but cannot run on this runtime.
struct Skip {
  std::string scenario;
  std::string reason;
};

/// A case is one scenario at one thread count: "churn at 8 threads".
std::string NameOfCase(const TrialSpec& spec);
/// What went wrong in a trial that is not clean, and where.
std::string DescribeFailure(const TrialResult& result);

struct Run {
  Rank rank;
  TrialSpec common;
  std::optional<double> budget;
  Timestamp started = Now();
  std::optional<Timestamp> ended;
  harness::RuntimeInfo runtime;
  std::vector<Skip> skipped;
  std::vector<TrialSpec> cases;
  std::size_t planned = 0;  // Trials. Under a budget, a trial is planned as it starts.
  std::string error;        // What stopped the run, if no trial or signal did.
  bool interrupted = false;

  // Add keeps these.
  std::vector<TrialResult> results;  // In the order that they ended.
  Tally tally;
  Migrations migrations;
  std::set<std::pair<const Scenario*, int>> judged;  // The cases with a trial that was not interrupted.

  void Add(TrialResult result);
  [[nodiscard]] bool Judged(const TrialSpec& spec) const { return judged.count({spec.scenario, spec.threads}) != 0; }
  /// The cases that are not judged.
  [[nodiscard]] std::vector<TrialSpec> LeftOut() const;
  /// Has an entry for every ordered pair of devices, if the allocator has pinned memory.
  [[nodiscard]] Migrations MigrationsOfEveryPair() const;
  [[nodiscard]] Verdict verdict() const;
  /// Why the verdict is not clean; empty if it is.
  [[nodiscard]] std::string Cause() const;
  [[nodiscard]] ExitStatus exit_status() const;
};

}  // namespace stress
