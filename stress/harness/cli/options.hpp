// The command line.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stress/common/usage_error.hpp"
#include "stress/harness/trial/outcome.hpp"

namespace stress {

enum ExitStatus : std::uint8_t { kExitClean = 0, kExitViolation = 1, kExitBadUsageOrEnvironment = 2 };

/// In the order of harness::RuntimeKind.
inline constexpr std::array kRuntimeNames{"auto", "cuda", "contexts", "simulated"};

inline const char* ToString(harness::RuntimeKind kind) { return kRuntimeNames.at(static_cast<std::size_t>(kind)); }

struct Options {
  enum class Action { kRun, kList, kExit };

  Action action = Action::kRun;
  TrialSpec common;  // Without scenario and threads; streams is 0 for the default.
  std::vector<const Scenario*> scenarios;
  std::vector<int> threads{2, 8, 32};
  int trials = 1;
  int jobs = 1;
  std::optional<double> budget;
  bool seconds_given = false;
  bool timeout_given = false;
  bool quiet = false;
  std::string json;
  std::string junit;
  std::vector<std::string> launcher;

  // Set only in the processes that the harness starts.
  std::string outcome_file;
  bool probe = false;
};

struct FarmOptions {
  std::vector<std::string> files;
  std::size_t nodes = 0;          // The fewest that must have reported.
  std::optional<double> max_age;  // In seconds.
  bool require_gpu = false;
  bool quiet = false;
};

/// For the words from "summarize" on. Gives nothing if it printed the help instead. Throws UsageError.
std::optional<FarmOptions> ParseFarmCommandLine(int argc, const char* const* argv);

/// Prints the help if it is asked for. Throws UsageError.
Options ParseCommandLine(int argc, const char* const* argv, const std::vector<subjects::Subject>& subjects);

/// Each scenario at each thread count, on the runtime that was found.
std::vector<TrialSpec> PlanCases(const Options& options, const harness::RuntimeConfig& runtime);

/// The arguments that run this one trial.
std::vector<std::string> ArgumentsFor(const TrialSpec& spec);

}  // namespace stress
