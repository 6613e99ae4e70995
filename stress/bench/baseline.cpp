#include "stress/bench/baseline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>

#include "stress/bench/clock.hpp"
#include "stress/subjects/measured.hpp"

namespace bench {
namespace {

/// How many of `count` sorted values lie outside the median's confidence interval, at each end. Each value falls below
/// the true median as a coin falls heads, so this assumes nothing about the noise.
std::size_t CountOutliers(std::size_t count) {
  constexpr double kRiskAtEachEnd = 0.025;
  const auto tosses = static_cast<double>(count);
  double log_chance = -tosses * std::log(2.0);  // Of exactly `heads`.
  double risk = 0;
  for (std::size_t heads = 0;; ++heads) {
    risk += std::exp(log_chance);
    if (risk > kRiskAtEachEnd) return std::max<std::size_t>(heads, 1) - 1;
    log_chance += std::log((tosses - static_cast<double>(heads)) / static_cast<double>(heads + 1));
  }
}

struct ShareRow {
  const Case* where;
  std::string subject;
  Share share;
};

std::vector<ShareRow> FindShares(const std::vector<Case>& cases) {
  std::vector<ShareRow> rows;
  for (const Case& one : cases) {
    for (const Measurement& ours : one.subjects) {
      const Measurement* twin = one.Find(subjects::TwinOf(ours.subject));
      if (twin != nullptr) rows.push_back({&one, ours.subject, ShareOf(ours, *twin)});
    }
  }
  return rows;
}

std::string ShareTable(const std::vector<ShareRow>& rows) {
  std::string text = fmt::format("\nRates as shares of the baseline's\n{:<23}threads  {:<18}{:>7}{:>16}{:>9}\n", "", "",
                                 "median", "95% interval", "windows");
  for (const auto& [where, subject, share] : rows) {
    const char* remark = share.high < kLeastShare ? "  SLOWER" : "";
    text += fmt::format("{:<16}{:<7}{:>7}  {:<18}{:>7.3f}{:>9.3f} {:>6.3f}{:>9}{}\n", where->workload, where->memory,
                        where->threads, subject, share.median, share.low, share.high, share.windows,
                        share.IsInDoubt() ? "  in doubt" : remark);
  }
  return text;
}

std::string LowestShares(std::vector<ShareRow> rows) {
  constexpr std::size_t kLeastShown = 5;
  std::sort(rows.begin(), rows.end(), [](auto& left, auto& right) { return left.share.median < right.share.median; });
  const auto below = static_cast<std::size_t>(
      std::count_if(rows.begin(), rows.end(), [](const ShareRow& row) { return row.share.median < kLeastShare; }));
  std::string text =
      fmt::format("\n{} of {} medians are below {}. The lowest, with the flags that measure each again:\n", below,
                  rows.size(), kLeastShare);
  rows.resize(std::min(rows.size(), std::max(below, kLeastShown)));
  for (const auto& [where, subject, share] : rows) {
    text += fmt::format("  {:.3f}  --baseline --workload {} --memory {} --threads {} --allocator {} --repeats 40\n",
                        share.median, where->workload, where->memory, where->threads, subject);
  }
  return text;
}

}  // namespace

Share ShareOf(const Measurement& ours, const Measurement& baseline) {
  const std::size_t windows = ours.rates.size();
  if (windows == 0 || baseline.rates.size() != windows) {
    throw std::runtime_error(fmt::format("{} and {} need the same number of rates", ours.subject, baseline.subject));
  }
  std::vector<double> ratios(windows);
  std::transform(ours.rates.begin(), ours.rates.end(), baseline.rates.begin(), ratios.begin(), std::divides());
  std::sort(ratios.begin(), ratios.end());
  const std::size_t outliers = CountOutliers(windows);
  return {Median(ratios), ratios[outliers], ratios[windows - 1 - outliers], windows};
}

std::string FormatShares(const std::vector<Case>& cases) {
  const std::vector<ShareRow> rows = FindShares(cases);
  return rows.empty() ? "" : ShareTable(rows) + LowestShares(rows);
}

}  // namespace bench
