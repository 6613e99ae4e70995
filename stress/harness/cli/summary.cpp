#include "stress/harness/cli/summary.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "stress/harness/cli/console.hpp"
#include "stress/harness/trial/scenario.hpp"

namespace stress {
namespace {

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
    Say(
        fmt::format("\nGraphs were launched {} times. {} blocks were reused within a capture, {} within a set, and {} "
                    "after their graph.",
                    total(kGraphLaunches), total(kWithinCapture), total(kWithinSet), total(kAfterGraph)));
    Say(total(kBodies) == 0 ? "They had no conditional bodies: this toolkit, driver or GPU could not run one."
                            : fmt::format("They had {} conditional bodies, between which {} blocks were reused.",
                                          total(kBodies), total(kBetweenBodies)));
  }
  if (run.common.heap) {
    Say(fmt::format("\nThe heap recut {} blocks from others, mapped {} pages, and unmapped {} under load.",
                    total(kRecut), total(kPagesMapped), total(kPagesUnmapped)));
  }
}

void PrintTrials(const Run& run) {
  Say("");
  PrintRow("scenario", "threads", "streams", "trials", "clean", "violations", "allocations", "cross-stream",
           "cross-device", "faults");
  for (const auto& [key, row] : Tabulate(run)) {
    PrintRow(row.spec->scenario->name, row.spec->threads, row.spec->streams, row.trials, row.tally[Verdict::kClean],
             row.tally[Verdict::kViolation], row.counts[kAllocations], row.counts[kCrossStream],
             row.counts[kCrossDevice], row.counts[kFaults]);
  }
  for (const auto& [scenario, reason] : run.skipped) Say(fmt::format("{:<17} skipped: {}", scenario, reason));
}

void PrintMigrations(const Run& run) {
  const Migrations pairs = run.MigrationsOfEveryPair();
  if (pairs.empty()) return;
  std::string line = "\npinned migrations";
  for (int to = 0; to < run.runtime.devices; ++to) line += fmt::format("{:>10}", fmt::format("to {}", to));
  Say(line);
  for (int from = 0; from < run.runtime.devices; ++from) {
    line = fmt::format("from device {:<5}", from);
    for (int to = 0; to < run.runtime.devices; ++to) {
      line += fmt::format("{:>10}", from == to ? "-" : std::to_string(pairs.at({from, to})));
    }
    Say(line);
  }
  DevicePairs idle;
  for (const auto& [pair, count] : pairs) {
    if (count == 0) idle.emplace_back(pair);
  }
  if (!idle.empty()) Say("Never exercised: " + NamePairs(idle) + ".");
}

void PrintLeftOut(const Run& run) {
  std::map<const Scenario*, std::vector<int>> threads;
  for (const TrialSpec& spec : run.LeftOut()) threads[spec.scenario].push_back(spec.threads);
  if (!threads.empty()) Say("\nLeft out:");
  for (auto& [scenario, counts] : threads) {
    std::sort(counts.begin(), counts.end());
    Say(fmt::format("  {:<17} at {} threads", scenario->name, fmt::join(counts, ", ")));
  }
}

/// How many findings each of CUB's faults has, by its name.
auto CountDiagnoses(const Run& run) {
  std::map<std::string, std::pair<const Diagnosis*, std::size_t>> counts;
  for (const TrialResult& result : run.results) {
    if (result.diagnosis != nullptr)
      ++counts.try_emplace(result.diagnosis->fault, result.diagnosis, 0).first->second.second;
  }
  return counts;
}

void PrintDiagnoses(const Run& run) {
  for (const auto& [fault, entry] : CountDiagnoses(run)) {
    const auto [diagnosis, findings] = entry;
    Say(fmt::format("\nFault {}, in {} of {} findings:\n  {}\n  Cure: {}", fault, findings,
                    run.tally[Verdict::kViolation], diagnosis->description, diagnosis->cure));
  }
}

std::string DescribeResult(const Run& run) {
  const std::size_t clean = run.tally[Verdict::kClean];
  const std::size_t violated = run.tally[Verdict::kViolation];
  const std::size_t left_out = run.LeftOut().size();
  std::string line = fmt::format("Result: {}. Of {} trials, {} clean, {} with a violation, {} without a verdict.",
                                 ToString(run.verdict()), run.planned, clean, violated, run.planned - clean - violated);
  if (run.common.heap) line += " They ran on the heap.";
  if (run.interrupted) line += " Stopped early by a signal.";
  if (left_out > 0) line += fmt::format(" Left out: {} of {} cases.", left_out, run.cases.size());
  if (run.runtime.kind == harness::RuntimeKind::kSimulated) line += " No GPU was tested: this was the simulator.";
  return line;
}

/// What the lines that --quiet drops would have said of a run that is not clean.
std::string DescribeCause(const Run& run) {
  if (run.verdict() == Verdict::kClean) return "";
  std::string text = " Cause: " + run.Cause() + ".";
  for (const auto& [fault, entry] : CountDiagnoses(run)) {
    text += fmt::format(" {} Cure: {}", entry.first->description, entry.first->cure);
  }
  return run.error.empty() || run.error == run.Cause() ? text : text + " Also: " + run.error + ".";
}

}  // namespace

void PrintSummary(const Run& run, bool quiet) {
  if (quiet) {
    SayResult(DescribeResult(run) + DescribeCause(run));
    return;
  }
  if (!run.error.empty()) Complain(run.error);
  if (!run.error.empty() && run.cases.empty()) return;
  PrintTrials(run);
  PrintFootprints(run);
  PrintWhatWasExercised(run);
  PrintMigrations(run);
  PrintLeftOut(run);
  PrintDiagnoses(run);
  Say("");
  SayResult(DescribeResult(run));
}

}  // namespace stress
