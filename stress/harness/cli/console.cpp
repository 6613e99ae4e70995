#include "stress/harness/cli/console.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "stress/common/text.hpp"
#include "stress/harness/scenarios/catalogue.hpp"

namespace stress {
namespace {

constexpr std::size_t kFindingsInFull = 3;
constexpr const char* kClearLine = "\r\x1b[K";

bool console_is_quiet = false;
bool console_is_stderr = false;

bool RewritesProgress() { return !console_is_quiet && isatty(STDERR_FILENO) != 0; }

void WriteLine(std::FILE* stream, const std::string& text) {
  if (RewritesProgress()) std::fputs(kClearLine, stderr);
  std::fputs((PrintableLines(text) + "\n").c_str(), stream);
  std::fflush(stream);
}

void PrintHardware(const harness::Hardware& hardware) {
  if (hardware.gpus.empty()) return;
  Say(fmt::format("Driver {}, for CUDA {}",
                  hardware.driver_version.empty() ? "of an unknown release" : hardware.driver_version,
                  hardware.driver_cuda));
  for (std::size_t gpu = 0; gpu < hardware.gpus.size(); ++gpu) {
    Say(fmt::format("GPU {}: {}, {}", gpu, hardware.gpus[gpu].name, hardware.gpus[gpu].uuid));
  }
}

}  // namespace

void SetUpConsole(bool quiet, bool to_stderr) {
  console_is_quiet = quiet;
  console_is_stderr = to_stderr;
}

void Say(const std::string& text) {
  if (!console_is_quiet) WriteLine(console_is_stderr ? stderr : stdout, text);
}

void SayResult(const std::string& text) { WriteLine(console_is_stderr ? stderr : stdout, Printable(text)); }

void Complain(const std::string& text) { WriteLine(stderr, "allocator-stress: " + text); }

std::string DescribeEvidence(const Finding& finding) {
  std::string text = finding.block != 0 ? fmt::format("  block: {:#x}\n", finding.block) : "";
  for (const Party& party : finding.parties) text += "  involved: " + ToString(party) + "\n";
  if (!finding.history.empty()) text += "  last operations on the block:\n";
  for (const std::string& entry : finding.history) text += "    " + entry + "\n";
  std::istringstream output(finding.output);
  for (std::string line; std::getline(output, line);) text += "  | " + line + "\n";
  return text;
}

std::string DescribeDiagnosis(const Diagnosis* diagnosis) {
  return diagnosis != nullptr ? fmt::format("  fault: {}\n  cure: {}\n", diagnosis->description, diagnosis->cure) : "";
}

std::string NamePairs(const DevicePairs& pairs) {
  constexpr std::size_t kMostPairsNamed = 56;  // All those of eight GPUs.
  std::string text;
  for (std::size_t i = 0; i < std::min(pairs.size(), kMostPairsNamed); ++i) {
    text += fmt::format("{}{} to {}", i == 0 ? "" : ", ", pairs[i].first, pairs[i].second);
  }
  return pairs.size() > kMostPairsNamed ? fmt::format("{} and {} more", text, pairs.size() - kMostPairsNamed) : text;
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
  PrintHardware(run.runtime.hardware);
  Say(fmt::format("Allocator {}: {}", spec.subject->name, spec.subject->summary));
  const std::string plan =
      run.budget ? fmt::format("What fits in {} s", *run.budget) : fmt::format("{} x {} s", run.planned, spec.seconds);
  Say(fmt::format("{} on {}, rank {}; seed {}{}{}{}{}{}{}", plan, Printable(run.rank.host), run.rank.number, spec.seed,
                  spec.heap ? ", on the heap" : "",
                  spec.decay_ms ? fmt::format(", decay after {} ms", *spec.decay_ms) : "",
                  spec.wait_in_stream ? ", waiting in streams" : "", spec.jitter ? "" : ", no jitter",
                  spec.attach ? ", streams attached" : "",
                  spec.fault_rate > 0 ? fmt::format(", faults injected at {}", spec.fault_rate) : ""));
  if (run.runtime.devices == 1 && spec.runtime.devices == 0 && spec.subject->has_pinned) {
    Say("With one device no pinned block can change device; --devices 4 tests that on contexts.");
  }
}

void PrintLatestResult(const Run& run) {
  const auto& [spec, outcome, rerun, diagnosis] = run.results.back();
  if (outcome.verdict == Verdict::kClean || outcome.verdict == Verdict::kInterrupted) return;
  std::string text;
  if (outcome.finding) {
    text = fmt::format("\nVIOLATION ({}) in {}, after {:.3f} s: {}\n{}", outcome.finding->kind, NameOfCase(spec),
                       outcome.seconds, outcome.finding->message, DescribeDiagnosis(diagnosis));
    if (run.tally[Verdict::kViolation] <= kFindingsInFull) text += DescribeEvidence(*outcome.finding);
  } else {
    text = fmt::format("\n{} in {}: {}\n", outcome.verdict == Verdict::kError ? "ERROR" : "INCONCLUSIVE",
                       NameOfCase(spec), outcome.reason);
  }
  Say(text + "  rerun: " + Printable(rerun));
}

void ProgressMeter::Show(const Run& run, const TrialSpec& current) {
  constexpr double kTerminalPeriod = 0.2;
  constexpr double kFirstLogLine = 2;
  constexpr double kLongestLogPeriod = 60;
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  if (console_is_quiet || seconds < due_) return;
  const bool rewrites = RewritesProgress();
  if (!rewrites && seconds < kFirstLogLine) {
    due_ = kFirstLogLine;
    return;
  }
  due_ = seconds + (rewrites ? kTerminalPeriod : std::min(seconds, kLongestLogPeriod));
  const std::string line = fmt::format("{}{} done, {} violated, {:.0f} s; {}", run.results.size(),
                                       run.budget ? "" : fmt::format("/{}", run.planned),
                                       run.tally[Verdict::kViolation], seconds, NameOfCase(current));
  std::fputs((rewrites ? kClearLine + line : line + "\n").c_str(), stderr);
}

}  // namespace stress
