// Watching an allocator at work. See docs/debugging.md.
#pragma once

#include <cstddef>
#include <cstdint>

#include "version.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): what cudaStream_t points to.

CACHING_ALLOCATOR_BEGIN_NAMESPACE

enum class Memory : std::uint8_t { kDevice, kPinned, kManaged };

constexpr const char* NameOf(Memory memory) {
  if (memory == Memory::kDevice) return "device";
  return memory == Memory::kPinned ? "pinned" : "managed";
}

/// A block that a caller gets or frees.
struct BlockEvent {
  Memory memory = Memory::kDevice;
  int device = -1;  ///< For pinned and managed memory, the stream's.
  void* pointer = nullptr;
  std::size_t requested_bytes = 0;
  std::size_t bytes = 0;
  CUstream_st* stream = nullptr;  ///< The allocation's, or FreeAsync's. At a free it may already be destroyed.
  const char* label = "";         ///< The allocation's ScopedLabel. The text lasts as long as the process.
};

/// One allocation of the driver's: a block of bins, or a page of the heap.
struct DriverEvent {
  Memory memory = Memory::kDevice;
  int device = -1;  ///< The one that it was allocated through.
  void* pointer = nullptr;
  std::size_t bytes = 0;
};

/// Why memory has run out.
enum class Shortage : std::uint8_t {
  kNone,           ///< The error is another one.
  kHardLimit,      ///< Options::max_total_bytes.
  kGpu,            ///< The driver has no more device memory.
  kHost,           ///< The host has no more pinned or managed memory, or none for the allocator's own records.
  kFragmentation,  ///< The heap cannot grow. It has enough free bytes, but not in one piece.
};

/// An allocation that has not succeeded.
struct FailureEvent {
  Memory memory = Memory::kDevice;
  int device = -1;  ///< The one that the caller named, or -1.
  std::size_t requested_bytes = 0;
  CUstream_st* stream = nullptr;
  int error = 0;  ///< A cudaError_t.
  Shortage cause = Shortage::kNone;
  const char* label = "";  ///< The thread's ScopedLabel.
};

/// Override what you need, and give it to AddObserver.
///
/// Each callback runs on the thread that is calling the allocator, so several may run at once. No lock of the
/// allocator's is held, and a callback may call the allocator. An exception from one is caught and logged.
class Observer {
 public:
  virtual ~Observer() = default;

  /// With false, the next two are not called, and the observer costs warm calls nothing. The answer must not change.
  [[nodiscard]] virtual bool WatchesBlocks() const noexcept { return true; }

  /// Before the caller has the block.
  virtual void OnAllocate(const BlockEvent& /*block*/) {}
  /// Before anyone else can have the block. FreeIdle may call this from a host function.
  virtual void OnFree(const BlockEvent& /*block*/) {}
  /// Memory has come from the driver, and no caller has any of it yet. AddObserver also calls this for the
  /// memory that is already reserved.
  virtual void OnReserve(const DriverEvent& /*memory*/) {}
  /// Idle memory is about to go back to the driver, or has been lost to a reset.
  virtual void OnRelease(const DriverEvent& /*memory*/) {}
  /// The allocator has released all that it can. Free something and return true, and it tries again.
  virtual bool OnOutOfMemory(const FailureEvent& /*request*/) { return false; }
  /// The caller is about to get this error.
  virtual void OnFailure(const FailureEvent& /*request*/) {}
};

CACHING_ALLOCATOR_END_NAMESPACE
