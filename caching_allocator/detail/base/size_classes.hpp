// Maps a request to the size of its block, and to the bin that caches such blocks.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../options.hpp"
#include "../../statistics.hpp"
#include "cub_settings.hpp"
#include "lock_free.hpp"
#include "span.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// No machine has this much memory, so a larger request is refused before it can flush the cache or overflow a sum.
inline constexpr std::size_t kLargestRequest = std::size_t{1} << 48U;

// Of a value above zero.
inline std::size_t HighestBit(std::size_t value) { return static_cast<std::size_t>(63 - __builtin_clzll(value)); }

// The heap rounds requests up to this size to a class, and cuts larger ones to size.
inline constexpr std::size_t kLargestSmallBlock = std::size_t{512} << 10U;

// Small blocks have a heap of their own. Strewn among large ones, they would keep those from merging.
enum class Zone : std::uint8_t { kSmall, kLarge };

inline Zone ZoneOf(std::size_t bytes) { return bytes <= kLargestSmallBlock ? Zone::kSmall : Zone::kLarge; }

struct Size {
  std::size_t requested = 0;
  std::size_t bytes = 0;
  std::size_t bin = 0;
  std::size_t slack = 0;  // How much larger a block may be. In a fixed class all blocks are equal.

  [[nodiscard]] bool IsServedBy(std::size_t block_bytes) const {
    return block_bytes >= bytes && block_bytes - bytes <= slack;
  }

  [[nodiscard]] Size WithSlack(std::size_t more) const { return {requested, bytes, bin, more}; }
  // It also accepts a block that was given room to grow.
  [[nodiscard]] Size WithSlackToGrow() const { return WithSlack(bytes / 4); }
  // The blocks that a rising size has just outgrown.
  [[nodiscard]] Size JustBelow() const { return {requested, bytes - bytes / 4, bin, SaturatingMinus(bytes / 4, 1)}; }
};

// Bins are numbered: the fixed classes, smallest first; then the exact bin; then the bin that is never cached.
class SizeClasses {
 public:
  // No classes: every request is exact and uncached.
  SizeClasses() = default;

  // `heap_alignment` is a power of two.
  [[gnu::cold]] SizeClasses(const Options& given, std::size_t heap_alignment)
      : alignment_(given.heap ? heap_alignment : 1), slack_bits_(given.heap ? 5 : 3) {
    const Options options = given.heap ? HeapClasses() : given;
    const std::size_t top = SaturatingPower(options.bin_growth, options.max_bin);
    const std::size_t last = std::min({top, options.exact_above, kLargestRequest});
    fixed_.push_back(Aligned(SaturatingPower(options.bin_growth, options.min_bin)));
    while (fixed_.back() < last) {
      const std::size_t next = NextClass(fixed_.back(), options);
      if (next == kNoLimit) break;
      fixed_.push_back(Aligned(std::min(next, top)));
    }
    exact_bin_ = fixed_.size();
    largest_fixed_ = std::min(fixed_.back(), options.exact_above);
    largest_cached_ = options.exact_above < top ? top : largest_fixed_;
    for (std::size_t bit = 0; bit < first_candidate_.size(); ++bit) {
      const auto first = std::lower_bound(fixed_.begin(), fixed_.end(), std::size_t{1} << bit);
      first_candidate_[bit] = static_cast<std::size_t>(first - fixed_.begin());
    }
  }

  [[nodiscard]] std::size_t ExactBin() const { return exact_bin_; }
  [[nodiscard]] std::size_t UncachedBin() const { return exact_bin_ + 1; }
  [[nodiscard]] std::size_t BinCount() const { return exact_bin_ + 2; }

  [[nodiscard]] ClassStatistics Describe(std::size_t bin, const Usage& usage) const {
    if (bin < fixed_.size()) return {usage, ClassStatistics::Kind::kFixed, fixed_[bin]};
    return {usage, bin == ExactBin() ? ClassStatistics::Kind::kExact : ClassStatistics::Kind::kUncached, 0};
  }

  [[nodiscard]] Size Uncached(std::size_t requested) const {
    return {requested, Aligned(std::max<std::size_t>(requested, 1)), UncachedBin()};
  }

  [[nodiscard]] Size Classify(std::size_t requested) const {
    const std::size_t bytes = std::max<std::size_t>(requested, 1);
    if (Rarely(bytes > largest_fixed_)) {
      return bytes > largest_cached_ ? Uncached(requested)
                                     : Size{requested, Aligned(bytes), ExactBin(), bytes >> slack_bits_};
    }
    std::size_t bin = first_candidate_[HighestBit(bytes)];
    while (fixed_[bin] < bytes) ++bin;
    return {requested, fixed_[bin], bin};
  }

  // Leaves a size that keeps growing room to do so. A fixed class has that already.
  [[nodiscard]] Size WithRoomToGrow(Size size) const {
    if (size.bin >= ExactBin()) size.bytes = Aligned(size.bytes + size.bytes / 4);
    return size;
  }

 private:
  static Options HeapClasses() {
    Options classes = CubOptions(2, 8, 48, kNoLimit);
    classes.fine_classes = true;
    classes.exact_above = kLargestSmallBlock;
    return classes;
  }

  [[nodiscard]] std::size_t Aligned(std::size_t bytes) const { return (bytes + alignment_ - 1) & ~(alignment_ - 1); }

  static std::size_t NextClass(std::size_t bytes, const Options& options) {
    if (!options.fine_classes) return bytes > kNoLimit / options.bin_growth ? kNoLimit : bytes * options.bin_growth;
    const std::size_t step = std::max<std::size_t>((std::size_t{1} << HighestBit(bytes)) / 8, 1);
    return (bytes / step + 1) * step;
  }

  std::size_t alignment_ = 1;
  // An exact block may be an eighth too large, or a 32nd where the heap can cut a better one.
  unsigned slack_bits_ = 3;
  std::vector<std::size_t> fixed_;
  std::size_t exact_bin_ = 0;
  std::size_t largest_fixed_ = 0;
  std::size_t largest_cached_ = 0;
  std::array<std::size_t, 64> first_candidate_{};  // By a request's highest bit.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
