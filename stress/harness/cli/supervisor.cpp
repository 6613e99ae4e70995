#include "stress/harness/cli/supervisor.hpp"

#include <fmt/format.h>

#include <csignal>
#include <list>
#include <thread>
#include <utility>

#include "stress/common/files.hpp"
#include "stress/harness/cli/budget.hpp"
#include "stress/harness/cli/child.hpp"
#include "stress/harness/cli/console.hpp"
#include "stress/harness/cli/reporter.hpp"
#include "stress/harness/cli/summary.hpp"
#include "stress/harness/trial/scenario.hpp"
#include "stress/harness/trial/signals.hpp"

namespace stress {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{5};

std::string ShellWord(const std::string& word) {
  constexpr const char* kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./=,:";
  if (word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string RerunCommand(const std::string& program, const TrialSpec& spec, const std::vector<std::string>& launcher) {
  std::string command = ShellWord(program);
  for (const std::string& argument : ArgumentsFor(spec)) command += " " + argument;
  std::string words;
  for (const std::string& word : launcher) words += (words.empty() ? "" : " ") + word;
  return words.empty() ? command : command + " --launcher " + ShellWord(words);
}

/// Takes the scenarios that cannot run out of `options`. Throws if none is left.
std::vector<Skip> SkipUnsupported(Options& options, harness::RuntimeKind runtime) {
  std::vector<Skip> skipped;
  for (const Scenario* scenario : std::exchange(options.scenarios, {})) {
    if (scenario->makes_contexts && runtime == harness::RuntimeKind::kContexts) {
      skipped.push_back({std::string(scenario->name), "it needs the runtime cuda or simulated"});
    } else {
      options.scenarios.push_back(scenario);
    }
  }
  if (options.scenarios.empty()) {
    throw harness::EnvironmentError("nothing to run: " + skipped.front().scenario + " is skipped, as " +
                                    skipped.front().reason);
  }
  return skipped;
}

struct Job {
  Job(const TrialSpec& trial, const std::vector<std::string>& launcher, const std::filesystem::path& stem,
      const std::optional<Deadline>& deadline)
      : spec(trial), child(trial, launcher, stem, deadline) {}

  TrialSpec spec;
  Child child;
};

class Supervisor {
 public:
  Supervisor(Options& options, std::string program, std::optional<Budget>& budget, Run& run, Reporter& reporter)
      : options_(options), program_(std::move(program)), budget_(budget), run_(run), reporter_(reporter) {}

  /// Throws if the run cannot start or go on.
  void RunAll() {
    if (!FindRuntime()) return;
    run_.skipped = SkipUnsupported(options_, run_.runtime.kind);
    run_.cases = PlanCases(options_, {run_.runtime.kind, run_.runtime.devices});
    trials_ = run_.cases.size() * static_cast<std::size_t>(options_.trials);
    required_ = budget_ ? budget_->Arrange(run_.cases) : 0;
    run_.planned = budget_ ? 0 : trials_;
    reporter_.Update(run_);
    PrintHeader(run_);
    RunTrials();
    CheckBudgetSufficed();
  }

 private:
  [[nodiscard]] std::optional<Deadline> deadline() const {
    return budget_ ? std::optional(budget_->deadline()) : std::nullopt;
  }

  /// False if a signal came first.
  bool FindRuntime() {
    TrialSpec spec = options_.common;
    spec.seconds = 0;
    spec.timeout = std::max(spec.timeout, TrialSpec().timeout);
    Child probe(spec, {}, folder_.path() / "probe", deadline());
    std::optional<Outcome> outcome;
    while (!(outcome = probe.Poll())) std::this_thread::sleep_for(kPollPeriod);

    if (const std::optional<Finding>& finding = outcome->finding) {
      throw harness::EnvironmentError("cannot start the runtime: " + finding->message + "\n" + finding->output);
    }
    if (outcome->verdict == Verdict::kError) throw harness::EnvironmentError(outcome->reason);
    if (outcome->verdict != Verdict::kClean) {
      if (StopRequests() > 0) return false;
      throw harness::EnvironmentError("the runtime did not start within the budget");
    }
    if (budget_) budget_->NoteOverhead(probe.SecondsAlive());
    run_.runtime = outcome->runtime;
    return true;
  }

  /// A health check needs no more than one violation.
  [[nodiscard]] bool HasItsAnswer() const { return budget_ && run_.tally[Verdict::kViolation] > 0; }

  /// Case by case within each repeat, so that a run stopped early has covered them all.
  std::optional<TrialSpec> NextTrial() {
    if (started_ == trials_ || StopRequests() > 0 || run_.tally[Verdict::kError] > 0 || HasItsAnswer())
      return std::nullopt;
    TrialSpec spec = run_.cases[started_ % run_.cases.size()];
    spec.seed += started_;
    if (budget_) {
      const std::optional<double> length = budget_->LengthOf(started_ < required_, trials_ - started_);
      if (!length) return std::nullopt;
      spec.seconds = *length;
      ++run_.planned;
    }
    ++started_;
    return spec;
  }

  void StartTrials() {
    while (jobs_.size() < static_cast<std::size_t>(options_.jobs)) {
      const std::optional<TrialSpec> spec = NextTrial();
      if (!spec) return;
      try {
        jobs_.emplace_back(*spec, options_.launcher, folder_.path() / std::to_string(started_), deadline());
      } catch (const std::system_error& error) {
        Record(*spec, Outcome::Error(error.what()));
      }
    }
  }

  void Record(const TrialSpec& spec, const Outcome& outcome) {
    run_.Add({spec, outcome, RerunCommand(program_, spec, options_.launcher), Diagnose(spec, outcome)});
    PrintLatestResult(run_);
  }

  /// True once the job has ended.
  bool Tend(Job& job) {
    if (HasItsAnswer()) job.child.Stop();
    const std::optional<Outcome> outcome = job.child.Poll();
    if (!outcome) return false;
    if (budget_) budget_->NoteOverhead(job.child.SecondsAlive() - job.spec.seconds);
    Record(job.spec, *outcome);
    return true;
  }

  void RunTrials() {
    ProgressMeter progress;
    for (StartTrials(); !jobs_.empty(); StartTrials()) {
      progress.Show(run_, jobs_.back().spec);
      std::this_thread::sleep_for(kPollPeriod);
      jobs_.remove_if([&](Job& job) { return Tend(job); });
      reporter_.CatchUp(run_);
    }
  }

  void CheckBudgetSufficed() const {
    const bool all_passed = run_.tally[Verdict::kClean] + run_.tally[Verdict::kInterrupted] == run_.results.size();
    for (std::size_t i = 0; i < required_ && all_passed && StopRequests() == 0; ++i) {
      if (run_.Judged(run_.cases[i])) continue;
      throw harness::EnvironmentError(fmt::format("a budget of {} s is too short on this node: {} did not fit",
                                                  options_.budget.value_or(0), NameOfCase(run_.cases[i])));
    }
  }

  Options& options_;
  const std::string program_;
  std::optional<Budget>& budget_;
  Run& run_;
  Reporter& reporter_;
  const TemporaryFolder folder_;
  std::list<Job> jobs_;
  std::size_t trials_ = 0;    // The most that may start.
  std::size_t required_ = 0;  // This many of the first cases must fit in the budget.
  std::size_t started_ = 0;
};

}  // namespace

ExitStatus Supervise(Options options, const std::string& program) {
  std::optional<Budget> budget;
  if (options.budget) budget.emplace(options);
  CatchStopRequests();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // So that a write past a quota's limit fails, and can be told.
  std::signal(SIGCHLD, SIG_DFL);  // Ignored, as some schedulers leave it, it would lose the trials' exit statuses.

  Run run;
  run.rank = Rank::FromEnvironment();
  options.common.seed = run.rank.OwnSeed(options.common.seed);
  run.common = options.common;
  run.budget = options.budget;
  run.runtime = {options.common.runtime.kind, 0, 0, "no runtime has started"};
  Reporter reporter(options, run.rank);
  SetUpConsole(options.quiet, reporter.UsesStandardOutput());

  try {
    reporter.Update(run);
    Supervisor(options, program, budget, run, reporter).RunAll();
  } catch (const std::exception& error) {
    run.error = error.what();
  }
  run.interrupted = StopRequests() > 0;
  run.ended = Now();

  // The report comes first, so that the last line never calls a run clean whose report is lost.
  try {
    reporter.Finish(run);
  } catch (const std::exception& error) {
    if (run.error != error.what()) run.error += (run.error.empty() ? "" : "; ") + std::string(error.what());
  }
  PrintSummary(run, options.quiet);
  return run.exit_status();
}

}  // namespace stress
