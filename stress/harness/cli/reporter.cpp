#include "stress/harness/cli/reporter.hpp"

#include <exception>

#include "stress/harness/cli/json.hpp"
#include "stress/harness/cli/junit.hpp"

namespace stress {
namespace {

constexpr std::size_t kTrialsAlwaysWritten = 100;
constexpr int kRestsPerWrite = 20;  // So a long run spends a twentieth of its time on the report, at most.

}  // namespace

Reporter::Reporter(const Options& options, const Rank& rank) {
  const std::string json = rank.OwnFile("--json", options.json);
  const std::string junit = rank.OwnFile("--junit", options.junit);
  RequireDistinct({{"--json", json}, {"--junit", junit}});
  if (!json.empty()) json_.emplace(json);
  if (!junit.empty()) junit_.emplace(junit);
}

bool Reporter::UsesStandardOutput() const {
  return (json_ && json_->IsStandardOutput()) || (junit_ && junit_->IsStandardOutput());
}

void Reporter::Update(const Run& run) {
  const auto start = std::chrono::steady_clock::now();
  trials_written_ = run.results.size();
  violation_written_ = run.tally[Verdict::kViolation] > 0;
  if (json_ && !json_->IsStream()) json_->Update(FormatReport(run));
  if (junit_ && !junit_->IsStream()) junit_->Update(FormatJunit(run));
  rested_ = start + (kRestsPerWrite * (std::chrono::steady_clock::now() - start));
}

void Reporter::CatchUp(const Run& run) {
  if (run.results.size() == trials_written_) return;
  const bool first_violation = run.tally[Verdict::kViolation] > 0 && !violation_written_;
  if (first_violation || run.results.size() <= kTrialsAlwaysWritten || std::chrono::steady_clock::now() >= rested_) {
    Update(run);
  }
}

void Reporter::Finish(const Run& run) const {
  std::exception_ptr failure;
  try {
    if (json_) json_->Finish(FormatReport(run));
  } catch (const std::runtime_error&) {
    failure = std::current_exception();
  }
  if (junit_) junit_->Finish(FormatJunit(run));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace stress
