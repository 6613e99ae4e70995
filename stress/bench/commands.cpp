// Runs what the settings ask for, and writes the reports.
#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "stress/bench/kernel.hpp"
#include "stress/bench/outputs.hpp"
#include "stress/bench/plan.hpp"
#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/work.hpp"

namespace bench {
namespace {

unsigned UsableCpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return std::thread::hardware_concurrency();
  return static_cast<unsigned>(CPU_COUNT(&cpus));
}

/// Shares the time that is left among the cases that are left.
Seconds WindowWithin(Seconds left, const std::vector<CasePlan>& plans, std::size_t next, double repeats) {
  constexpr double kUntimedWindows = 4;  // Warming up, latencies, overruns and releasing the caches.
  constexpr Seconds kShortest{0.005};
  double windows = 0;
  for (; next < plans.size(); ++next) {
    const auto subjects = static_cast<double>(plans[next].subjects.size());
    windows += subjects * plans[next].workload->window_scale * (repeats + kUntimedWindows);
  }
  return std::max(left / windows, kShortest);
}

void UpdateReport(const Outputs& outputs, const Results& results) {
  if (outputs.json) outputs.json->Update(FormatJson(results));
}

/// If either cannot be drawn, neither is written.
void SaveCharts(const Outputs& outputs, const Results& results) {
  const std::string peaks = outputs.peaks_svg ? DrawPeaksChart(results) : "";
  if (outputs.svg) outputs.svg->Finish(DrawChart(results));
  if (outputs.peaks_svg) outputs.peaks_svg->Finish(peaks);
}

void MeasureRates(const Settings& settings, const Outputs& outputs, const std::vector<CasePlan>& plans,
                  Results& results) {
  const Clock::time_point start = Clock::now();
  for (std::size_t next = 0; next < plans.size(); ++next) {
    Seconds window(settings.seconds);
    if (settings.budget) {
      const double repeats = settings.repeats * (settings.baseline ? 1.5 : 1);  // A ratio in doubt takes more.
      window = WindowWithin(Seconds(*settings.budget) - (Clock::now() - start), plans, next, repeats);
    }
    results.cases.push_back(MeasureCase(plans[next], window * plans[next].workload->window_scale, settings.repeats));
    outputs.Show(FormatCase(results.cases.back()));
    UpdateReport(outputs, results);
  }
}

void MeasureScaling(const Settings& settings, const Outputs& outputs, const Subject& subject, Results& results) {
  const Seconds window(settings.seconds);
  for (const std::size_t count : settings.streams) {
    if (IsCache(subject)) results.many_streams.push_back(MeasureManyStreams(subject, count, window, settings.repeats));
    UpdateReport(outputs, results);
  }
  if (!Names(settings.workloads, kScaling)) return;
  for (auto& cost : MeasureLiveBlocks(subject, settings.live_blocks, window, settings.repeats)) {
    results.live_blocks.push_back(cost);
  }
  if (subject.attaches) return;  // It keeps its streams for life.
  for (auto& cost : MeasureChurn(subject, settings.short_lived)) results.churn.push_back(cost);
}

void MeasureSequences(const Settings& settings, const Outputs& outputs, const std::vector<SequencePlan>& plans,
                      Results& results) {
  // A simulated kernel otherwise ends at once, and no freed block would ever be pending.
  if (!plans.empty()) harness::SimulateLag(/*seed=*/1);
  for (const auto& [sequence, memory, subjects] : plans) {
    results.sequences.push_back(MeasureSequence(*sequence, memory, subjects, settings.runs));
    outputs.Show(FormatCase(results.sequences.back()));
    UpdateReport(outputs, results);
  }
}

void MeasureProbes(const Settings& settings, const Outputs& outputs, const std::vector<ProbePlan>& plans,
                   Results& results) {
  for (const auto& [probe, subjects] : plans) {
    results.probes.push_back(MeasureProbe(*probe, subjects, settings.runs));
    UpdateReport(outputs, results);
  }
}

/// Drops what the settings do not select.
void Narrow(const Settings& settings, Results& results) {
  const auto selected = [&settings](const auto& row) { return Selects(settings.subjects, row.subject); };
  KeepIf(results.cases, [&](const Case& one) {
    return Selects(settings.workloads, one.workload) && Selects(settings.memories, one.memory) &&
           Selects(settings.threads, one.threads);
  });
  for (Case& one : results.cases) KeepIf(one.subjects, selected);
  KeepIf(results.sequences, [&](const SequenceCase& one) {
    return (settings.workloads.empty() || IsNamedBy(settings.workloads, one.workload)) &&
           Selects(settings.memories, one.memory);
  });
  for (SequenceCase& one : results.sequences) KeepIf(one.subjects, selected);
  KeepIf(results.pinned_miss, [&](const MissCost& row) {
    return Selects(settings.workloads, kPinnedMiss) && Selects(settings.memories, kPinnedOnly) && selected(row);
  });
  KeepIf(results.probes, [&](const ProbeCase& one) {
    return Selects(settings.workloads, one.workload) && Selects(settings.memories, kDeviceOnly);
  });
  for (ProbeCase& one : results.probes) KeepIf(one.subjects, selected);
}

}  // namespace

void MeasureCommand(const Settings& settings) {
  const Outputs outputs(settings);
  const harness::RuntimeInfo runtime = harness::StartRuntime({settings.runtime, 1});
  // The layer's cost would fall on each allocator by its number of calls, and on some peers not at all.
  std::optional<harness::ScopedBypass> bypass;
  if (runtime.kind == harness::RuntimeKind::kCuda) bypass.emplace();
  const std::vector<Subject> subjects = subjects::Measured();
  const Plan plan = MakePlan(settings, subjects);

  Results results;
  results.runtime = runtime.description;
  results.cpus = UsableCpus();
  if (bypass) results.layer_ns_per_call = MeasureLayerCost();
  outputs.Show(runtime.description + (runtime.physical_gpus == 0 ? " (its rates say nothing about a GPU's)\n" : "\n"));

  for (const Subject* subject : plan.median_event) results.median_pixel_event.push_back(MeasureMedianEvent(*subject));
  MeasureRates(settings, outputs, plan.rates, results);
  for (const Subject* subject : plan.scaling) MeasureScaling(settings, outputs, *subject, results);
  MeasureSequences(settings, outputs, plan.sequences, results);
  if (!plan.pinned_miss.empty()) results.pinned_miss = MeasurePinnedMiss(plan.pinned_miss, settings.runs);
  MeasureProbes(settings, outputs, plan.probes, results);
  outputs.Show(FormatSummary(results));
  if (outputs.json) outputs.json->Finish(FormatJson(results));
  SaveCharts(outputs, results);
}

void ListCommand() {
  constexpr const char* kRow = "  {:<24}{}\n";
  for (const bool only_when_named : {false, true}) {
    fmt::print("Workloads{}:\n", only_when_named ? " that run only when named" : "");
    for (const Workload& workload : AllWorkloads()) {
      if (workload.only_when_named == only_when_named) fmt::print(kRow, workload.name, workload.summary);
    }
  }
  for (const Probe& probe : AllProbes()) fmt::print(kRow, probe.name, probe.summary);
  for (const Sequence& sequence : AllSequences()) fmt::print(kRow, sequence.name, sequence.summary);
  fmt::print(kRow, kPeaks, "all from random to pixel-8: peak reserved over peak requested");
  fmt::print(kRow, kPinnedMiss, "how long another thread's records stall while 1 GiB of pinned memory is allocated");
  fmt::print(kRow, kScaling,
             "time and bookkeeping with many live blocks, and over many short-lived threads and streams");
  fmt::print(kRow, kScalingStreams, "a part of scaling: flushes, misses and the destructor after many streams");
  fmt::print("Allocators:\n");
  for (const Subject& subject : subjects::Measured()) {
    fmt::print(kRow, subject.name, subject.summary);
    if (!subject.unavailable.empty()) fmt::print(kRow, "", "unavailable: " + subject.unavailable);
  }
}

void ChartCommand(const Settings& settings) {
  const Outputs outputs(settings);
  Results results = ReadResults(settings.input);
  Narrow(settings, results);
  SaveCharts(outputs, results);
  outputs.Show(FormatSummary(results));
}

}  // namespace bench
