#include "stress/harness/cli/console.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <sstream>
#include <tuple>

#include "stress/harness/scenarios/catalogue.hpp"

namespace stress {
namespace {

constexpr std::size_t kFindingsInFull = 3;
constexpr const char* kClearLine = "\r\x1b[K";

bool ShowsProgress() { return isatty(STDERR_FILENO) != 0; }

void PrintEvidence(const Finding& finding) {
  if (finding.block != 0) Say(fmt::format("  block: {:#x}", finding.block));
  for (const Party& party : finding.parties) Say("  involved: " + ToString(party));
  if (!finding.history.empty()) Say("  last operations on the block:");
  for (const std::string& entry : finding.history) Say("    " + entry);
  std::istringstream output(finding.output);
  for (std::string line; std::getline(output, line);) Say("  | " + line);
}

struct Row {
  const TrialSpec* spec = nullptr;
  std::size_t trials = 0;
  Tally tally;
  Counts counts{};
};

/// One row for each scenario and thread count.
auto Tabulate(const Run& run) {
  std::map<std::pair<const Scenario*, int>, Row> rows;
  for (const TrialResult& result : run.results) {
    Row& row = rows[{result.spec.scenario, result.spec.threads}];
    row.spec = &result.spec;
    ++row.trials;
    row.tally.Add(result.outcome.verdict);
    for (std::size_t count = 0; count < row.counts.size(); ++count) row.counts[count] += result.outcome.counts[count];
  }
  return rows;
}

template <typename... Cells>
void PrintRow(const Cells&... cells) {
  Say(fmt::format("{:<17}{:>8}{:>8}{:>7}{:>6}{:>11}{:>12}{:>13}{:>13}{:>8}", cells...));
}

/// The footprints of one trial that share a kind of memory and a kind of stream.
struct FootprintRow {
  Footprint total;
  Footprint worst;
};

/// For each thread count, kind of memory and kind of stream, the trial that reserved most.
auto TabulateFootprints(const Run& run) {
  using Rows = std::map<std::tuple<int, std::string, std::string>, FootprintRow>;
  Rows largest;
  for (const TrialResult& result : run.results) {
    Rows rows;
    for (const Footprint& footprint : result.outcome.footprints) {
      FootprintRow& row = rows[{result.spec.threads, footprint.memory, footprint.streams}];
      if (row.total.in_flight == 0 || footprint.Ratio() > row.worst.Ratio()) row.worst = footprint;
      row.total.in_flight += footprint.in_flight;
      row.total.reserved += footprint.reserved;
    }
    for (const auto& [key, row] : rows) {
      if (row.total.reserved >= largest[key].total.reserved) largest[key] = row;
    }
  }
  return largest;
}

void PrintFootprints(const Run& run) {
  const auto rows = TabulateFootprints(run);
  if (rows.empty()) return;
  Say("\nblocks in soak    threads  in flight  reserved  ratio  worst calls");
  for (const auto& [key, row] : rows) {
    const auto& [threads, memory, streams] = key;
    Say(fmt::format("{}, {:<9}{:>8}{:>11}{:>10}{:>7.2f}  {:.2f} by {}", memory, streams, threads, row.total.in_flight,
                    row.total.reserved, row.total.Ratio(), row.worst.Ratio(), row.worst.calls));
  }
}

void PrintWhatWasExercised(const Run& run) {
  const auto total = [&](Count count) {
    std::uint64_t sum = 0;
    for (const TrialResult& result : run.results) sum += result.outcome.counts[count];
    return sum;
  };
  if (total(kGraphLaunches) > 0) {
    Say(fmt::format(
        "\nGraphs were launched {} times. {} blocks were reused within a capture, and {} after their graph.",
        total(kGraphLaunches), total(kWithinCapture), total(kAfterGraph)));
  }
  if (run.common.heap) {
    Say(fmt::format("\nThe heap recut {} blocks from others, mapped {} pages, and unmapped {} under load.",
                    total(kRecut), total(kPagesMapped), total(kPagesUnmapped)));
  }
}

}  // namespace

void Say(const std::string& text) {
  if (ShowsProgress()) std::fputs(kClearLine, stderr);
  std::fputs((text + "\n").c_str(), stdout);
  std::fflush(stdout);
}

void PrintCatalogue(const std::vector<subjects::Subject>& subjects) {
  Say("Scenarios:");
  for (const Scenario& scenario : AllScenarios()) {
    std::vector<std::string> takers;
    for (const subjects::Subject& subject : subjects) {
      if (scenario.AppliesTo(subject)) takers.push_back(subject.name);
    }
    const std::string only = takers.size() < subjects.size() ? fmt::format(" [{}]", fmt::join(takers, ", ")) : "";
    Say(fmt::format("  {:<17} {}{}", scenario.name, scenario.summary, only));
  }
  Say("Allocators:");
  for (const subjects::Subject& subject : subjects) {
    Say(fmt::format("  {:<17} {}", subject.name,
                    subject.unavailable.empty() ? subject.summary : "unavailable: " + subject.unavailable));
  }
}

void PrintHeader(const Run& run) {
  const TrialSpec& spec = run.common;
  Say("Runtime " + run.runtime.description);
  Say(fmt::format("Allocator {}: {}", spec.subject->name, spec.subject->summary));
  Say(fmt::format("{} x {} s on {}, rank {}; seed {}{}{}{}{}{}", run.planned, spec.seconds, run.rank.host,
                  run.rank.number, spec.seed, spec.heap ? ", on the heap" : "",
                  spec.wait_in_stream ? ", waiting in streams" : "", spec.jitter ? "" : ", no jitter",
                  spec.attach ? ", streams attached" : "",
                  spec.fault_rate > 0 ? fmt::format(", faults injected at {}", spec.fault_rate) : ""));
  if (run.runtime.devices == 1 && spec.runtime.devices == 0 && spec.subject->has_pinned) {
    Say("With one device no pinned block can change device; --devices 4 tests that on contexts.");
  }
}

void PrintProgress(const Run& run, const TrialSpec& current, double seconds) {
  if (!ShowsProgress()) return;
  const std::string line =
      fmt::format("{}{}/{} done, {} violated, {:.0f} s; {} at {} threads", kClearLine, run.results.size(), run.planned,
                  run.tally[Verdict::kViolation], seconds, current.scenario->name, current.threads);
  std::fputs(line.c_str(), stderr);
}

void PrintLatestResult(const Run& run) {
  const auto& [spec, outcome, rerun] = run.results.back();
  if (outcome.verdict == Verdict::kClean || outcome.verdict == Verdict::kInterrupted) return;
  const std::string where = fmt::format("{} at {} threads", spec.scenario->name, spec.threads);
  if (outcome.finding) {
    Say(fmt::format("\nVIOLATION ({}) in {}, after {:.3f} s: {}", outcome.finding->kind, where, outcome.seconds,
                    outcome.finding->message));
    if (run.tally[Verdict::kViolation] <= kFindingsInFull) PrintEvidence(*outcome.finding);
  } else {
    Say(fmt::format("\n{} in {}: {}", outcome.verdict == Verdict::kError ? "ERROR" : "INCONCLUSIVE", where,
                    outcome.reason));
  }
  Say("  rerun: " + rerun);
}

void PrintSummary(const Run& run) {
  Say("");
  PrintRow("scenario", "threads", "streams", "trials", "clean", "violations", "allocations", "cross-stream",
           "cross-device", "faults");
  for (const auto& [key, row] : Tabulate(run)) {
    PrintRow(row.spec->scenario->name, row.spec->threads, row.spec->streams, row.trials, row.tally[Verdict::kClean],
             row.tally[Verdict::kViolation], row.counts[kAllocations], row.counts[kCrossStream],
             row.counts[kCrossDevice], row.counts[kFaults]);
  }
  for (const auto& [scenario, reason] : run.skipped) Say(fmt::format("{:<17} skipped: {}", scenario, reason));
  PrintFootprints(run);
  PrintWhatWasExercised(run);
  const std::size_t clean = run.tally[Verdict::kClean];
  const std::size_t violated = run.tally[Verdict::kViolation];
  const bool simulated = run.runtime.kind == harness::RuntimeKind::kSimulated;
  Say(fmt::format("\nResult: {}. Of {} trials, {} clean, {} with a violation, {} without a verdict.{}{}{}",
                  ToString(run.verdict()), run.planned, clean, violated, run.planned - clean - violated,
                  run.common.heap ? " They ran on the heap." : "", run.interrupted ? " Stopped early by a signal." : "",
                  simulated ? " No GPU was tested: this was the simulator." : ""));
}

}  // namespace stress
