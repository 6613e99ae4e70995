// The allocators that the benchmark compares.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "caching_allocator/options.hpp"
#include "stress/subjects/subject.hpp"

namespace bench {

using caching_allocator::Options;
using subjects::Memory;

struct Block {
  void* pointer = nullptr;
  std::size_t bytes = 0;
  cudaStream_t stream = nullptr;
};

struct Footprint {
  std::size_t live = 0;       // In the blocks that callers hold.
  std::size_t held = 0;       // From the driver.
  std::size_t peak = 0;       // Of `held`.
  std::size_t requested = 0;  // Of `live`. Only this project's allocators know it.
};

/// One allocator, of one kind of memory. Device memory comes from the current device.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Sets the block's pointer.
  virtual cudaError_t Allocate(Block& block) = 0;
  /// Frees in the order of the stream that the block was allocated on.
  virtual cudaError_t Free(const Block& block) = 0;
  /// Frees in the order of another stream, if the allocator can.
  virtual cudaError_t FreeOn(const Block& block, cudaStream_t /*stream*/) { return Free(block); }
  /// Says that the stream outlives the allocator.
  virtual cudaError_t Adopt(cudaStream_t /*stream*/) { return cudaSuccess; }
  /// No other call may be running.
  virtual Footprint Measure() = 0;
};

struct Subject {
  std::string name;
  std::string summary;
  bool has_pinned = false;
  bool has_bins = false;
  std::string unavailable;  // Why this build or runtime lacks it; empty if it is there.
  std::function<std::unique_ptr<Allocator>(Memory, const Options&)> make;
};

inline constexpr const char* kHardened = "hardened";
inline constexpr const char* kAttached = "hardened-attached";
inline constexpr const char* kFine = "hardened-fine";
inline constexpr const char* kWaiting = "hardened-waiting";
inline constexpr const char* kCub = "cub";
inline constexpr const char* kCubPatched = "cub-patched";
inline constexpr const char* kSingleLock = "single-lock";
inline constexpr const char* kMallocAsync = "malloc-async";
inline constexpr const char* kDriver = "driver";
inline constexpr const char* kNone = "none";

/// CMS's bins with no cap, so that every subject holds all that it has ever needed.
Options UncappedOptions();

/// What is available depends on the runtime that has been started.
std::vector<Subject> AllSubjects();

std::unique_ptr<Allocator> MakeHardened(Memory memory, const Options& options, bool attach);
/// Hands the same fixed buffer to everyone.
std::unique_ptr<Allocator> MakeNone(Memory memory);

}  // namespace bench
