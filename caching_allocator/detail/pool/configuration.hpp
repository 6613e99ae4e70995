// What follows from an allocator's options: whether they are usable, and what they promise a program for CUB.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "../../options.hpp"
#include "../base/cub_settings.hpp"
#include "../base/size_classes.hpp"
#include "../gpu/memory_kind.hpp"
#include "../gpu/page_mapper.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Null if the options are usable.
inline const char* FindProblem(const Options& options, MemoryKind kind) {
  if (options.bin_growth < 2) return "bin_growth must be at least 2";
  if (options.min_bin > options.max_bin) return "min_bin must not exceed max_bin";
  if (SaturatingPower(options.bin_growth, options.min_bin) > kLargestRequest) {
    return "the smallest bin, bin_growth^min_bin, must not exceed 2^48 bytes";
  }
  const bool is_fraction = options.max_cached_fraction >= 0.0 && options.max_cached_fraction <= 1.0;
  if (!is_fraction) return "max_cached_fraction must be between 0 and 1";
  if (options.heap && options.max_total_bytes < kLeastPage)
    return "with the heap, max_total_bytes must be at least 2 MiB";
  if (options.reserve_bytes != 0 && !options.heap) return "reserve_bytes needs the heap";
  if (options.reserve_bytes > std::min(options.max_total_bytes, kLargestRequest)) {
    return "reserve_bytes must not exceed max_total_bytes or 2^48";
  }
  if (kind.Type() != Memory::kPinned && options.pinned_flags != 0) return "pinned_flags apply to pinned memory only";
  constexpr unsigned kKnownFlags = cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
  if ((options.pinned_flags & ~kKnownFlags) != 0) return "pinned_flags may hold only cudaHostAlloc's flags";
  return nullptr;
}

// The bins that a program asked for, whether or not the environment has put the heap in their place.
//
// CUB takes a block that its bins never cache straight from cudaMalloc, and gives it to cudaFree. A program may count
// on that memory being idle at first, and on cudaFree's wait for the device at the end.
class ProgramBins {
 public:
  ProgramBins(const Options& in_force, bool are_replaced) : options_(in_force), are_replaced_(are_replaced) {
    SetCap(options_.max_cached_bytes);
  }

  [[nodiscard]] bool Exist() const { return !options_.heap || are_replaced_; }
  [[nodiscard]] bool AreReplaced() const { return are_replaced_; }
  [[nodiscard]] bool NeverCache(std::size_t bytes) const { return bytes >= least_uncached_.load(); }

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
