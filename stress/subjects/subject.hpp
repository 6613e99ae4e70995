// The allocators that the stress test and the benchmark compare, behind one interface.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace subjects {

enum class Memory { kDevice, kPinned };

inline constexpr int kCurrentDevice = -1;

/// The arguments of CUB's constructor. The bins are those that CMS uses.
struct Config {
  unsigned bin_growth = 2;
  unsigned min_bin = 8;
  unsigned max_bin = 30;
  std::size_t max_cached_bytes = SIZE_MAX;
};

struct Usage {
  std::size_t free = 0;
  std::size_t live = 0;
};

/// One allocator, of one kind of memory.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Device memory comes from the current device.
  virtual cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) = 0;
  /// `device` is the one that the block was allocated for, or kCurrentDevice if that one is current.
  virtual cudaError_t Free(int device, void* pointer) = 0;
  virtual cudaError_t FreeAllCached() = 0;
  virtual cudaError_t SetMaxCachedBytes(std::size_t bytes) = 0;
  /// The allocator's own counters, one entry for each cache. No other call may be running.
  virtual std::map<int, Usage> Counters() = 0;

  // Only for subjects that are `extended`.
  virtual cudaError_t AllocateAsync(void** /*pointer*/, std::size_t /*bytes*/, cudaStream_t /*stream*/) {
    return cudaErrorNotSupported;
  }
  virtual cudaError_t FreeAsync(void* /*pointer*/, cudaStream_t /*stream*/) { return cudaErrorNotSupported; }
  virtual cudaError_t RecordStream(void* /*pointer*/, cudaStream_t /*stream*/) { return cudaErrorNotSupported; }
  virtual cudaError_t AttachStream(cudaStream_t /*stream*/) { return cudaErrorNotSupported; }
  virtual cudaError_t DetachStream(cudaStream_t /*stream*/) { return cudaErrorNotSupported; }
  virtual cudaError_t Trim(std::size_t /*keep_bytes*/) { return cudaErrorNotSupported; }
};

struct Subject {
  std::string name;
  std::string summary;
  bool has_pinned = false;
  bool extended = false;
  std::string unavailable;  // Why this build lacks it; empty if it is there.
  std::function<std::unique_ptr<Allocator>(Memory, const Config&)> make;
};

Subject Hardened();
Subject Cub();
Subject CubPatched();
Subject SingleLock();
Subject SingleLockRacy();

inline std::vector<Subject> All() { return {Hardened(), Cub(), CubPatched(), SingleLock(), SingleLockRacy()}; }

}  // namespace subjects
