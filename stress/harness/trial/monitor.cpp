#include "stress/harness/trial/monitor.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <future>

#include "stress/harness/trial/epoch.hpp"
#include "stress/harness/trial/scenario.hpp"
#include "stress/harness/trial/signals.hpp"

namespace stress {
namespace {

using MonitorClock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kMonitorPeriod{5};

double SecondsSince(MonitorClock::time_point start) {
  return std::chrono::duration<double>(MonitorClock::now() - start).count();
}

/// Device memory crosses streams only within a device, so each device in use needs two streams.
int DevicesToUse(const TrialSpec& spec, int devices) {
  return std::min(devices, spec.scenario->crosses_devices ? spec.streams : spec.streams / 2);
}

Testbed SetUpTestbed(const TrialSpec& spec, int devices) {
  try {
    return {spec.threads, spec.streams, DevicesToUse(spec, devices)};
  } catch (const Violation& failure) {  // No allocator exists yet, so the machine is at fault.
    throw harness::EnvironmentError(failure.what());
  }
}

void RunEpochs(Trial& trial, Testbed& testbed) {
  for (std::uint64_t number = 0; !trial.stopping(); ++number) {
    Epoch epoch(trial, testbed, number);
    try {
      epoch.Run();
      if (const auto misuse = harness::TakeViolations(); !misuse.empty()) throw Violation({"misuse", misuse.front()});
    } catch (const Violation& violation) {
      trial.Report(violation.finding());
      while (true) pause();  // The monitor ends the process; the allocators' destructors could only hang or crash.
    }
  }
  testbed.TearDown();
}

/// Why the trial so far would prove nothing; empty if it would.
std::string WhatIsMissing(const TrialSpec& spec, const Testbed& testbed, const Counts& counts) {
  if (counts[kAllocations] == 0) return "no allocation succeeded";
  if (spec.scenario->crosses_streams && counts[kCrossStream] == 0) return "no block was reused by another stream";
  if (spec.scenario->crosses_devices && testbed.devices() > 1 && counts[kCrossDevice] == 0) {
    return "no block was reused by another device";
  }
  if (spec.scenario->needs == Needs::kGraphs) {
    if (counts[kWithinCapture] == 0) return "no block was reused within a capture";
    if (counts[kWithinSet] == 0 && spec.subject->join_graph_set) return "no block was reused within a set of graphs";
    if (counts[kAfterGraph] == 0) return "no block was reused after its graph was destroyed";
    if (counts[kBetweenBodies] == 0 && counts[kBodies] != 0 && spec.subject->join_graph_set) {
      return "no block was reused between conditional bodies";
    }
  }
  return {};
}

/// Adds the allocator call that a thread is in, if any.
bool AddCall(Trial& trial, int thread, Finding& finding) {
  const Activity::Call call = trial.activity(thread).Current();
  if (call.operation == nullptr) return false;
  finding.message += fmt::format("; thread {} is in {}", thread, call.operation);
  finding.parties.push_back({thread, call.stream, call.device});
  if (finding.block == 0 && call.block != 0) finding = trial.tracker().Explain(finding, call.block);
  return true;
}

Finding DescribeCrash(Trial& trial, const Crash& crash) {
  Finding finding("crash", SignalName(crash.signal));
  if (crash.thread >= 0 && !AddCall(trial, crash.thread, finding)) {
    finding.message += fmt::format("; thread {} is outside the allocator", crash.thread);
  }
  return finding;
}

Finding DescribeHang(Trial& trial) {
  constexpr int kMostThreadsNamed = 8;
  Finding finding("hang", fmt::format("no progress for {} s", trial.spec().timeout));
  for (int thread = 0, named = 0; thread < trial.spec().threads && named < kMostThreadsNamed; ++thread) {
    named += AddCall(trial, thread, finding) ? 1 : 0;
  }
  return finding;
}

/// Returns when the trial has ended or has a finding, and tells whether a stop request cut it short.
bool Watch(Trial& trial, const Testbed& testbed, const std::future<void>& epochs, const Pulse& pulse,
           Outcome& outcome) {
  const TrialSpec& spec = trial.spec();
  const auto start = MonitorClock::now();
  auto last_progress = start;
  bool cut_short = false;
  for (bool ended = false; !ended && !outcome.finding;) {
    ended = epochs.wait_for(kMonitorPeriod) == std::future_status::ready;
    const Counts counts = trial.Total();
    if (std::exchange(outcome.counts, counts) != counts) {
      last_progress = MonitorClock::now();
      pulse.on_progress();
    }
    outcome.seconds = SecondsSince(start);
    outcome.reason = WhatIsMissing(spec, testbed, counts);

    const double allowed = spec.seconds + (outcome.reason.empty() ? 0 : spec.Overtime());
    if (!trial.stopping() && outcome.seconds < allowed && StopRequests() > 0) cut_short = true;
    if (outcome.seconds >= allowed || cut_short) trial.Stop();
    if (const auto crash = FirstCrash()) trial.Report(DescribeCrash(trial, *crash));
    if (!ended && SecondsSince(last_progress) > spec.timeout) trial.Report(DescribeHang(trial));
    outcome.finding = trial.FirstFinding();
  }
  return cut_short;
}

}  // namespace

void RunTrial(const TrialSpec& spec, const std::function<void(const Outcome&)>& publish, const Pulse& pulse) {
  CatchStopRequests();
  Outcome outcome;
  outcome.runtime = harness::StartRuntime(spec.runtime);
  harness::SimulateLag(spec.seed);
  Testbed testbed = SetUpTestbed(spec, outcome.runtime.devices);
  Trial trial(spec);
  pulse.on_start();

  CatchCrashes();
  std::future<void> epochs = std::async(std::launch::async, [&] {
    try {
      RunEpochs(trial, testbed);
    } catch (const Violation& violation) {
      trial.Report(violation.finding());
    }
  });
  const bool cut_short = Watch(trial, testbed, epochs, pulse, outcome);
  outcome.migrations = trial.streams().CountMigrations(testbed.devices());
  outcome.footprints = trial.Footprints();

  if (outcome.finding) {
    outcome.verdict = Verdict::kViolation;
    outcome.reason.clear();
    if (const auto misuse = harness::TakeViolations(); !misuse.empty()) {
      outcome.finding->output = "simulator: " + misuse.front();
    }
    publish(outcome);
    std::_Exit(EXIT_SUCCESS);
  }

  epochs.get();
  outcome.verdict = outcome.reason.empty() ? Verdict::kClean : Verdict::kInconclusive;
  if (cut_short) {
    outcome.verdict = Verdict::kInterrupted;
    outcome.reason = fmt::format("stopped after {:.1f} of {} s, with its checks passed", outcome.seconds, spec.seconds);
  }
  publish(outcome);
}

}  // namespace stress
