#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "stress/bench/baseline.hpp"
#include "stress/bench/results.hpp"
#include "stress/common/text.hpp"
#include "stress/subjects/measured.hpp"

namespace bench {
namespace {

using stress::FormatBytes;
using stress::Rounded;
using stress::WithPrefix;
using subjects::kAttached;
using subjects::kCub;
using subjects::kCubPatched;
using subjects::kFine;
using subjects::kHardened;
using subjects::kHeap;
using subjects::kHeapAttached;
using subjects::kMallocAsync;
using subjects::kNone;
using subjects::kRmmArena;
using subjects::kRmmPool;
using subjects::kSingleLock;
using subjects::kWaiting;

struct Ratio {
  const char* title;
  const char* over_title;
  const char* subject;
  const char* over;
};

constexpr std::array kRates{
    Ratio{"plain", "/cub", kHardened, kCub},           Ratio{"attached", "/cub", kAttached, kCub},
    Ratio{"plain", "/async", kHardened, kMallocAsync}, Ratio{"attached", "/async", kAttached, kMallocAsync},
    Ratio{"plain", "/1-lock", kHardened, kSingleLock}, Ratio{"attached", "/1-lock", kAttached, kSingleLock},
    Ratio{"attached", "/none", kAttached, kNone},      Ratio{"patched", "/cub", kCubPatched, kCub},
    Ratio{"waiting", "/cub", kWaiting, kCub},          Ratio{"async", "/cub", kMallocAsync, kCub},
    Ratio{"1-lock", "/cub", kSingleLock, kCub}};

constexpr std::array kHeapRates{
    Ratio{"plain", "/bins", kHeap, kHardened},     Ratio{"attached", "/bins", kHeapAttached, kAttached},
    Ratio{"plain", "/cub", kHeap, kCub},           Ratio{"attached", "/cub", kHeapAttached, kCub},
    Ratio{"plain", "/async", kHeap, kMallocAsync}, Ratio{"plain", "/pool", kHeap, kRmmPool},
    Ratio{"plain", "/arena", kHeap, kRmmArena},    Ratio{"attached", "/arena", kHeapAttached, kRmmArena}};

constexpr std::array kPeakRatios{Ratio{"plain", "/cub", kHardened, kCub}, Ratio{"attached", "/cub", kAttached, kCub},
                                 Ratio{"fine", "/cub", kFine, kCub}, Ratio{"waiting", "/cub", kWaiting, kCub}};

constexpr std::array kRmmRates{Ratio{"plain", "/pool", kHardened, kRmmPool},
                               Ratio{"plain", "/arena", kHardened, kRmmArena},
                               Ratio{"attached", "/arena", kAttached, kRmmArena}};

constexpr std::array kCpuRatios{Ratio{"plain", "/cub", kHardened, kCub},
                                Ratio{"heap", "/cub", kHeap, kCub},
                                Ratio{"plain", "/1-lock", kHardened, kSingleLock},
                                Ratio{"plain", "/none", kHardened, kNone},
                                Ratio{"attached", "/none", kAttached, kNone},
                                Ratio{"heap", "/none", kHeap, kNone},
                                Ratio{"cub", "/none", kCub, kNone},
                                Ratio{"1-lock", "/none", kSingleLock, kNone}};

constexpr std::array kLongestRatios{Ratio{"plain", "/cub", kHardened, kCub}, Ratio{"attached", "/cub", kAttached, kCub},
                                    Ratio{"heap", "/cub", kHeap, kCub},
                                    Ratio{"plain", "/1-lock", kHardened, kSingleLock},
                                    Ratio{"heap", "/1-lock", kHeap, kSingleLock}};

/// One figure of a measurement, or 0 if it lacks that.
using FigureOf = double (*)(const Measurement&);

double MedianOrZero(const std::vector<double>& values) { return values.empty() ? 0 : Median(values); }

double RateOf(const Measurement& row) { return row.median; }
double PeakOf(const Measurement& row) { return static_cast<double>(row.peak_bytes); }
double LongestOf(const Measurement& row) { return row.longest_ns.value_or(0); }
double WorkingCpuOf(const Measurement& row) { return MedianOrZero(row.cpu_ns) - MedianOrZero(row.waiting_cpu_ns); }

std::string FormatRatio(const Case& one, const Ratio& ratio, FigureOf figure) {
  const Measurement* subject = one.Find(ratio.subject);
  const Measurement* over = one.Find(ratio.over);
  if (subject == nullptr || over == nullptr || figure(*subject) <= 0 || figure(*over) <= 0) return "-";
  return Rounded(figure(*subject) / figure(*over));
}

template <typename Ratios>
std::string RatioTable(const char* heading, const Ratios& ratios, FigureOf figure, const std::vector<Case>& cases) {
  const auto has_ratio = [&](const Case& one) {
    return std::any_of(ratios.begin(), ratios.end(),
                       [&](const Ratio& ratio) { return FormatRatio(one, ratio, figure) != "-"; });
  };
  if (std::none_of(cases.begin(), cases.end(), has_ratio)) return "";
  std::string text = fmt::format("\n{}\n{:30}", heading, "");
  for (const Ratio& ratio : ratios) text += fmt::format("{:>9}", ratio.title);
  text += fmt::format("\n{:<23}threads", "");
  for (const Ratio& ratio : ratios) text += fmt::format("{:>9}", ratio.over_title);
  for (const Case& one : cases) {
    text += fmt::format("\n{:<16}{:<7}{:>7}", one.workload, one.memory, one.threads);
    for (const Ratio& ratio : ratios) text += fmt::format("{:>9}", FormatRatio(one, ratio, figure));
  }
  return text + "\n";
}

std::string EventTable(const std::vector<EventBytes>& rows) {
  std::string text = fmt::format("\nBlock bytes for a median pixel event, which asks for {} of device memory\n",
                                 FormatBytes(rows.front().requested_bytes));
  for (const EventBytes& row : rows) text += fmt::format("  {:<18}{:>10}\n", row.subject, FormatBytes(row.block_bytes));
  return text;
}

std::string LiveBlocksTable(const std::vector<LiveBlocksCost>& rows) {
  constexpr const char* kRow = "{:<20}{:>12}{:>10}{:>17}{:>24}\n";
  std::string text =
      "\n" + fmt::format(kRow, "Many live blocks", "blocks", "pair ns", "random pair ns", "bookkeeping B/block");
  for (const LiveBlocksCost& row : rows) {
    text += fmt::format(kRow, "  " + row.subject, row.live_blocks, Rounded(row.pair_ns), Rounded(row.random_pair_ns),
                        Rounded(row.bookkeeping_bytes_per_block));
  }
  return text;
}

std::string ChurnTable(const std::vector<ChurnCost>& rows) {
  constexpr const char* kRow = "{:<20}{:>12}{:>10}{:>17}{:>24}\n";
  std::string text = "\n" + fmt::format(kRow, "Short-lived threads", "so far", "pair ns", "reserved", "bookkeeping");
  for (const ChurnCost& row : rows) {
    text += fmt::format(kRow, "  " + row.subject, row.threads_so_far, Rounded(row.pair_ns), FormatBytes(row.held_bytes),
                        FormatBytes(row.bookkeeping_bytes));
  }
  return text;
}

std::string StreamsTable(const std::vector<StreamsCost>& rows) {
  constexpr const char* kRow = "{:<20}{:>12}{:>10}{:>12}{:>16}{:>23}\n";
  std::string text = "\n" + fmt::format(kRow, "Many streams", "streams", "flush ms", "destroy ms", "traded pair ns",
                                        "beside a quiet stream");
  for (const StreamsCost& row : rows) {
    text += fmt::format(kRow, "  " + row.subject, row.streams, Rounded(row.flush_ms), Rounded(row.destroy_ms),
                        Rounded(row.traded_pair_ns), Rounded(row.beside_quiet_pair_ns));
  }
  return text +
         fmt::format(
             "A flush releases {} blocks, the destructor one for each stream. The quiet stream has {} pending.\n",
             kFlushedBlocks, kPendingBlocks);
}

/// A row for each subject, and a column for each case.
std::string SequenceTable(const std::vector<SequenceCase>& cases) {
  std::string text = fmt::format("\nPeak reserved over peak requested, and in brackets the time in ms\n{:20}", "");
  std::string memories = fmt::format("\n{:20}", "");
  std::vector<std::string> names;
  for (const SequenceCase& one : cases) {
    text += fmt::format("{:>14}", one.workload);
    memories += fmt::format("{:>14}", one.memory);
    for (const SequenceCost& row : one.subjects) {
      if (std::count(names.begin(), names.end(), row.subject) == 0) names.push_back(row.subject);
    }
  }
  const auto cell = [](const SequenceCost* row) -> std::string {
    if (row == nullptr) return "-";
    return fmt::format("{:.2f} ({})", row->MedianOf(&SequenceRun::PeakRatio), Rounded(row->MedianOf(&SequenceRun::ms)));
  };
  text += memories;
  for (const std::string& name : names) {
    text += fmt::format("\n  {:<18}", name);
    for (const SequenceCase& one : cases) text += fmt::format("{:>14}", cell(FindRow(one.subjects, name)));
  }
  const bool has_arena = std::count(names.begin(), names.end(), kRmmArena) != 0;
  return text + (has_arena ? "\nThe peak of rmm-arena is the span of the addresses that it gave out.\n" : "\n");
}

std::string MissTable(const std::vector<MissCost>& rows) {
  constexpr const char* kRow = "{:<24}{:>10}{:>38}\n";
  std::string text = "\n" + fmt::format(kRow, fmt::format("A pinned miss of {} GiB", kMissBytes >> 30U), "miss ms",
                                        "another thread's longest record, ms");
  for (const MissCost& row : rows) {
    text += fmt::format(kRow, "  " + row.subject, Rounded(row.MedianOf(&MissRun::miss_ms)),
                        Rounded(row.MedianOf(&MissRun::longest_record_ms)));
  }
  return text;
}

/// A count stays whole, so that 999 of 1,000 is not rounded up.
std::string FormatReading(double value) {
  return value == std::floor(value) ? fmt::format("{:.0f}", value) : Rounded(value);
}

/// For each figure, a row for each subject that has it.
std::string ProbeTable(const ProbeCase& one) {
  constexpr const char* kRow = "{:<24}{:<24}{:>10}{:>10}{:>10}{:>7}\n";
  std::map<std::string, std::string> rows;  // By figure.
  for (const Runs<Readings>& row : one.subjects) {
    std::map<std::string, std::vector<double>> figures;
    for (const Readings& run : row.runs) {
      for (const auto& [name, value] : run) figures[name].push_back(value);
    }
    for (const auto& [name, values] : figures) {
      const auto [lowest, highest] = std::minmax_element(values.begin(), values.end());
      rows[name] += fmt::format(kRow, "  " + name, row.subject, FormatReading(Median(values)), FormatReading(*lowest),
                                FormatReading(*highest), values.size());
    }
  }
  std::string text = "\n" + fmt::format(kRow, one.workload, "", "median", "lowest", "highest", "runs");
  for (const auto& [name, lines] : rows) text += lines;
  return text;
}

std::string FormatCpu(const std::vector<double>& nanoseconds) {
  return nanoseconds.empty() ? "-" : Rounded(Median(nanoseconds) / 1e3);
}

std::string FormatMicroseconds(std::optional<double> nanoseconds) {
  return nanoseconds ? Rounded(*nanoseconds / 1e3) : "-";
}

/// Empty unless the workload counts what it asks for.
std::string RequestTable(const Case& one) {
  constexpr const char* kRow = "  {:<23}{:>15}{:>19}{:>18}\n";
  std::string rows;
  for (const Measurement& row : one.subjects) {
    if (!row.peak_requested_bytes) continue;
    const double ratio = PeakOf(row) / static_cast<double>(*row.peak_requested_bytes);
    rows += fmt::format(kRow, row.subject, FormatBytes(*row.peak_requested_bytes),
                        row.peak_bytes != 0 ? fmt::format("{:.2f}", ratio) : "-",
                        row.own_stream_share ? fmt::format("{:.1f}%", *row.own_stream_share * 100) : "-");
  }
  return rows.empty() ? "" : fmt::format(kRow, "", "peak requested", "peak / requested", "own-stream hits") + rows;
}

}  // namespace

std::string FormatCase(const SequenceCase& one) {
  constexpr const char* kRow = "  {:<18}{:>10}{:>16}{:>15}{:>8}  {}\n";
  std::string text =
      fmt::format("\n{}, {} memory, {} thread{}\n", one.workload, one.memory, one.threads, one.threads == 1 ? "" : "s");
  text += fmt::format(kRow, "", "ms", "peak requested", "peak reserved", "ratio", "of each run");
  for (const SequenceCost& row : one.subjects) {
    std::string ratios;
    for (const SequenceRun& run : row.runs) ratios += fmt::format(" {:.2f}", run.PeakRatio());
    text += fmt::format(kRow, row.subject, Rounded(row.MedianOf(&SequenceRun::ms)),
                        WithPrefix(row.MedianOf(&SequenceRun::peak_requested_bytes), "B"),
                        WithPrefix(row.MedianOf(&SequenceRun::peak_reserved_bytes), "B"),
                        fmt::format("{:.3f}", row.MedianOf(&SequenceRun::PeakRatio)), ratios.substr(1));
  }
  return text;
}

std::string FormatCase(const Case& one) {
  constexpr const char* kRow = "  {:<23}{:>10}{:>10}{:>9}{:>8}{:>8}{:>10}{:>10}{:>10}{:>12}{:>9}{:>10}\n";
  std::string text = fmt::format("\n{}, {} memory, {} thread{}, windows of {} ms\n", one.workload,
                                 one.memory == kBothMemories ? "device and pinned" : one.memory, one.threads,
                                 one.threads == 1 ? "" : "s", Rounded(one.window_seconds * 1000));
  text += fmt::format(kRow, "", one.unit + "/s", "CPU us", "waiting", "spread", "repeats", "p50 ns", "p99 ns",
                      "p99.9 ns", "longest us", "warm us", "peak");
  for (const Measurement& row : one.subjects) {
    text += fmt::format(kRow, row.subject, WithPrefix(row.median), FormatCpu(row.cpu_ns), FormatCpu(row.waiting_cpu_ns),
                        fmt::format("{:.1f}%", row.spread * 100), row.rates.size(), fmt::format("{:.0f}", row.p50_ns),
                        fmt::format("{:.0f}", row.p99_ns), row.p999_ns ? fmt::format("{:.0f}", *row.p999_ns) : "-",
                        FormatMicroseconds(row.longest_ns), FormatMicroseconds(row.longest_warm_ns),
                        row.peak_bytes != 0 ? FormatBytes(row.peak_bytes) : "-");
  }
  return text + RequestTable(one);
}

std::string FormatSummary(const Results& results) {
  std::string text = RatioTable("Ratios of median rates", kRates, RateOf, results.cases);
  text += RatioTable("Ratios of median rates to RMM's", kRmmRates, RateOf, results.cases);
  text += RatioTable("Ratios of the heap's median rates", kHeapRates, RateOf, results.cases);
  text += RatioTable("Ratios of CPU time a unit, less that of waiting", kCpuRatios, WorkingCpuOf, results.cases);
  text += RatioTable("Ratios of the longest call", kLongestRatios, LongestOf, results.cases);
  text += RatioTable("Ratios of peak memory", kPeakRatios, PeakOf, results.cases);
  if (!results.sequences.empty()) text += SequenceTable(results.sequences);
  if (!results.pinned_miss.empty()) text += MissTable(results.pinned_miss);
  for (const ProbeCase& one : results.probes) text += ProbeTable(one);
  if (!results.median_pixel_event.empty()) text += EventTable(results.median_pixel_event);
  if (!results.live_blocks.empty()) text += LiveBlocksTable(results.live_blocks);
  if (!results.churn.empty()) text += ChurnTable(results.churn);
  if (!results.many_streams.empty()) text += StreamsTable(results.many_streams);
  text += FormatShares(results.cases);
  text += fmt::format("\n{}; {} CPUs\n", results.runtime, results.cpus);
  if (results.layer_ns_per_call) {
    text += fmt::format("The harness adds {:.1f} ns to a CUDA call.\n", *results.layer_ns_per_call);
  }
  return text;
}

}  // namespace bench
