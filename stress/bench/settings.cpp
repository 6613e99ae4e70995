#include "stress/bench/settings.hpp"

#include <CLI/CLI.hpp>
#include <map>

#include "stress/bench/bytes.hpp"
#include "stress/bench/probe.hpp"
#include "stress/bench/sequence.hpp"
#include "stress/bench/subject.hpp"
#include "stress/bench/workload.hpp"
#include "stress/common/flag_values.hpp"
#include "stress/common/parse.hpp"
#include "stress/common/program.hpp"

namespace bench {
namespace {

template <typename Target, typename Number>
CLI::Option* AddNumber(CLI::App& app, const char* flag, Target& target, Number low, Number high, const char* help) {
  const auto read = [=, &target](const std::string& text) { target = stress::NumberInRange(flag, text, low, high); };
  return app.add_option_function<std::string>(flag, read, help)->type_name(std::is_integral_v<Number> ? "N" : "S");
}

void AddCounts(CLI::App& app, const char* flag, std::vector<std::size_t>& target, std::size_t low, std::size_t high,
               const char* help) {
  const auto read = [=, &target](const std::vector<std::string>& texts) {
    target.clear();
    for (const std::string& text : texts) target.push_back(stress::NumberInRange(flag, text, low, high));
  };
  app.add_option_function<std::vector<std::string>>(flag, read, help)
      ->type_name("N")
      ->delimiter(',')
      ->allow_extra_args(false);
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

CLI::Option* AddFile(CLI::App& app, const char* flag, std::string& target, const char* help) {
  const auto named = [](const std::string& text) { return std::string(text.empty() ? "needs a file name" : ""); };
  return app.add_option(flag, target, help)->type_name("FILE")->check(named);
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
  for (const Sequence& sequence : AllSequences()) workloads.push_back(sequence.name);
  for (const Probe& probe : AllProbes()) workloads.push_back(probe.name);
  workloads.insert(workloads.end(), {kPeaks, kPinnedMiss, kScaling, kScalingStreams});
  AddNames(app, "--workload", settings.workloads, workloads, "Workloads (default: the first group of --list)");
  AddNames(app, "--allocator", settings.subjects, NamesOf(subjects::Measured()),
           "Allocators (default: all that apply)");
  AddNames(app, "--memory", settings.memories, {kDeviceOnly, kPinnedOnly, kBothMemories},
           "device, pinned, or both at once (default: all that apply)");
  AddCounts(app, "--threads", settings.threads, 1, 1024, "Thread counts (default: each workload's own, up to 64)");
}

void AddTiming(CLI::App& app, Settings& settings) {
  auto* seconds =
      AddNumber(app, "--seconds", settings.seconds, 0.001, 3600.0, "Length of a timed window (default: 0.05)");
  AddNumber(app, "--budget", settings.budget, 0.1, 86400.0,
            "Size the windows so that all the rates take about this long")
      ->excludes(seconds);
  AddNumber(app, "--repeats", settings.repeats, 1, 1000, "Windows for each allocator (default: 5)");
  AddNumber(app, "--runs", settings.runs, 1, 1000, "Runs of each workload that does fixed work (default: 3)");
  AddNumber(app, "--live-blocks", settings.live_blocks, 100UL, 100'000'000UL,
            "For scaling: the most live blocks (default: 1000000)");
  AddNumber(app, "--short-lived", settings.short_lived, 10UL, 100'000'000UL,
            "For scaling: short-lived threads (default: 20000)");
  AddCounts(app, "--streams", settings.streams, 2, 1'000'000,
            "For scaling: stream counts (default: 10,100,1000,10000)");
}

void AddCharts(CLI::App& app, Settings& settings) {
  AddFile(app, "--svg", settings.svg, "Draw the rates");
  AddFile(app, "--peaks-svg", settings.peaks_svg, "Draw peak memory against rate");
}

CLI::App& AddCommand(CLI::App& app, Settings& settings, Settings::Command command, const char* name, const char* help) {
  return *app.add_subcommand(name, help)->callback([&settings, command] { settings.command = command; });
}

void AddChart(CLI::App& app, Settings& settings) {
  CLI::App& chart =
      AddCommand(app, settings, Settings::Command::kChart, "chart", "Print the ratios of a stored report, and draw it");
  AddFile(chart, "report", settings.input, "A file written by --json, or - for standard input")->required();
  AddSelection(chart, settings);
  AddCharts(chart, settings);
}

void AddReplay(CLI::App& app, Settings& settings) {
  CLI::App& replay = AddCommand(app, settings, Settings::Command::kReplay, "replay",
                                "Compare allocators and bins on a trace, and recommend settings");
  replay.preparse_callback([&app, &settings](std::size_t /*arguments*/) {
    if (app.count("--runtime") == 0) settings.runtime = harness::RuntimeKind::kSimulated;
  });
  AddFile(replay, "trace", settings.input, "A trace, an RMM log, or - for standard input")->required();
  AddRuntime(replay, settings, "simulated (default), cuda, contexts or auto");
  AddNames(replay, "--allocator", settings.subjects,
           {subjects::kHardened, subjects::kCub, subjects::kCubPatched, subjects::kSingleLock, subjects::kMallocAsync,
            subjects::kDriver},
           "Allocators (default: hardened, with cub for device memory and single-lock for the others)");
  replay
      .add_option("--bins", settings.bins,
                  "heap[,cap=BYTES] or GROWTH,MIN_BIN,MAX_BIN[,fine][,exact=BYTES][,cap=BYTES]; may be repeated")
      ->type_name("BINS")
      ->allow_extra_args(false);
  replay
      .add_option_function<std::string>(
          "--gpu-memory",
          [&settings](const std::string& size) {
            settings.gpu_memory = stress::SizeInRange("--gpu-memory", size, kMiB, 1024 * kGiB);
          },
          "The simulated GPU's size, such as 24G, in powers of 1024 (default: 64G)")
      ->type_name("SIZE");
  replay
      .add_option_function<std::string>(
          "--threads", [&settings](const std::string& mode) { settings.keep_threads = mode == "keep"; },
          "keep: a thread for each traced one; merge: one for all (default: keep, unless that is slow)")
      ->type_name("MODE")
      ->check(CLI::IsMember({"keep", "merge"}).description(""));
  AddFile(replay, "--html", settings.html, "Write a page with timelines and the waste of each size class");
}

void AddRecord(CLI::App& app, Settings& settings) {
  CLI::App& record = AddCommand(app, settings, Settings::Command::kRecord, "record",
                                "Trace the pixel workload, and print its peaks of requested bytes");
  AddFile(record, "trace", settings.output, "The file to write")->required();
  AddRuntime(record, settings, "auto (default), cuda, contexts or simulated");
  AddNumber(record, "--threads", settings.recorded_threads, 1UL, 1024UL, "Threads (default: 4)");
  AddNumber(record, "--seconds", settings.seconds, 0.001, 3600.0, "Length of the run (default: 0.05)");
}

/// The parser takes the benchmark's own flags before any command. An output must not then go unwritten in silence.
void RefuseUnwrittenOutputs(const Settings& settings) {
  using Command = Settings::Command;
  if (settings.command == Command::kMeasure) return;
  if (!settings.json.empty()) throw stress::UsageError("--json applies only to a run of the benchmark");
  if (settings.command != Command::kChart && !(settings.svg.empty() && settings.peaks_svg.empty())) {
    throw stress::UsageError("--svg and --peaks-svg apply only to a run of the benchmark, and to chart");
  }
}

}  // namespace

std::optional<Settings> ParseCommandLine(int argc, const char* const* argv) {
  Settings settings;
  CLI::App app("Compares caching allocators, interleaved in one process.", "allocator-bench");
  app.footer("An output of - is standard output.\nExit status: 0 done, 2 bad usage, input or environment.");
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", "allocator-bench " + stress::ProgramVersion(), "Print the release");
  const auto* list = app.add_flag("--list", "List the workloads and allocators");
  AddRuntime(app, settings, "auto (default), cuda, contexts or simulated");
  AddSelection(app, settings);
  app.add_flag("--baseline", settings.baseline, "Measure each of our variants beside its twin from another release");
  AddTiming(app, settings);
  AddFile(app, "--json", settings.json, "Write a report, and keep it up to date during the run");
  AddCharts(app, settings);
  AddChart(app, settings);
  AddReplay(app, settings);
  AddRecord(app, settings);

  if (!stress::Parse(app, argc, argv)) return std::nullopt;
  if (list->count() != 0) settings.command = Settings::Command::kList;
  RefuseUnwrittenOutputs(settings);
  return settings;
}

}  // namespace bench
