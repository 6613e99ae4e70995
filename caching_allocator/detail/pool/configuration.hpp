// Checks the settings, and CUB's arithmetic on them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "../../options.hpp"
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
  if (!kind.IsOnHost() && options.pinned_flags != 0) return "pinned_flags apply to pinned memory only";
  constexpr unsigned kKnownFlags = cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
  if ((options.pinned_flags & ~kKnownFlags) != 0) return "pinned_flags may hold only cudaHostAlloc's flags";
  return nullptr;
}

// Wraps at 2^32, as CUB's does.
constexpr unsigned WrappingPower(unsigned base, unsigned exponent) {
  unsigned power = 1;
  for (; exponent != 0; exponent /= 2, base *= base) power *= exponent % 2 != 0 ? base : 1;
  return power;
}

// The true size wherever there is one, and otherwise what CUB reports, as for INVALID_BIN.
inline std::size_t BinBytes(unsigned growth, unsigned bin) {
  const std::size_t bytes = SaturatingPower(growth, bin);
  return bytes != kNoLimit ? bytes : WrappingPower(growth, bin);
}

inline Options CubOptions(unsigned growth, unsigned min_bin, unsigned max_bin, std::size_t max_cached_bytes) {
  Options options;
  options.bin_growth = growth;
  options.min_bin = min_bin;
  options.max_bin = max_bin;
  options.max_cached_bytes = max_cached_bytes;
  return options;
}

inline Options WithFlags(Options options, bool skip_cleanup, bool debug) {
  options.skip_cleanup = skip_cleanup;
  options.debug = debug;
  return options;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
