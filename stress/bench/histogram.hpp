#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace bench {

/// Counts values in buckets that are at most 1/32 of their value wide.
class Histogram {
 public:
  void Add(std::uint64_t value) {
    unsigned shift = 0;
    while ((value >> shift) >= 2 * kPerDoubling) ++shift;
    ++counts_[(shift * kPerDoubling) + (value >> shift)];
    ++total_;
    largest_ = std::max(largest_, value);
  }

  Histogram& operator+=(const Histogram& other) {
    for (std::size_t bucket = 0; bucket < counts_.size(); ++bucket) counts_[bucket] += other.counts_[bucket];
    total_ += other.total_;
    largest_ = std::max(largest_, other.largest_);
    return *this;
  }

  /// The smallest value of the first bucket that brings the count to this share of all. Zero if there is none.
  [[nodiscard]] std::uint64_t Quantile(double share) const {
    std::size_t bucket = 0;
    for (std::uint64_t seen = counts_[0]; static_cast<double>(seen) < share * static_cast<double>(total_);) {
      seen += counts_[++bucket];
    }
    const std::size_t shift = bucket < kPerDoubling ? 0 : (bucket / kPerDoubling) - 1;
    return (bucket - (shift * kPerDoubling)) << shift;
  }

  /// Exact. Zero if there is none.
  [[nodiscard]] std::uint64_t Largest() const { return largest_; }

 private:
  static constexpr std::size_t kPerDoubling = 32;

  std::array<std::uint64_t, 60 * kPerDoubling> counts_{};
  std::uint64_t total_ = 0;
  std::uint64_t largest_ = 0;
};

}  // namespace bench
