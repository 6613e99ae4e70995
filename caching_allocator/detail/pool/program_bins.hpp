// The bins that a program asked for, whether or not the environment has put the heap in their place.
#pragma once

#include <atomic>
#include <cstddef>

#include "../../options.hpp"
#include "../base/cub_settings.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// CUB takes a block that its bins never cache straight from cudaMalloc, and gives it to cudaFree. A program may count
// on that memory being idle at first, and on cudaFree's wait for the device at the end.
class ProgramBins {
 public:
  ProgramBins(const Options& in_force, bool are_replaced) : options_(in_force), are_replaced_(are_replaced) {
    SetCap(options_.max_cached_bytes);
  }

  [[nodiscard]] bool Exist() const { return !options_.heap || are_replaced_; }
  [[nodiscard]] bool AreReplaced() const { return are_replaced_; }
  [[nodiscard]] bool NeverCache(std::size_t bytes) const {
    return bytes >= least_uncached_.load(std::memory_order_relaxed);
  }

  // Real bins apply the cap themselves. The heap has smaller blocks, which might fit a cap that their bin exceeds.
  void SetCap(std::size_t bytes) {
    least_uncached_.store(Exist() ? LeastAboveBinsOf(are_replaced_ ? bytes : kNoLimit) : kNoLimit);
  }

 private:
  // The smallest request that no bin of at most `cap` bytes serves.
  [[nodiscard]] std::size_t LeastAboveBinsOf(std::size_t cap) const {
    std::size_t least = 0;
    for (unsigned bin = options_.min_bin; bin <= options_.max_bin; ++bin) {
      const std::size_t bytes = SaturatingPower(options_.bin_growth, bin);
      if (bytes > cap) break;
      if (bytes == kNoLimit) return kNoLimit;
      least = bytes + 1;
    }
    return least;
  }

  const Options& options_;
  const bool are_replaced_;
  std::atomic<std::size_t> least_uncached_{kNoLimit};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
