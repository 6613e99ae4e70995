#include "stress/harness/cli/farm.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <functional>
#include <set>

#include "stress/common/text.hpp"
#include "stress/harness/cli/console.hpp"
#include "stress/harness/cli/digest.hpp"

namespace stress {
namespace {

struct Report {
  std::string file;
  Digest digest;
  std::string damage;  // Why the file is no report; empty if it is one.
  std::optional<std::chrono::seconds> age;
  std::string objection;  // Why a report's verdict of clean does not count; empty if it does.
  bool too_old = false;

  [[nodiscard]] bool Damaged() const { return !damage.empty(); }
  [[nodiscard]] bool Has(Verdict verdict) const { return !Damaged() && digest.standing.verdict() == verdict; }
  [[nodiscard]] bool Clean() const { return Has(Verdict::kClean) && objection.empty(); }
  [[nodiscard]] bool Failed() const { return Has(Verdict::kViolation); }
  [[nodiscard]] bool Unfinished() const { return Has(Verdict::kUnfinished); }
  [[nodiscard]] bool ProvedNothing() const { return !Damaged() && !Clean() && !Failed() && !Unfinished(); }
  [[nodiscard]] bool StoppedEarly() const { return digest.standing.interrupted; }
  [[nodiscard]] bool Simulated() const { return digest.runtime == harness::RuntimeKind::kSimulated; }
  [[nodiscard]] bool AskedForGpu() const { return !Damaged() && (!Simulated() || digest.fell_back); }
  [[nodiscard]] bool HasIdlePairs() const { return Clean() && !digest.idle_pairs.empty(); }
};

using Reports = std::vector<Report>;
using Trait = bool (Report::*)() const;

// --- Reading.

Report Load(const std::string& file) {
  Report report;
  report.file = file;
  try {
    report.digest = ReadReport(file);
  } catch (const std::runtime_error& error) {
    report.damage = error.what();
  }
  if (report.digest.time) report.age = Now() - *report.digest.time;
  return report;
}

/// By host, with node9 before node10, and then by rank. Damaged reports come last.
bool ComesFirst(const Report& left, const Report& right) {
  if (left.Damaged() != right.Damaged()) return right.Damaged();
  const int order = strverscmp(left.digest.host.c_str(), right.digest.host.c_str());
  return order != 0 ? order < 0 : left.digest.rank < right.digest.rank;
}

/// A file that is named twice, as by two patterns that overlap, counts once.
Reports LoadAll(const std::vector<std::string>& files) {
  Reports reports;
  std::set<std::string> seen;
  for (const std::string& file : files) {
    std::error_code error;
    const std::string canonical = std::filesystem::canonical(file, error).string();
    if (seen.insert(error ? file : canonical).second) reports.push_back(Load(file));
  }
  std::stable_sort(reports.begin(), reports.end(), ComesFirst);
  return reports;
}

std::size_t CountWith(const Reports& reports, Trait trait) {
  return static_cast<std::size_t>(std::count_if(reports.begin(), reports.end(), std::mem_fn(trait)));
}

/// Several runs by one rank of one host count once.
std::size_t CountNodes(const Reports& reports) {
  std::set<std::pair<std::string, std::uint64_t>> nodes;
  for (const Report& report : reports) {
    if (!report.Damaged()) nodes.emplace(report.digest.host, report.digest.rank);
  }
  return nodes.size();
}

// --- Objecting.

/// In the largest unit of which it has at least two.
std::string FormatAge(std::chrono::seconds age) {
  for (const auto& [unit, seconds] : {std::pair{"d", 24 * 3600}, {"h", 3600}, {"min", 60}}) {
    if (std::abs(age.count()) / seconds >= 2) return fmt::format("{} {}", age.count() / seconds, unit);
  }
  return fmt::format("{} s", age.count());
}

std::string ObjectToAge(const std::optional<std::chrono::seconds>& age, double max_age) {
  constexpr std::chrono::minutes kClockSkew{5};
  if (!age) return "its age is unknown, as format 1 has no times";
  if (*age < -kClockSkew) return fmt::format("it is dated {} ahead of this machine's clock", FormatAge(-*age));
  return static_cast<double>(age->count()) > max_age ? fmt::format("it is {} old", FormatAge(*age)) : "";
}

/// The simulator counts only where the whole farm was told to use it.
void RaiseObjections(Reports& reports, const FarmOptions& options) {
  const bool needs_gpu = options.require_gpu || CountWith(reports, &Report::AskedForGpu) > 0;
  for (Report& report : reports) {
    if (!report.Has(Verdict::kClean)) continue;
    if (options.max_age) report.objection = ObjectToAge(report.age, *options.max_age);
    report.too_old = !report.objection.empty();
    if (!report.too_old && needs_gpu && report.Simulated()) report.objection = "it tested no GPU";
  }
}

// --- Printing.

/// Text from outside, in quotes and with escapes if it could be blank, break a line, or drive or flood the terminal.
std::string Shown(const std::string& text) {
  constexpr std::size_t kMostShown = 2000;
  const std::string printable = Printable(text.substr(0, kMostShown)) + (text.size() > kMostShown ? "..." : "");
  const bool is_blank = text.find_first_not_of(' ') == std::string::npos;
  return !is_blank && printable == text ? text : '"' + printable + '"';
}

std::string VerdictShown(const Report& report) {
  if (report.objection.empty()) return ToString(report.digest.standing.verdict());
  return report.too_old ? "too old" : "no GPU";
}

using Cells = std::array<std::string, 9>;

Cells CellsOf(const Report& report) {
  if (report.Damaged()) return {"-", "-", "-", "-", "-", "-", "damaged", "-", Shown(report.file)};
  const Digest& digest = report.digest;
  return {Shown(digest.host),
          std::to_string(digest.rank),
          ToString(digest.runtime),
          Shown(digest.allocator) + (digest.heap ? ", heap" : ""),
          std::to_string(digest.planned),
          std::to_string(digest.standing.tally[Verdict::kClean]),
          VerdictShown(report),
          report.age ? FormatAge(*report.age) : "unknown",
          Shown(report.file)};
}

void PrintTable(const Reports& reports) {
  constexpr std::size_t kWidestColumn = 64;  // As long as a host name can be. A longer cell shifts only its own row.
  std::vector<Cells> rows{{"host", "rank", "runtime", "allocator", "trials", "clean", "verdict", "age", "file"}};
  for (const Report& report : reports) rows.push_back(CellsOf(report));
  std::array<std::size_t, std::tuple_size_v<Cells> - 1> widths{};
  for (const Cells& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::clamp(row[i].size(), widths[i], kWidestColumn);
  }
  for (const Cells& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    Say(line + row.back());
  }
}

std::string NoDetail(const Report& /*report*/) { return ""; }
std::string IdlePairsOf(const Report& report) { return NamePairs(report.digest.idle_pairs); }
std::string WhyNotClean(const Report& report) {
  if (report.Damaged()) return report.damage;
  return report.objection.empty() ? report.digest.cause : report.objection;
}

void PrintThoseWith(const Reports& reports, Trait trait, const char* heading, std::string (*detail_of)(const Report&)) {
  if (CountWith(reports, trait) > 0) Say(fmt::format("\n{}:", heading));
  for (const Report& report : reports) {
    if (!(report.*trait)()) continue;
    const std::string file = Shown(report.file);
    const std::string name =
        report.Damaged() ? file : fmt::format("{}, rank {} ({})", Shown(report.digest.host), report.digest.rank, file);
    const std::string detail = detail_of(report);
    Say("  " + name + (detail.empty() ? "" : ": " + Shown(detail)));
  }
}

/// Names no rank unless the nodes were numbered: without srun or mpirun each is rank 0.
void PrintMissing(const Reports& reports, std::size_t missing, std::size_t expected) {
  constexpr std::size_t kMostNamed = 100;
  std::set<std::uint64_t> present;
  for (const Report& report : reports) {
    if (!report.Damaged()) present.insert(report.digest.rank);
  }
  std::vector<std::size_t> absent;
  for (std::size_t rank = 0; rank < expected && absent.size() < std::min(missing, kMostNamed); ++rank) {
    if (present.count(rank) == 0) absent.push_back(rank);
  }
  const bool numbered = present.size() == expected - missing;
  Say(fmt::format("\nMissing:\n  {} of {} nodes{}{}", missing, expected,
                  numbered ? fmt::format(", of rank {}", fmt::join(absent, ", ")) : "",
                  numbered && missing > absent.size() ? " and more" : ""));
}

void PrintResult(const Reports& reports, std::size_t missing, ExitStatus status) {
  constexpr std::array kWords{"clean", "failed", "inconclusive"};  // By exit status.
  const std::size_t damaged = CountWith(reports, &Report::Damaged);
  std::string notes;
  const std::size_t unfinished = CountWith(reports, &Report::Unfinished);
  if (unfinished > 0) notes += fmt::format(" Unfinished: {}.", unfinished);
  if (missing > 0) notes += fmt::format(" Nodes missing: {}.", missing);
  if (const std::size_t simulated = CountWith(reports, &Report::Simulated); simulated > 0) {
    notes += simulated + damaged == reports.size() ? " No GPU was tested: this was the simulator."
                                                   : fmt::format(" {} ran on the simulator.", simulated);
  }
  Say("");
  SayResult(fmt::format("Result: {}. Of {} reports, {} clean, {} with a violation, {} without a verdict, {} damaged.{}",
                        kWords.at(status), reports.size(), CountWith(reports, &Report::Clean),
                        CountWith(reports, &Report::Failed), CountWith(reports, &Report::ProvedNothing) + unfinished,
                        damaged, notes));
}

ExitStatus Judge(const Reports& reports, std::size_t missing) {
  const auto any = [&](Trait trait) { return CountWith(reports, trait) > 0; };
  if (any(&Report::Failed) || any(&Report::Damaged) || any(&Report::Unfinished)) return kExitViolation;
  return any(&Report::ProvedNothing) || missing > 0 ? kExitBadUsageOrEnvironment : kExitClean;
}

}  // namespace

ExitStatus Summarize(const FarmOptions& options) {
  SetUpConsole(options.quiet, /*to_stderr=*/false);
  Reports reports = LoadAll(options.files);
  RaiseObjections(reports, options);
  const std::size_t missing = options.nodes - std::min(options.nodes, CountNodes(reports));
  const ExitStatus status = Judge(reports, missing);

  // The worst come last, where they stay on the screen.
  PrintTable(reports);
  PrintThoseWith(reports, &Report::HasIdlePairs, "Pairs of devices that no pinned block went between", IdlePairsOf);
  PrintThoseWith(reports, &Report::Simulated, "Ran on the simulator", NoDetail);
  PrintThoseWith(reports, &Report::StoppedEarly, "Stopped early by a signal", NoDetail);
  if (missing > 0) PrintMissing(reports, missing, options.nodes);
  PrintThoseWith(reports, &Report::ProvedNothing, "Proved nothing", WhyNotClean);
  PrintThoseWith(reports, &Report::Unfinished, "Unfinished", WhyNotClean);
  PrintThoseWith(reports, &Report::Damaged, "Damaged", WhyNotClean);
  PrintThoseWith(reports, &Report::Failed, "Failed", WhyNotClean);
  PrintResult(reports, missing, status);
  return status;
}

}  // namespace stress
