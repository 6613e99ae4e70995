#include "stress/harness/cli/program.hpp"

#include <sys/prctl.h>

#include <csignal>
#include <cstdio>
#include <string_view>

#include "stress/common/files.hpp"
#include "stress/harness/cli/console.hpp"
#include "stress/harness/cli/farm.hpp"
#include "stress/harness/cli/json.hpp"
#include "stress/harness/cli/supervisor.hpp"
#include "stress/harness/trial/monitor.hpp"

namespace stress {
namespace {

/// A process that the supervisor started. Its verdict goes into the file, so any exit status but 0 is an accident.
/// While the trial runs the file is empty, which tells a trial that died from one that never began.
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
      RunTrial(PlanTrials(options, options.common.runtime).front(), publish,
               [&] { WriteAtomically(options.outcome_file, ""); });
    }
  } catch (const harness::EnvironmentError& error) {
    publish(Outcome::Error(error.what()));
  }
}

}  // namespace

int Main(int argc, const char* const* argv, const std::vector<subjects::Subject>& subjects) try {
  if (argc > 1 && std::string_view(argv[1]) == "summarize") {
    const std::optional<FarmOptions> farm = ParseFarmCommandLine(argc - 1, argv + 1);
    return farm ? Summarize(*farm) : kExitClean;
  }
  const Options options = ParseCommandLine(argc, argv, subjects);
  if (options.action == Options::Action::kList) PrintCatalogue(subjects);
  if (options.action != Options::Action::kRun) return kExitClean;
  if (options.outcome_file.empty()) return Supervise(options, argv[0]);
  RunAsChild(options);
  return kExitClean;
} catch (const std::exception& error) {
  std::fprintf(stderr, "allocator-stress: %s\n", error.what());
  return kExitBadUsageOrEnvironment;
}

}  // namespace stress
