#include "stress/harness/cli/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <random>
#include <sstream>

#include "stress/common/flag_values.hpp"
#include "stress/harness/cli/flags.hpp"
#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/block.hpp"

namespace stress {
namespace {

constexpr int kMaxStreams = 1024;
constexpr int kMaxLanes = 1 << 16;
constexpr int kMaxTrials = 100000;
constexpr int kMaxJobs = 256;
constexpr unsigned kMaxDecayMs = 24 * 3600 * 1000;
constexpr double kMinBudget = 2;
constexpr double kMaxSeconds = 30 * 24 * 3600;

template <typename T>
void ReadNumber(const char* flag, const std::optional<std::string>& text, T low, T high, T& value) {
  if (text) value = NumberInRange(flag, *text, low, high);
}

/// In seconds.
double ReadAge(std::string_view text) {
  constexpr std::string_view kUnits = "smhd";
  constexpr std::array kSecondsIn{1.0, 60.0, 3600.0, 24 * 3600.0};
  const std::size_t unit = text.empty() ? std::string_view::npos : kUnits.find(text.back());
  const bool has_unit = unit != std::string_view::npos;
  try {
    const std::string_view number = text.substr(0, text.size() - (has_unit ? 1 : 0));
    return NumberInRange("--max-age", number, 0.0, 1e9) * kSecondsIn.at(has_unit ? unit : 0);
  } catch (const UsageError&) {
    throw UsageError(fmt::format("--max-age must be seconds, or a time such as 30m, 12h or 7d, not '{}'", text));
  }
}

std::string ReadFileName(const char* flag, const std::optional<std::string>& name) {
  if (name && name->empty()) throw UsageError(fmt::format("{} needs a file name", flag));
  return name.value_or("");
}

template <typename Items, typename NameOf>
const auto& FindNamed(const char* flag, const std::string& name, const Items& items, NameOf name_of) {
  std::vector<std::string_view> known;
  for (const auto& item : items) {
    if (known.emplace_back(name_of(item)) == name) return item;
  }
  throw UsageError(fmt::format("{} '{}' is unknown; choose from {}", flag, name, fmt::join(known, ", ")));
}

template <typename T>
void AddOnce(std::vector<T>& items, const T& item) {
  if (std::find(items.begin(), items.end(), item) == items.end()) items.push_back(item);
}

void ReadNumbers(const Flags& flags, Options& options) {
  TrialSpec& spec = options.common;
  spec.seed = std::random_device()();
  ReadNumber<std::uint64_t>("--seed", flags.seed, 0, UINT64_MAX, spec.seed);
  ReadNumber("--devices", flags.devices, 1, kMaxDevices, spec.runtime.devices);
  ReadNumber("--streams", flags.streams, 2, kMaxStreams, spec.streams);
  ReadNumber("--seconds", flags.seconds, 0.001, kMaxSeconds, spec.seconds);
  ReadNumber("--timeout", flags.timeout, 0.1, kMaxSeconds, spec.timeout);
  ReadNumber("--inject-faults", flags.fault_rate, 0.0, 1.0, spec.fault_rate);
  ReadNumber("--trials", flags.trials, 1, kMaxTrials, options.trials);
  ReadNumber("--jobs", flags.jobs, 1, kMaxJobs, options.jobs);
  if (flags.budget) options.budget = NumberInRange("--budget", *flags.budget, kMinBudget, kMaxSeconds);
  if (flags.decay_ms) spec.decay_ms = NumberInRange("--decay-ms", *flags.decay_ms, 0U, kMaxDecayMs);
  options.seconds_given = flags.seconds.has_value();
  options.timeout_given = flags.timeout.has_value();
  if (!flags.threads.empty()) options.threads.clear();
  for (const std::string& text : flags.threads) {
    AddOnce(options.threads, NumberInRange("--threads", text, 1, kMaxThreads));
  }

  // Two streams for each of the most devices are never too many, unless one for each thread is.
  const int threads = *std::max_element(options.threads.begin(), options.threads.end());
  const int streams = spec.streams != 0 ? spec.streams : threads;
  if (threads * streams > kMaxLanes) {
    throw UsageError(
        fmt::format("--threads times --streams must be at most {}, not {} x {}", kMaxLanes, threads, streams));
  }
}

void CheckModes(const Flags& flags, const subjects::Subject& subject) {
  const auto refuse = [&](const char* flag, const char* reason) {
    throw UsageError(fmt::format("{} does not apply to {}, which {}", flag, subject.name, reason));
  };
  if (flags.attach && !subject.extended) refuse("--attach", "cannot attach streams");
  if (flags.heap && !subject.has_heap) refuse("--heap", "has no heap");
  if (flags.wait_in_stream && !subject.has_heap) refuse("--wait-in-stream", "has no such option");
  if (flags.decay_ms && !subject.has_decay) refuse("--decay-ms", "has no decay");
  if (flags.decay_ms && !flags.heap) throw UsageError("--decay-ms needs --heap");
}

const char* Describe(Needs needs) {
  if (needs == Needs::kGraphs) return "safe reuse within a capture";
  return needs == Needs::kPinnedMemory ? "pinned memory" : "the calls beyond CUB's";
}

std::vector<const Scenario*> ChooseScenarios(const std::vector<std::string>& names, const TrialSpec& spec) {
  const subjects::Subject& subject = *spec.subject;
  const auto lacks_heap = [&](const Scenario& scenario) { return scenario.needs == Needs::kHeap && !spec.heap; };
  std::vector<const Scenario*> chosen;
  for (const Scenario& scenario : AllScenarios()) {
    if (names.empty() && !scenario.only_when_named && scenario.AppliesTo(subject) && !lacks_heap(scenario)) {
      chosen.push_back(&scenario);
    }
  }
  for (const std::string& name : names) {
    const Scenario& scenario = FindNamed("--scenario", name, AllScenarios(), [](const auto& it) { return it.name; });
    if (lacks_heap(scenario)) throw UsageError(fmt::format("--scenario {} needs --heap", name));
    if (!scenario.AppliesTo(subject)) {
      throw UsageError(fmt::format("--scenario {} does not apply to {}, which lacks {}", name, subject.name,
                                   Describe(scenario.needs)));
    }
    AddOnce(chosen, &scenario);
  }
  return chosen;
}

}  // namespace

std::optional<FarmOptions> ParseFarmCommandLine(int argc, const char* const* argv) {
  const std::optional<FarmFlags> flags = ReadFarmFlags(argc, argv);
  if (!flags) return std::nullopt;
  FarmOptions options{flags->files, 0, std::nullopt, flags->require_gpu, flags->quiet};
  if (flags->max_age) options.max_age = ReadAge(*flags->max_age);
  ReadNumber<std::size_t>("--nodes", flags->nodes, 1, UINT32_MAX, options.nodes);
  return options;
}

Options ParseCommandLine(int argc, const char* const* argv, const std::vector<subjects::Subject>& subjects) {
  Options options;
  const std::optional<Flags> flags = ReadFlags(argc, argv);
  if (!flags || flags->list) {
    options.action = flags ? Options::Action::kList : Options::Action::kExit;
    return options;
  }

  TrialSpec& spec = options.common;
  const auto& runtime = FindNamed("--runtime", flags->runtime, kRuntimeNames, [](const char* name) { return name; });
  spec.runtime.kind = static_cast<harness::RuntimeKind>(&runtime - kRuntimeNames.data());
  const subjects::Subject& subject =
      FindNamed("--allocator", flags->allocator, subjects, [](const auto& it) { return std::string_view(it.name); });
  if (!subject.unavailable.empty()) {
    throw UsageError(fmt::format("--allocator {} is unavailable: {}", subject.name, subject.unavailable));
  }
  CheckModes(*flags, subject);

  spec.subject = &subject;
  spec.attach = flags->attach;
  spec.heap = flags->heap;
  spec.wait_in_stream = flags->wait_in_stream;
  spec.jitter = !flags->no_jitter;
  ReadNumbers(*flags, options);
  options.scenarios = ChooseScenarios(flags->scenarios, spec);
  options.json = ReadFileName("--json", flags->json);
  options.junit = ReadFileName("--junit", flags->junit);
  options.quiet = flags->quiet;
  std::istringstream launcher(flags->launcher);
  options.launcher.assign(std::istream_iterator<std::string>(launcher), {});
  options.outcome_file = flags->outcome_file;
  options.probe = flags->probe;
  return options;
}

std::vector<TrialSpec> PlanCases(const Options& options, const harness::RuntimeConfig& runtime) {
  std::vector<TrialSpec> cases;
  for (const Scenario* scenario : options.scenarios) {
    for (const int threads : options.threads) {
      TrialSpec& spec = cases.emplace_back(options.common);
      spec.runtime = runtime;
      spec.scenario = scenario;
      spec.threads = threads;
      if (spec.streams == 0) spec.streams = std::max(threads, 2 * runtime.devices);
    }
  }
  return cases;
}

std::vector<std::string> ArgumentsFor(const TrialSpec& spec) {
  std::vector<std::string> arguments;
  const auto add = [&](const char* flag, const auto& value) {
    arguments.insert(arguments.end(), {flag, fmt::format("{}", value)});
  };
  add("--runtime", ToString(spec.runtime.kind));
  if (spec.runtime.devices != 0) add("--devices", spec.runtime.devices);
  add("--allocator", spec.subject->name);
  if (spec.scenario == nullptr) return arguments;

  add("--scenario", spec.scenario->name);
  add("--threads", spec.threads);
  add("--streams", spec.streams);
  add("--seconds", spec.seconds);
  add("--seed", spec.seed);
  if (spec.timeout != TrialSpec().timeout) add("--timeout", spec.timeout);
  if (spec.fault_rate > 0) add("--inject-faults", spec.fault_rate);
  if (!spec.jitter) arguments.emplace_back("--no-jitter");
  if (spec.attach) arguments.emplace_back("--attach");
  if (spec.heap) arguments.emplace_back("--heap");
  if (spec.decay_ms) add("--decay-ms", *spec.decay_ms);
  if (spec.wait_in_stream) arguments.emplace_back("--wait-in-stream");
  return arguments;
}

}  // namespace stress
