#include "stress/harness/cli/program.hpp"

#include <sys/prctl.h>
#include <utime.h>

#include <chrono>
#include <csignal>
#include <string_view>

#include "stress/common/files.hpp"
#include "stress/common/output.hpp"
#include "stress/common/program.hpp"
#include "stress/harness/cli/console.hpp"
#include "stress/harness/cli/farm.hpp"
#include "stress/harness/cli/json.hpp"
#include "stress/harness/cli/supervisor.hpp"
#include "stress/harness/trial/monitor.hpp"

namespace stress {
namespace {

/// While the trial runs its file is empty, which tells a trial that died from one that never began. The file's time
/// tells one that is slow from one that is stuck.
Pulse PulseThrough(const std::string& file) {
  const auto touch = [file, due = std::chrono::steady_clock::now()]() mutable {
    constexpr std::chrono::milliseconds kTouchPeriod{200};
    const auto now = std::chrono::steady_clock::now();
    if (now < due) return;
    due = now + kTouchPeriod;
    utime(file.c_str(), nullptr);
  };
  return {[file] { WriteAtomically(file, ""); }, touch};
}

/// A process that the supervisor started. Its verdict goes into the file, so any exit status but 0 is an accident.
void RunAsChild(const Options& options) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto publish = [&](const Outcome& outcome) { WriteAtomically(options.outcome_file, FormatOutcome(outcome)); };
  try {
    if (options.probe) {
      Outcome outcome;
      outcome.runtime = harness::StartRuntime(options.common.runtime);
      outcome.verdict = Verdict::kClean;
      publish(outcome);
    } else {
      RunTrial(PlanCases(options, options.common.runtime).front(), publish, PulseThrough(options.outcome_file));
    }
  } catch (const harness::EnvironmentError& error) {
    publish(Outcome::Error(error.what()));
  }
}

ExitStatus Dispatch(int argc, const char* const* argv, const std::vector<subjects::Subject>& subjects) {
  if (argc > 1 && std::string_view(argv[1]) == "summarize") {
    const std::optional<FarmOptions> farm = ParseFarmCommandLine(argc - 1, argv + 1);
    return farm ? Summarize(*farm) : kExitClean;
  }
  const Options options = ParseCommandLine(argc, argv, subjects);
  if (options.action == Options::Action::kList) PrintCatalogue(subjects);
  if (options.action != Options::Action::kRun) return kExitClean;
  IgnoreExportedSettings("allocator-stress");
  if (options.outcome_file.empty()) return Supervise(options, argv[0]);
  RunAsChild(options);
  return kExitClean;
}

}  // namespace

int Main(int argc, const char* const* argv, const std::vector<subjects::Subject>& subjects) {
  ExitStatus status = kExitBadUsageOrEnvironment;
  try {
    status = Dispatch(argc, argv, subjects);
    FlushStandardOutput();
  } catch (const std::exception& error) {
    Complain(error.what());
    if (status == kExitClean) status = kExitBadUsageOrEnvironment;
  }
  return status;
}

}  // namespace stress
