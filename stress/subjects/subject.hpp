// The allocators that the stress test, the benchmark, the replay and the proof use, behind one interface.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace subjects {

enum class Memory { kDevice, kPinned, kManaged };

/// Whether a block serves every device, so that one cache covers them all.
constexpr bool IsPortable(Memory memory) { return memory != Memory::kDevice; }

inline constexpr int kCurrentDevice = -1;

/// The fields mean what those of Options do, which is a different type in the baseline. The defaults are CMS's bins
/// with no cap.
struct Config {
  unsigned bin_growth = 2;
  unsigned min_bin = 8;
  unsigned max_bin = 30;
  std::size_t max_cached_bytes = SIZE_MAX;

  // Only for subjects that are `extended`.
  bool fine_classes = false;
  std::size_t exact_above = SIZE_MAX;
  bool wait_for_pending = false;

  // Only for subjects that have the heap.
  bool heap = false;
  bool wait_in_stream = false;

  // Only for subjects that have decay, and on their heap.
  std::optional<unsigned> decay_ms = std::nullopt;

  /// Whether CUB's constructor can say all of this.
  [[nodiscard]] bool FitsCub() const {
    return !fine_classes && exact_above == SIZE_MAX && !wait_for_pending && !heap && !wait_in_stream;
  }
};

/// A block, with the request that it answered.
struct Block {
  void* pointer = nullptr;
  std::size_t bytes = 0;
  cudaStream_t stream = nullptr;
};

struct Usage {
  std::size_t free = 0;
  std::size_t live = 0;
};

/// Bytes, summed over all caches.
struct Footprint {
  std::size_t live = 0;       // In the blocks that callers hold.
  std::size_t reserved = 0;   // Taken from the driver.
  std::size_t peak = 0;       // Of `reserved`.
  std::size_t requested = 0;  // Of `live`. Only subjects that are `extended` know it.
};

/// One allocator, of one kind of memory.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Device memory comes from the current device.
  virtual cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) = 0;
  /// `device` is the one that the block was allocated for, or kCurrentDevice if that one is current.
  virtual cudaError_t Free(int device, void* pointer) = 0;
  /// A free on the current device, for callers that kept the request: cudaFreeAsync must be told the stream again.
  virtual cudaError_t FreeBlock(const Block& block) { return Free(kCurrentDevice, block.pointer); }

  // Only for subjects with bins.
  virtual cudaError_t FreeAllCached() { return cudaErrorNotSupported; }
  virtual cudaError_t SetMaxCachedBytes(std::size_t /*bytes*/) { return cudaErrorNotSupported; }
  /// The allocator's own counters, one entry for each cache. No other call may be running.
  virtual std::map<int, Usage> Counters() { return {}; }

  /// No other call may be running. By default the peak is what is reserved now, which is right while nothing has been
  /// released.
  virtual Footprint Measure() {
    Footprint footprint;
    for (const auto& [cache, usage] : Counters()) {
      footprint.live += usage.live;
      footprint.reserved += usage.live + usage.free;
    }
    footprint.peak = footprint.reserved;
    return footprint;
  }

  // Only for subjects that are `extended`.
  /// Portable memory ignores the device.
  virtual cudaError_t AllocateOn(int /*device*/, void** /*pointer*/, std::size_t /*bytes*/, cudaStream_t /*stream*/) {
    return cudaErrorNotSupported;
  }
  virtual cudaError_t AllocateAsync(void** /*pointer*/, std::size_t /*bytes*/, cudaStream_t /*stream*/) {
    return cudaErrorNotSupported;
  }
  virtual cudaError_t FreeAsync(void* /*pointer*/, cudaStream_t /*stream*/) { return cudaErrorNotSupported; }
  virtual cudaError_t RecordStream(void* /*pointer*/, cudaStream_t /*stream*/) { return cudaErrorNotSupported; }
  virtual cudaError_t AttachStream(cudaStream_t /*stream*/) { return cudaErrorNotSupported; }
  virtual cudaError_t DetachStream(cudaStream_t /*stream*/) { return cudaErrorNotSupported; }
  virtual cudaError_t Trim(std::size_t /*keep_bytes*/) { return cudaErrorNotSupported; }

  /// Only for subjects that have it.
  virtual cudaError_t FreeIdle(void* /*pointer*/) { return cudaErrorNotSupported; }
};

struct Subject {
  std::string name;
  std::string summary;
  bool has_pinned = false;
  bool has_managed = false;
  bool extended = false;  // It has the calls and settings beyond CUB's.
  bool has_heap = false;
  bool has_decay = false;
  bool has_free_idle = false;
  bool has_graphs = false;  // It reuses memory within a capture, and takes a destroyed graph's back.
  bool has_bins = true;     // It heeds the Config.
  bool attaches = false;    // The benchmark attaches every stream to it.
  std::string unavailable;  // Why this build lacks it; empty if it is there.
  std::function<std::unique_ptr<Allocator>(Memory, const Config&)> make;
  /// JoinGraphSet, for an allocator that `make` gave. Empty if the subject has no sets.
  std::function<cudaError_t(Allocator&, cudaStream_t, std::uint64_t set)> join_graph_set;

  [[nodiscard]] bool Has(Memory memory) const {
    return memory == Memory::kDevice || (memory == Memory::kPinned ? has_pinned : has_managed);
  }
};

/// This project's allocators.
Subject Hardened();
/// The same classes from the headers in CACHING_ALLOCATOR_BASELINE_DIR, if the build was given that.
std::optional<Subject> Baseline();
Subject Cub();
Subject CubPatched();
Subject SingleLock();
Subject SingleLockRacy();

/// Those that the stress test offers.
inline std::vector<Subject> All() {
  std::vector<Subject> all{Hardened(), Cub(), CubPatched(), SingleLock(), SingleLockRacy()};
  if (const std::optional<Subject> baseline = Baseline()) all.push_back(*baseline);
  return all;
}

}  // namespace subjects
