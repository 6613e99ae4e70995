#include "stress/harness/cli/farm.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <functional>
#include <set>

#include "stress/harness/cli/console.hpp"
#include "stress/harness/cli/json.hpp"

namespace stress {
namespace {

struct Report {
  std::string file;
  Digest digest;
  std::string damage;  // Why the file is no report; empty if it is one.

  [[nodiscard]] bool Damaged() const { return !damage.empty(); }
  [[nodiscard]] bool Has(Verdict verdict) const { return !Damaged() && digest.tally.Worst() == verdict; }
  [[nodiscard]] bool Clean() const { return Has(Verdict::kClean); }
  [[nodiscard]] bool Failed() const { return Has(Verdict::kViolation); }
  [[nodiscard]] bool ProvedNothing() const { return !Damaged() && !Clean() && !Failed(); }
  [[nodiscard]] bool StoppedEarly() const { return digest.interrupted; }
  [[nodiscard]] bool Simulated() const { return digest.runtime == harness::RuntimeKind::kSimulated; }
};

using Reports = std::vector<Report>;
using Trait = bool (Report::*)() const;

// --- Reading.

Report Load(const std::string& file) try {
  return {file, ReadReport(file), ""};
} catch (const std::runtime_error& error) {
  return {file, {}, error.what()};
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

// --- Printing.

/// Text from outside, in quotes and with escapes if it could otherwise be blank, break a line or drive the terminal.
std::string Shown(const std::string& text) {
  std::string quoted = fmt::format("{:?}", text);
  const bool is_blank = text.find_first_not_of(' ') == std::string::npos;
  return !is_blank && quoted.size() == text.size() + 2 ? text : quoted;
}

using Cells = std::array<std::string, 8>;

Cells CellsOf(const Report& report) {
  if (report.Damaged()) return {"-", "-", "-", "-", "-", "-", "damaged", Shown(report.file)};
  const Digest& digest = report.digest;
  return {Shown(digest.host),
          std::to_string(digest.rank),
          ToString(digest.runtime),
          Shown(digest.allocator) + (digest.heap ? ", heap" : ""),
          std::to_string(digest.planned),
          std::to_string(digest.tally[Verdict::kClean]),
          ToString(digest.tally.Worst()),
          Shown(report.file)};
}

void PrintTable(const Reports& reports) {
  constexpr std::size_t kWidestColumn = 64;  // As long as a host name can be. A longer cell shifts only its own row.
  std::vector<Cells> rows{{"host", "rank", "runtime", "allocator", "trials", "clean", "verdict", "file"}};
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

void PrintThoseWith(const Reports& reports, Trait trait, const char* heading, bool with_cause) {
  if (CountWith(reports, trait) > 0) Say(fmt::format("\n{}:", heading));
  for (const Report& report : reports) {
    if (!(report.*trait)()) continue;
    const std::string file = Shown(report.file);
    const std::string name =
        report.Damaged() ? file : fmt::format("{}, rank {} ({})", Shown(report.digest.host), report.digest.rank, file);
    const std::string& cause = report.Damaged() ? report.damage : report.digest.cause;
    Say("  " + name + (with_cause ? ": " + Shown(cause) : ""));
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
  if (missing > 0) notes += fmt::format(" Nodes missing: {}.", missing);
  if (const std::size_t simulated = CountWith(reports, &Report::Simulated); simulated > 0) {
    notes += simulated + damaged == reports.size() ? " No GPU was tested: this was the simulator."
                                                   : fmt::format(" {} ran on the simulator.", simulated);
  }
  Say(fmt::format("\nResult: {}. Of {} reports, {} clean, {} with a violation, {} without a verdict, {} damaged.{}",
                  kWords.at(status), reports.size(), CountWith(reports, &Report::Clean),
                  CountWith(reports, &Report::Failed), CountWith(reports, &Report::ProvedNothing), damaged, notes));
}

ExitStatus Judge(const Reports& reports, std::size_t missing, bool require_gpu) {
  const auto any = [&](Trait trait) { return CountWith(reports, trait) > 0; };
  if (any(&Report::Failed) || any(&Report::Damaged)) return kExitViolation;
  const bool incomplete = any(&Report::ProvedNothing) || missing > 0 || (require_gpu && any(&Report::Simulated));
  return incomplete ? kExitBadUsageOrEnvironment : kExitClean;
}

}  // namespace

ExitStatus Summarize(const FarmOptions& options) {
  const Reports reports = LoadAll(options.files);
  const std::size_t missing = options.nodes - std::min(options.nodes, CountNodes(reports));
  const ExitStatus status = Judge(reports, missing, options.require_gpu);

  // The worst come last, where they stay on the screen.
  PrintTable(reports);
  PrintThoseWith(reports, &Report::Simulated, "Ran on the simulator", /*with_cause=*/false);
  PrintThoseWith(reports, &Report::StoppedEarly, "Stopped early by a signal", /*with_cause=*/false);
  if (missing > 0) PrintMissing(reports, missing, options.nodes);
  PrintThoseWith(reports, &Report::ProvedNothing, "Proved nothing", /*with_cause=*/true);
  PrintThoseWith(reports, &Report::Damaged, "Damaged", /*with_cause=*/true);
  PrintThoseWith(reports, &Report::Failed, "Failed", /*with_cause=*/true);
  PrintResult(reports, missing, status);
  return status;
}

}  // namespace stress
