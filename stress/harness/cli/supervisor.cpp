#include "stress/harness/cli/supervisor.hpp"

#include <csignal>
#include <list>
#include <thread>
#include <utility>

#include "stress/common/files.hpp"
#include "stress/harness/cli/child.hpp"
#include "stress/harness/cli/console.hpp"
#include "stress/harness/cli/json.hpp"
#include "stress/harness/trial/scenario.hpp"
#include "stress/harness/trial/signals.hpp"

namespace stress {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{5};
constexpr int kPollsPerProgressLine = 40;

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

/// Gives nothing if a signal came first.
std::optional<harness::RuntimeInfo> FindRuntime(TrialSpec spec, const TemporaryFolder& folder) {
  spec.seconds = 0;
  spec.timeout = std::max(spec.timeout, TrialSpec().timeout);
  Child probe(spec, {}, folder.path() / "probe");
  std::optional<Outcome> outcome;
  while (!(outcome = probe.Poll())) std::this_thread::sleep_for(kPollPeriod);

  if (const std::optional<Finding>& finding = outcome->finding) {
    throw harness::EnvironmentError("cannot start the runtime: " + finding->message + "\n" + finding->output);
  }
  if (outcome->verdict == Verdict::kError) throw harness::EnvironmentError(outcome->reason);
  return outcome->verdict == Verdict::kClean ? std::optional(outcome->runtime) : std::nullopt;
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
  Job(const TrialSpec& trial, const std::vector<std::string>& launcher, const std::filesystem::path& stem)
      : spec(trial), child(trial, launcher, stem) {}

  TrialSpec spec;
  Child child;
};

void RunTrials(const std::vector<TrialSpec>& trials, const Options& options, const std::string& program,
               const TemporaryFolder& folder, Run& run) {
  const auto record = [&](const TrialSpec& spec, const Outcome& outcome) {
    run.results.push_back({spec, outcome, RerunCommand(program, spec, options.launcher)});
    run.tally.Add(outcome.verdict);
    PrintLatestResult(run);
  };
  std::size_t next = 0;
  const auto more_to_start = [&] {
    return next < trials.size() && StopRequests() == 0 && run.tally[Verdict::kError] == 0;
  };

  const auto start = std::chrono::steady_clock::now();
  std::list<Job> jobs;
  for (int polls = 0; more_to_start() || !jobs.empty(); polls = (polls + 1) % kPollsPerProgressLine) {
    for (; more_to_start() && jobs.size() < static_cast<std::size_t>(options.jobs); ++next) {
      try {
        jobs.emplace_back(trials[next], options.launcher, folder.path() / std::to_string(next));
      } catch (const std::system_error& error) {
        record(trials[next], Outcome::Error(error.what()));
      }
    }
    if (polls == 0 && !jobs.empty()) {
      PrintProgress(run, jobs.back().spec,
                    std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::this_thread::sleep_for(kPollPeriod);
    jobs.remove_if([&](Job& job) {
      const std::optional<Outcome> outcome = job.child.Poll();
      if (outcome) record(job.spec, *outcome);
      return outcome.has_value();
    });
  }
}

}  // namespace

ExitStatus Supervise(Options options, const std::string& program) {
  CatchStopRequests();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // Ignored, as some schedulers leave it, it would lose the trials' exit statuses.

  Run run;
  run.rank = Rank::FromEnvironment();
  options.common.seed = run.rank.OwnSeed(options.common.seed);
  run.common = options.common;
  const std::string report = options.json.empty() ? "" : run.rank.OwnFile(options.json);
  if (!report.empty()) CheckWritable(report);

  const TemporaryFolder folder;
  run.runtime = {options.common.runtime.kind, 0, 0, "stopped before a runtime was chosen"};
  if (const auto runtime = FindRuntime(options.common, folder)) {
    run.runtime = *runtime;
    run.skipped = SkipUnsupported(options, runtime->kind);
    const std::vector<TrialSpec> trials = PlanTrials(options, {runtime->kind, runtime->devices});
    run.planned = trials.size();
    PrintHeader(run);
    RunTrials(trials, options, program, folder, run);
  }
  run.interrupted = StopRequests() > 0;

  PrintSummary(run);
  if (!report.empty()) WriteAtomically(report, FormatReport(run));
  return run.exit_status();
}

}  // namespace stress
