#include "stress/harness/cli/run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "stress/harness/trial/scenario.hpp"

namespace stress {

std::string NameOfCase(const TrialSpec& spec) {
  return fmt::format("{} at {} threads", spec.scenario->name, spec.threads);
}

std::string DescribeFailure(const TrialResult& result) {
  const std::optional<Finding>& finding = result.outcome.finding;
  return fmt::format("{} in {}: {}", finding ? finding->kind : ToString(result.outcome.verdict),
                     NameOfCase(result.spec), finding ? finding->message : result.outcome.reason);
}

void Run::Add(TrialResult result) {
  tally.Add(result.outcome.verdict);
  for (const auto& [pair, count] : result.outcome.migrations) migrations[pair] += count;
  if (result.outcome.verdict != Verdict::kInterrupted) judged.emplace(result.spec.scenario, result.spec.threads);
  result.outcome.migrations.clear();
  results.push_back(std::move(result));
}

std::vector<TrialSpec> Run::LeftOut() const {
  std::vector<TrialSpec> left_out;
  std::copy_if(cases.begin(), cases.end(), std::back_inserter(left_out),
               [&](const TrialSpec& spec) { return !Judged(spec); });
  return left_out;
}

Migrations Run::MigrationsOfEveryPair() const {
  if (!common.subject->has_pinned) return {};
  Migrations all = migrations;
  for (int from = 0; from < runtime.devices; ++from) {
    for (int to = 0; to < runtime.devices; ++to) {
      if (from != to) all.try_emplace({from, to}, 0);
    }
  }
  return all;
}

Verdict Run::verdict() const {
  return Standing{tally,       ended.has_value(),  !error.empty(),
                  interrupted, budget.has_value(), cases.size() - judged.size()}
      .verdict();
}

std::string Run::Cause() const {
  const Verdict overall = verdict();
  if (overall == Verdict::kClean) return "";
  if (overall == Verdict::kUnfinished) return "the run has not ended, or was killed";
  if (overall == Verdict::kError && !error.empty()) return error;
  if (overall == Verdict::kInterrupted) return "it was stopped before every case had run";
  return DescribeFailure(*std::find_if(results.begin(), results.end(),
                                       [&](const TrialResult& result) { return result.outcome.verdict == overall; }));
}

ExitStatus Run::exit_status() const {
  if (verdict() == Verdict::kClean) return kExitClean;
  return verdict() == Verdict::kViolation ? kExitViolation : kExitBadUsageOrEnvironment;
}

}  // namespace stress
