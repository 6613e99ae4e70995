#include "stress/bench/settings.hpp"

#include <CLI/CLI.hpp>
#include <map>
#include <stdexcept>

#include "stress/bench/subject.hpp"
#include "stress/bench/workload.hpp"

namespace bench {
namespace {

/// Unlike CLI::Range, it refuses NaN, and a negative number for an unsigned option.
CLI::Validator Between(double low, double high, const std::string& range) {
  const auto check = [=](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    return *end == '\0' && value >= low && value <= high ? "" : "must be from " + range + ", not '" + text + "'";
  };
  return {check, ""};
}

template <typename Items>
std::vector<std::string> NamesOf(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.push_back(item.name);
  return names;
}

void AddNames(CLI::App& app, const char* flag, std::vector<std::string>& target, const std::vector<std::string>& known,
              const char* help) {
  app.add_option(flag, target, help)
      ->type_name("NAME")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(known).description(""));
}

void AddFile(CLI::App& app, const char* flag, std::string& target, const char* help) {
  const auto named = [](const std::string& text) { return std::string(text.empty() ? "needs a file name" : ""); };
  app.add_option(flag, target, help)->type_name("FILE")->check(named);
}

void AddRuntime(CLI::App& app, Settings& settings, const char* help) {
  using harness::RuntimeKind;
  static const std::map<std::string, RuntimeKind> kinds{{"auto", RuntimeKind::kAuto},
                                                        {"cuda", RuntimeKind::kCuda},
                                                        {"contexts", RuntimeKind::kContexts},
                                                        {"simulated", RuntimeKind::kSimulated}};
  const auto choose = [&settings](const std::string& name) { settings.runtime = kinds.at(name); };
  app.add_option_function<std::string>("--runtime", choose, help)
      ->type_name("NAME")
      ->check(CLI::IsMember(kinds).description(""));
}

void AddSelection(CLI::App& app, Settings& settings) {
  std::vector<std::string> workloads = NamesOf(AllWorkloads());
  workloads.emplace_back(kScaling);
  AddNames(app, "--workload", settings.workloads, workloads, "Workloads (default: all but scaling)");
  AddNames(app, "--allocator", settings.subjects, NamesOf(AllSubjects()), "Allocators (default: all that apply)");
  AddNames(app, "--memory", settings.memories, {kDeviceOnly, kPinnedOnly, kBothMemories},
           "device, pinned, or both at once (default: all that apply)");
  app.add_option("--threads", settings.threads, "Thread counts (default: 1,2,4,8,16,32)")
      ->type_name("N")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(Between(1, 1024, "1 to 1024"));
}

void AddTiming(CLI::App& app, Settings& settings) {
  auto* seconds = app.add_option("--seconds", settings.seconds, "Length of a timed window (default: 0.05)")
                      ->type_name("S")
                      ->check(Between(0.001, 3600, "0.001 to 3600"));
  app.add_option_function<double>(
         "--budget", [&settings](double total) { settings.budget = total; },
         "Size the windows so that all the rates take about this long")
      ->type_name("S")
      ->check(Between(0.1, 86400, "0.1 to 86400"))
      ->excludes(seconds);
  app.add_option("--repeats", settings.repeats, "Windows for each allocator (default: 5)")
      ->type_name("N")
      ->check(Between(1, 1000, "1 to 1000"));
  app.add_option("--live-blocks", settings.live_blocks, "For scaling: the most live blocks (default: 1000000)")
      ->type_name("N")
      ->check(Between(100, 1e8, "100 to 100000000"));
  app.add_option("--short-lived", settings.short_lived, "For scaling: short-lived threads (default: 20000)")
      ->type_name("N")
      ->check(Between(10, 1e8, "10 to 100000000"));
}

}  // namespace

std::optional<Settings> ParseCommandLine(int argc, const char* const* argv) {
  Settings settings;
  CLI::App app("Compares caching allocators, interleaved in one process.", "allocator-bench");
  app.footer("Exit status: 0 done, 2 bad usage, input or environment.");
  app.require_subcommand(0, 1);
  const auto* list = app.add_flag("--list", "List the workloads and allocators");
  AddRuntime(app, settings, "auto (default), cuda, contexts or simulated");
  AddSelection(app, settings);
  AddTiming(app, settings);
  AddFile(app, "--json", settings.json, "Write a report, and keep it up to date during the run");
  AddFile(app, "--svg", settings.svg, "Draw the rates");

  CLI::App& chart = *app.add_subcommand("chart", "Print the ratios of a stored report, and draw its rates");
  chart.add_option("report", settings.input, "A file written by --json")->required()->type_name("FILE");
  AddSelection(chart, settings);
  AddFile(chart, "--svg", settings.svg, "Draw the rates");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(error.what());
  }
  if (list->count() != 0) settings.command = Settings::Command::kList;
  if (chart.parsed()) settings.command = Settings::Command::kChart;
  return settings;
}

}  // namespace bench
