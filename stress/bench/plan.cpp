#include "stress/bench/plan.hpp"

#include <fmt/format.h>

#include <set>
#include <stdexcept>

namespace bench {
namespace {

using Subjects = std::vector<const Subject*>;
using SubjectNames = std::vector<std::string>;

/// Those that --allocator names, or else the usual ones. With --baseline each brings its twin.
Subjects Choose(const Settings& settings, const std::vector<Subject>& all, const SubjectNames& usual) {
  const SubjectNames& names = settings.subjects.empty() ? usual : settings.subjects;
  Subjects found;
  for (const Subject& subject : all) {
    const bool is_twin = settings.baseline && std::any_of(names.begin(), names.end(), [&](const std::string& name) {
                           return subjects::TwinOf(name) == subject.name;
                         });
    if (!is_twin && !Names(names, subject.name)) continue;
    if (subject.unavailable.empty()) {
      found.push_back(&subject);
    } else if (is_twin || !settings.subjects.empty()) {
      throw std::runtime_error(fmt::format("--allocator {} is unavailable: {}", subject.name, subject.unavailable));
    }
  }
  return found;
}

/// With --baseline, those of ours that have bins. Otherwise all but the twins.
SubjectNames UsualForRates(const Settings& settings, const std::vector<Subject>& all) {
  SubjectNames names;
  for (const Subject& subject : all) {
    const bool is_ours = !subjects::TwinOf(subject.name).empty();
    if (settings.baseline ? is_ours && subject.has_bins : is_ours || !subject.extended) names.push_back(subject.name);
  }
  return names;
}

/// The heap, and what it is judged against.
SubjectNames UsualForFixedWork() {
  return {subjects::kHardened, subjects::kBaseline,    subjects::kHeap,    subjects::kHeapAttached,
          subjects::kCub,      subjects::kMallocAsync, subjects::kRmmPool, subjects::kRmmArena};
}

/// Those that have that kind of memory, or none if it was not asked for.
Subjects WithMemory(const Settings& settings, Subjects subjects, const std::string& memory) {
  if (!Selects(settings.memories, memory)) return {};
  KeepIf(subjects, [&](const Subject* subject) { return subject->has_pinned || memory == kDeviceOnly; });
  return subjects;
}

/// The options that save memory are measured on pixel, which has large blocks of uneven sizes.
bool IsTelling(const Subject& subject, const Workload& workload) {
  const auto is = [&subject](const char* name) {
    return subject.name == name || subject.name == subjects::TwinOf(name);
  };
  return workload.name == kPixel || (!is(subjects::kFine) && !is(subjects::kWaiting));
}

std::vector<CasePlan> PlanRates(const Settings& settings, const Subjects& subjects) {
  std::vector<CasePlan> plans;
  for (const Workload& workload : AllWorkloads()) {
    if (settings.workloads.empty() ? workload.only_when_named : !Names(settings.workloads, workload.name)) continue;
    const std::vector<std::size_t>& wanted = settings.threads.empty() ? workload.usual_threads : settings.threads;
    const std::set<std::size_t> thread_counts(wanted.begin(), wanted.end());
    for (const std::string& memory : workload.memories) {
      CasePlan plan{&workload, memory, 0, WithMemory(settings, subjects, memory)};
      if (workload.admits != nullptr) KeepIf(plan.subjects, [&](auto* subject) { return workload.admits(*subject); });
      if (settings.subjects.empty())
        KeepIf(plan.subjects, [&](auto* subject) { return IsTelling(*subject, workload); });
      for (const std::size_t threads : thread_counts) {
        plan.threads = threads;
        const bool fits = threads >= workload.min_threads && threads <= workload.max_threads;
        if (fits && !plan.subjects.empty()) plans.push_back(plan);
      }
    }
  }
  return plans;
}

std::vector<SequencePlan> PlanSequences(const Settings& settings, const Subjects& subjects) {
  std::vector<SequencePlan> plans;
  for (const Sequence& sequence : AllSequences()) {
    if (!IsNamedBy(settings.workloads, sequence.name)) continue;
    for (const std::string& memory : sequence.memories) {
      const SequencePlan plan{&sequence, memory, WithMemory(settings, subjects, memory)};
      if (!plan.subjects.empty()) plans.push_back(plan);
    }
  }
  return plans;
}

Subjects PlanPinnedMiss(const Settings& settings, const Subjects& subjects) {
  if (!Names(settings.workloads, kPinnedMiss)) return {};
  Subjects plan = WithMemory(settings, subjects, kPinnedOnly);
  // A run takes a second, and attaching changes nothing in a miss.
  KeepIf(plan, [](const Subject* subject) { return !subject->attaches; });
  return plan;
}

std::vector<ProbePlan> PlanProbes(const Settings& settings, const Subjects& subjects) {
  std::vector<ProbePlan> plans;
  for (const Probe& probe : AllProbes()) {
    ProbePlan plan{&probe, WithMemory(settings, subjects, kDeviceOnly)};
    KeepIf(plan.subjects, [&probe](const Subject* subject) { return probe.admits(*subject); });
    if (Names(settings.workloads, probe.name) && !plan.subjects.empty()) plans.push_back(plan);
  }
  return plans;
}

/// Before the run, so that its time is not lost.
void RequireWork(const Settings& settings, const Plan& plan) {
  if (plan.rates.empty() && plan.scaling.empty() && plan.sequences.empty() && plan.pinned_miss.empty() &&
      plan.probes.empty()) {
    throw std::runtime_error("no case has that workload, allocator, memory and threads");
  }
  if (plan.rates.empty() && !settings.svg.empty()) {
    throw std::runtime_error("--svg draws rates, and those workloads give none");
  }
  const bool has_peaks = std::any_of(plan.sequences.begin(), plan.sequences.end(),
                                     [](const SequencePlan& one) { return IsOfPeaks(one.sequence->name); });
  if (!settings.peaks_svg.empty() && (plan.rates.empty() || !has_peaks)) {
    throw std::runtime_error("--peaks-svg needs both peaks and rates, as from --workload peaks,pairs");
  }
}

}  // namespace

Plan MakePlan(const Settings& settings, const std::vector<Subject>& all) {
  Plan plan;
  const Subjects for_rates = Choose(settings, all, UsualForRates(settings, all));
  plan.rates = PlanRates(settings, for_rates);
  if (Selects(settings.workloads, kPixel)) plan.median_event = for_rates;
  KeepIf(plan.median_event, [](const Subject* subject) { return IsCache(*subject); });
  if (Names(settings.workloads, kScaling) || Names(settings.workloads, kScalingStreams)) {
    plan.scaling = Choose(settings, all, {subjects::kHardened, subjects::kCub});
  }
  const Subjects for_fixed_work = Choose(settings, all, UsualForFixedWork());
  plan.sequences = PlanSequences(settings, for_fixed_work);
  plan.pinned_miss = PlanPinnedMiss(settings, for_fixed_work);
  plan.probes = PlanProbes(settings, for_fixed_work);
  RequireWork(settings, plan);
  return plan;
}

}  // namespace bench
