#pragma once

#include <cstddef>
#include <limits>
#include <string>

#include "version.hpp"

// libstdc++'s <functional> also brings its hash tables and algorithms, which cost more than all our declarations.
#if defined(CACHING_ALLOCATOR_COMPILED) && defined(__GLIBCXX__) && __has_include(<bits/std_function.h>)
#include <bits/std_function.h>
#else
#include <functional>
#endif

CACHING_ALLOCATOR_BEGIN_NAMESPACE

inline constexpr unsigned kNoBin = std::numeric_limits<unsigned>::max();
inline constexpr unsigned kNever = std::numeric_limits<unsigned>::max();
inline constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

/// What Options::poison fills a block with when it is handed out, and when it is freed.
inline constexpr unsigned char kFreshByte = 0xA5;
inline constexpr unsigned char kFreedByte = 0xDD;

/// Every setting of every allocator. The defaults are those of CUB's default constructor.
/// "Per device" reads "in all" for pinned and managed memory. Set fields by name: their order may change.
struct Options {
  // --- Bins.

  /// Bins hold bin_growth^min_bin to bin_growth^max_bin bytes. Larger requests are exact and never cached.
  unsigned bin_growth = 8;
  unsigned min_bin = 3;
  unsigned max_bin = 7;
  /// Eight size classes to each doubling between the smallest and the top bin, so a block is at most 12.5% too large.
  bool fine_classes = false;
  /// Requests above this size, up to the top bin, get exact blocks. Such a block is cached, and serves any later
  /// request that it exceeds by at most 12.5%.
  std::size_t exact_above = kNoLimit;

  // --- Limits.

  /// The cap on freed bytes kept for reuse, per device.
  std::size_t max_cached_bytes = (std::size_t{6} << 20U) - 1;
  /// A second cap, as a share of the device's total memory; 1 means none. The lower cap applies.
  /// Pinned memory takes the share of the first device that it is used with.
  double max_cached_fraction = 1.0;
  /// When the cap is full, release the blocks that have been idle longest instead of the block being freed.
  bool evict_oldest = false;
  /// A hard limit on all bytes reserved from the driver, live ones included, per device.
  std::size_t max_total_bytes = kNoLimit;
  /// max_cached_fraction is a share of the memory that is free when a device is first used, and not of its total.
  /// For pinned memory it is a share of the least of that total, the host's memory and the process's cgroup limit.
  bool fraction_of_free = false;

  // --- The heap.

  /// Blocks are cut from a heap of pages, so that freed memory serves any size. The five settings of bins are then
  /// ignored, and the hard limit counts whole pages. Start from HeapOptions(), and see docs/memory.md.
  bool heap = false;
  /// The heap gives back pages that have not been needed for about this many milliseconds, or kNever.
  unsigned decay_ms = 10000;
  /// The first allocation on each device makes this reservation, as AllocatorBase::Reserve would.
  std::size_t reserve_bytes = 0;
  /// The heap cuts its blocks from plain allocations instead of mapped pages, as MPI, UCX and IPC handles may need.
  bool segments = false;

  // --- Waiting instead of growing.

  /// Before the heap grows for a request above 512 KiB, it looks again for up to this many microseconds, in case
  /// another stream is about to finish with enough memory. 0 turns that off.
  unsigned growth_pause_us = 2000;
  /// When every cached block of the right size is still in use by a stream, wait for one instead of growing.
  bool wait_for_pending = false;
  /// Before it grows, a stream-ordered allocation takes memory that another stream is still using, and makes its own
  /// stream wait for that work. The CPU does not wait, but streams that were independent become ordered.
  bool wait_in_stream = false;

  // --- Dealings with the driver.

  /// A stream that keeps reusing its blocks lets up to this many bytes of them share one event, which only its own
  /// calls can record. A free of more than half this size gets an event of its own. 0 turns the sharing off.
  std::size_t shared_event_bytes = std::size_t{1} << 20U;
  /// cudaHostAllocMapped and cudaHostAllocWriteCombined, for pinned memory. Blocks are always portable.
  unsigned pinned_flags = 0;
  /// The destructor makes no CUDA call, and leaves the memory to the driver.
  bool skip_cleanup = false;

  // --- Statistics.

  /// Keeps peak_live_bytes and peak_requested_bytes. Every allocate and free then writes to memory that all threads
  /// share, which slows a program with many.
  bool track_peaks = false;

  // --- Debugging modes. A variable in the environment overrides each: see docs/debugging.md.

  /// Logs each allocate and free.
  bool debug = false;
  /// Every block is exact, and goes back to the driver at its free, so that compute-sanitizer can judge each access.
  bool no_cache = false;
  /// Fills blocks when they are handed out and when they are freed, and logs a write after free at the next reuse.
  bool poison = false;
  /// Logs who holds the blocks that are still live when the allocator ends. One that is never destroyed writes that to
  /// standard error when the process exits.
  bool report_leaks = false;
  /// Logs the cause and Report() whenever an allocation fails for lack of memory.
  bool report_out_of_memory = false;
  /// Keeps each allocation's call stack, for LiveBlocks() and the reports. It costs microseconds an allocation.
  bool call_stacks = false;
  /// Writes each allocate and free to this CSV file. `%p` stands for the process id.
  std::string trace_file;
  /// Receives each line of the log, from any thread, without a newline. It must not call the allocator.
  /// By default lines go to standard error.
  std::function<void(const char*)> log;
};

/// The heap, with no cap. It needs no tuning.
inline Options HeapOptions() {
  Options options;
  options.heap = true;
  options.max_cached_bytes = kNoLimit;
  return options;
}

CACHING_ALLOCATOR_END_NAMESPACE
