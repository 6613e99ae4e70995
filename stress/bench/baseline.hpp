// Our rates as shares of the baseline's.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "stress/bench/results.hpp"

namespace bench {

/// No rate should fall below this share of the baseline's.
inline constexpr double kLeastShare = 0.95;

/// Of the ratios between windows that ran one after the other, so that what slows both for a while cancels out.
struct Share {
  double median = 0;
  // The true median lies between these, with 95% confidence from six windows on. With fewer they are the extremes.
  double low = 0;
  double high = 0;
  std::size_t windows = 0;

  /// Whether more windows could put it on either side of kLeastShare.
  [[nodiscard]] bool IsInDoubt() const { return low < kLeastShare && high >= kLeastShare; }
};

/// Throws std::runtime_error unless both have as many rates, and some.
Share ShareOf(const Measurement& ours, const Measurement& baseline);

/// Every share, then the lowest with the flags that measure each again. Empty if no case has a subject and its twin.
std::string FormatShares(const std::vector<Case>& cases);

}  // namespace bench
