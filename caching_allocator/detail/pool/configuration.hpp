// Checks the settings.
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
  if (kind.Type() != Memory::kPinned && options.pinned_flags != 0) return "pinned_flags apply to pinned memory only";
  constexpr unsigned kKnownFlags = cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
  if ((options.pinned_flags & ~kKnownFlags) != 0) return "pinned_flags may hold only cudaHostAlloc's flags";
  return nullptr;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
