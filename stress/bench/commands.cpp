// Turns the settings into cases, runs them and writes the reports.
#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <set>
#include <stdexcept>

#include "stress/bench/kernel.hpp"
#include "stress/bench/measure.hpp"
#include "stress/bench/settings.hpp"
#include "stress/common/files.hpp"
#include "stress/runtime/work.hpp"

namespace bench {
namespace {

template <typename Item, typename Wanted>
bool Names(const std::vector<Item>& list, const Wanted& wanted) {
  return std::find(list.begin(), list.end(), wanted) != list.end();
}

template <typename Item, typename Wanted>
bool Selects(const std::vector<Item>& list, const Wanted& wanted) {
  return list.empty() || Names(list, wanted);
}

template <typename Item, typename Predicate>
void KeepIf(std::vector<Item>& items, Predicate keep) {
  items.erase(std::stable_partition(items.begin(), items.end(), keep), items.end());
}

void Show(const std::string& text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

unsigned UsableCpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return std::thread::hardware_concurrency();
  return static_cast<unsigned>(CPU_COUNT(&cpus));
}

/// With --baseline each brings its twin. Throws if one is unavailable.
std::vector<Subject> FindSubjects(const Settings& settings, const std::vector<std::string>& names) {
  std::vector<Subject> found;
  for (const Subject& subject : subjects::Measured()) {
    const auto brings_it = [&](const std::string& name) {
      return name == subject.name || (settings.baseline && subjects::TwinOf(name) == subject.name);
    };
    if (std::none_of(names.begin(), names.end(), brings_it)) continue;
    if (!subject.unavailable.empty()) {
      throw std::runtime_error(fmt::format("--allocator {} is unavailable: {}", subject.name, subject.unavailable));
    }
    found.push_back(subject);
  }
  return found;
}

std::vector<Subject> SubjectsForRates(const Settings& settings) {
  if (!settings.subjects.empty()) return FindSubjects(settings, settings.subjects);
  std::vector<std::string> names;
  for (const Subject& subject : subjects::Measured()) {
    const bool has_twin = !subjects::TwinOf(subject.name).empty();
    const bool is_twin = subject.extended && subject.has_bins && !has_twin;
    if (has_twin || (!is_twin && subject.unavailable.empty() && !settings.baseline)) names.push_back(subject.name);
  }
  return FindSubjects(settings, names);
}

std::vector<Subject> SubjectsForScaling(const Settings& settings) {
  const std::vector<std::string> usual{subjects::kHardened, subjects::kCub};
  return FindSubjects(settings, settings.subjects.empty() ? usual : settings.subjects);
}

/// By default the heap, and what it is judged against.
std::vector<Subject> SubjectsForFixedWork(const Settings& settings) {
  if (!settings.subjects.empty()) return FindSubjects(settings, settings.subjects);
  const std::vector<std::string> usual{subjects::kHardened, subjects::TwinOf(subjects::kHardened),
                                       subjects::kHeap,     subjects::kHeapAttached,
                                       subjects::kCub,      subjects::kMallocAsync,
                                       subjects::kRmmPool,  subjects::kRmmArena};
  std::vector<std::string> names;
  for (const Subject& subject : subjects::Measured()) {
    if (Names(usual, subject.name) && subject.unavailable.empty()) names.push_back(subject.name);
  }
  return FindSubjects(settings, names);
}

/// The options that save memory are measured on pixel, which has large blocks of uneven sizes.
bool IsTelling(const Subject& subject, const Workload& workload) {
  const auto is = [&subject](const char* name) {
    return subject.name == name || subject.name == subjects::TwinOf(name);
  };
  return workload.name == kPixel || (!is(subjects::kFine) && !is(subjects::kWaiting));
}

/// It counts its blocks, and can be flushed.
bool IsCache(const Subject& subject) { return subject.has_bins || subject.has_heap; }

std::vector<CasePlan> PlanCases(const Settings& settings, const std::vector<Subject>& subjects) {
  std::set<std::size_t> thread_counts(settings.threads.begin(), settings.threads.end());
  if (thread_counts.empty()) thread_counts = {1, 2, 4, 8, 16, 32};
  std::vector<CasePlan> plans;
  for (const Workload& workload : AllWorkloads()) {
    for (const std::string& memory : workload.memories) {
      if (!Selects(settings.workloads, workload.name) || !Selects(settings.memories, memory)) continue;
      CasePlan plan{&workload, memory};
      for (const Subject& subject : subjects) {
        const bool telling = IsTelling(subject, workload) || !settings.subjects.empty();
        if (telling && (subject.has_pinned || memory == kDeviceOnly)) plan.subjects.push_back(&subject);
      }
      for (const std::size_t threads : thread_counts) {
        plan.threads = threads;
        if (threads >= workload.min_threads && !plan.subjects.empty()) plans.push_back(plan);
      }
    }
  }
  return plans;
}

/// Those that have that kind of memory, or none if it was not asked for.
std::vector<const Subject*> WithMemory(const Settings& settings, const std::vector<Subject>& subjects,
                                       const std::string& memory) {
  std::vector<const Subject*> found;
  for (const Subject& subject : subjects) {
    if (Selects(settings.memories, memory) && (subject.has_pinned || memory == kDeviceOnly)) found.push_back(&subject);
  }
  return found;
}

struct SequencePlan {
  const Sequence* sequence;
  std::string memory;
  std::vector<const Subject*> subjects;
};

bool NamesSequence(const Settings& settings, const Sequence& sequence) {
  return Names(settings.workloads, sequence.name) || Names(settings.workloads, sequence.group);
}

std::vector<SequencePlan> PlanSequences(const Settings& settings, const std::vector<Subject>& subjects) {
  std::vector<SequencePlan> plans;
  for (const Sequence& sequence : AllSequences()) {
    for (const std::string& memory : sequence.memories) {
      const SequencePlan plan{&sequence, memory, WithMemory(settings, subjects, memory)};
      if (NamesSequence(settings, sequence) && !plan.subjects.empty()) plans.push_back(plan);
    }
  }
  return plans;
}

std::vector<const Subject*> PlanPinnedMiss(const Settings& settings, const std::vector<Subject>& subjects) {
  if (!Names(settings.workloads, kPinnedMiss)) return {};
  std::vector<const Subject*> plan = WithMemory(settings, subjects, kPinnedOnly);
  // A run takes a second, and attaching does nothing for a miss. No allocator cannot miss.
  KeepIf(plan, [](const Subject* subject) { return !subject->attaches && subject->name != subjects::kNone; });
  return plan;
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

void SaveJson(const Settings& settings, const Results& results) {
  if (!settings.json.empty()) stress::WriteAtomically(settings.json, FormatJson(results));
}

void MeasureRates(const Settings& settings, const std::vector<CasePlan>& plans, Results& results) {
  const Clock::time_point start = Clock::now();
  for (std::size_t next = 0; next < plans.size(); ++next) {
    Seconds window(settings.seconds);
    if (settings.budget) {
      const double repeats = settings.repeats * (settings.baseline ? 1.5 : 1);  // A ratio in doubt takes more.
      window = WindowWithin(Seconds(*settings.budget) - (Clock::now() - start), plans, next, repeats);
    }
    results.cases.push_back(MeasureCase(plans[next], window * plans[next].workload->window_scale, settings.repeats));
    Show(FormatCase(results.cases.back()));
    SaveJson(settings, results);
  }
}

void MeasureScaling(const Settings& settings, const Subject& subject, Results& results) {
  const Seconds window(settings.seconds);
  for (const std::size_t count : settings.streams) {
    if (IsCache(subject)) results.many_streams.push_back(MeasureManyStreams(subject, count, window, settings.repeats));
    SaveJson(settings, results);
  }
  if (!Names(settings.workloads, kScaling)) return;
  for (auto& cost : MeasureLiveBlocks(subject, settings.live_blocks, window, settings.repeats)) {
    results.live_blocks.push_back(cost);
  }
  if (subject.attaches) return;  // It keeps its streams for life.
  for (auto& cost : MeasureChurn(subject, settings.short_lived)) results.churn.push_back(cost);
}

void MeasureSequences(const Settings& settings, const std::vector<SequencePlan>& plans, Results& results) {
  // A simulated kernel otherwise ends at once, and no freed block would ever be pending.
  if (!plans.empty()) harness::SimulateLag(/*seed=*/1);
  for (const auto& [sequence, memory, subjects] : plans) {
    results.sequences.push_back(MeasureSequence(*sequence, memory, subjects, settings.runs));
    Show(FormatCase(results.sequences.back()));
    SaveJson(settings, results);
  }
}

}  // namespace

void MeasureCommand(const Settings& settings) {
  for (const std::string& path : {settings.json, settings.svg}) {
    if (!path.empty()) stress::CheckWritable(path);
  }
  const harness::RuntimeInfo runtime = harness::StartRuntime({settings.runtime, 1});
  const std::vector<Subject> subjects = SubjectsForRates(settings);
  const std::vector<CasePlan> plans = PlanCases(settings, subjects);
  const bool scaling = Names(settings.workloads, kScaling) || Names(settings.workloads, kScalingStreams);
  const std::vector<Subject> fixed_work_subjects = SubjectsForFixedWork(settings);
  const std::vector<SequencePlan> sequences = PlanSequences(settings, fixed_work_subjects);
  const std::vector<const Subject*> miss = PlanPinnedMiss(settings, fixed_work_subjects);
  if (plans.empty() && !scaling && sequences.empty() && miss.empty()) {
    throw std::runtime_error("no case has that workload, allocator, memory and threads");
  }
  if (plans.empty() && !settings.svg.empty())
    throw std::runtime_error("--svg draws rates, and those workloads give none");

  Results results;
  results.runtime = runtime.description;
  results.cpus = UsableCpus();
  if (runtime.kind == harness::RuntimeKind::kCuda) results.layer_ns_per_call = MeasureLayerCost();
  Show(runtime.description + (runtime.physical_gpus == 0 ? " (its rates say nothing about a GPU's)\n" : "\n"));

  for (const Subject& subject : subjects) {
    if (!IsCache(subject) || !Selects(settings.workloads, kPixel)) continue;
    results.median_pixel_event.push_back(MeasureMedianEvent(subject));
  }
  MeasureRates(settings, plans, results);
  if (scaling) {
    for (const Subject& subject : SubjectsForScaling(settings)) MeasureScaling(settings, subject, results);
  }
  MeasureSequences(settings, sequences, results);
  if (!miss.empty()) results.pinned_miss = MeasurePinnedMiss(miss, settings.runs);
  Show(FormatSummary(results));
  SaveJson(settings, results);
  if (!settings.svg.empty()) stress::WriteAtomically(settings.svg, DrawChart(results));
}

void ListCommand() {
  constexpr const char* kRow = "  {:<19}{}\n";
  fmt::print("Workloads:\n");
  for (const Workload& workload : AllWorkloads()) fmt::print(kRow, workload.name, workload.summary);
  fmt::print("Workloads that run only when named:\n");
  for (const Sequence& sequence : AllSequences()) fmt::print(kRow, sequence.name, sequence.summary);
  fmt::print(kRow, kPeaks, "all from random to pixel-8: peak reserved over peak requested");
  fmt::print(kRow, kPinnedMiss, "how long another thread's records stall while 1 GiB of pinned memory is allocated");
  fmt::print(kRow, kScaling,
             "time and bookkeeping with many live blocks, and over many short-lived threads and streams");
  fmt::print(kRow, kScalingStreams, "a part of scaling: flushes, misses and the destructor after many streams");
  fmt::print("Allocators:\n");
  for (const Subject& subject : subjects::Measured()) fmt::print(kRow, subject.name, subject.summary);
}

void ChartCommand(const Settings& settings) try {
  if (!std::filesystem::exists(settings.input)) throw std::runtime_error("no such file");
  Results results = ParseJson(stress::ReadFile(settings.input));
  KeepIf(results.cases, [&](const Case& one) {
    return Selects(settings.workloads, one.workload) && Selects(settings.memories, one.memory) &&
           Selects(settings.threads, one.threads);
  });
  for (Case& one : results.cases) {
    KeepIf(one.subjects, [&](const Measurement& row) { return Selects(settings.subjects, row.subject); });
  }
  if (!settings.svg.empty()) stress::WriteAtomically(settings.svg, DrawChart(results));
  Show(FormatSummary(results));
} catch (const std::runtime_error& error) {
  throw std::runtime_error(settings.input + ": " + error.what());
}

}  // namespace bench
