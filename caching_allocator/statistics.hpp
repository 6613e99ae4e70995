#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "version.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): what cudaStream_t points to.

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Stands for a figure that the allocator does not keep.
inline constexpr std::size_t kNotTracked = SIZE_MAX;

/// What CacheStatus() gives, spelled as in CUB and in CMS's fork.
struct TotalBytes {
  std::size_t free = 0;           ///< In cached blocks.
  std::size_t live = 0;           ///< In blocks that callers hold.
  std::size_t liveRequested = 0;  // NOLINT(readability-identifier-naming)
};
using GpuCachedBytes = std::map<int, TotalBytes>;

struct Usage {
  std::size_t requested_bytes = 0;  ///< What callers asked for, of live_bytes.
  std::size_t live_bytes = 0;
  std::size_t live_blocks = 0;
  std::size_t pending_bytes = 0;  ///< Cached, but a stream may still be using them.
  std::size_t idle_bytes = 0;     ///< Cached, and ready for any stream.
  std::size_t cached_blocks = 0;
  std::uint64_t same_stream_hits = 0;
  std::uint64_t other_stream_hits = 0;
  std::uint64_t misses = 0;

  [[nodiscard]] std::size_t CachedBytes() const { return pending_bytes + idle_bytes; }
  [[nodiscard]] std::uint64_t Allocations() const { return same_stream_hits + other_stream_hits + misses; }

  Usage& operator+=(const Usage& other) {
    requested_bytes += other.requested_bytes;
    live_bytes += other.live_bytes;
    live_blocks += other.live_blocks;
    pending_bytes += other.pending_bytes;
    idle_bytes += other.idle_bytes;
    cached_blocks += other.cached_blocks;
    same_stream_hits += other.same_stream_hits;
    other_stream_hits += other.other_stream_hits;
    misses += other.misses;
    return *this;
  }
};

struct ClassStatistics : Usage {
  enum class Kind : std::uint8_t { kFixed, kExact, kUncached };
  Kind kind = Kind::kFixed;
  std::size_t block_bytes = 0;  ///< 0 unless the kind is kFixed.
};

/// The memory of one device, or all pinned memory. The inherited figures are the sums over `classes`.
struct MemoryStatistics : Usage {
  std::size_t held_bytes = 0;      ///< Freed but not cached: kept for a graph, or waiting to be released.
  std::size_t reserved_bytes = 0;  ///< Everything taken from the driver.
  std::size_t peak_reserved_bytes = 0;
  std::uint64_t driver_allocations = 0;  ///< Calls, failed ones included.
  std::uint64_t driver_frees = 0;
  std::uint64_t out_of_memory_retries = 0;
  std::vector<ClassStatistics> classes;  ///< Those that have been used, smallest first.

  // These are zero without Options::heap.
  std::size_t mapped_bytes = 0;        ///< Of reserved_bytes, those in mapped pages. The rest are in plain segments.
  std::size_t heap_free_bytes = 0;     ///< Of reserved_bytes, those that are in no block.
  std::size_t idle_page_bytes = 0;     ///< Of heap_free_bytes, those in pages with no block, which Trim can give back.
  std::size_t kept_bytes = 0;          ///< Of reserved_bytes, those that Reserve has set aside, in use or not.
  std::size_t largest_free_range = 0;  ///< The longest run of heap_free_bytes.

  // These are kNotTracked without Options::track_peaks.
  std::size_t peak_live_bytes = kNotTracked;
  std::size_t peak_requested_bytes = kNotTracked;
};

struct Statistics {
  static constexpr int kPinned = -1;
  std::map<int, MemoryStatistics> devices;  ///< By ordinal. Pinned or managed memory has one entry, kPinned.
};

/// A block that a caller has.
struct LiveBlock {
  void* pointer = nullptr;
  std::size_t requested_bytes = 0;
  std::size_t bytes = 0;
  int device = Statistics::kPinned;  ///< As in Statistics::devices.
  CUstream_st* stream = nullptr;     ///< The allocation's. It may have been destroyed.
  const char* label = "";            ///< The text lasts as long as the process.
  /// Good to a few milliseconds. Kept from the process's first ScopedLabel on, or with an option for reports or stacks.
  std::optional<double> age_seconds;
  std::vector<void*> call_stack;  ///< With Options::call_stacks: up to 32 return addresses, innermost first.
};

CACHING_ALLOCATOR_END_NAMESPACE
