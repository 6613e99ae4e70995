// All that differs between device and pinned memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "../base/os.hpp"
#include "capture_mode.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The methods that call CUDA work in the current context.
class MemoryKind {
 public:
  static constexpr MemoryKind Device() { return {false, 0}; }
  static constexpr MemoryKind Pinned(unsigned flags = 0) { return {true, flags}; }

  [[nodiscard]] const char* Name() const { return pinned_ ? "pinned" : "device"; }
  // Whether the CPU can read and write it.
  [[nodiscard]] bool IsOnHost() const { return pinned_; }
  // Whether a block serves any device, and so belongs to none.
  [[nodiscard]] bool IsPortable() const { return pinned_; }

  // CUDA promises 256 bytes. But cudaMalloc gives 512 in practice, and textures need that.
  [[nodiscard]] std::size_t HeapAlignment() const { return pinned_ ? 256 : 512; }
  // Whether the driver's mapped pages can have its flags.
  [[nodiscard]] bool CanBeMapped() const { return (flags_ & cudaHostAllocWriteCombined) == 0; }
  // Whether a block may lie in several mapped pages. cudaMemset can refuse a range that crosses host pages.
  [[nodiscard]] bool CanSpanPages() const { return !pinned_; }

  cudaError_t Allocate(void*& address, std::size_t bytes) const {
    return InRelaxedCaptureMode([&] {
      return pinned_ ? cudaHostAlloc(&address, bytes, flags_ | cudaHostAllocPortable) : cudaMalloc(&address, bytes);
    });
  }

  cudaError_t Free(void* address) const {
    return InRelaxedCaptureMode([&] { return pinned_ ? cudaFreeHost(address) : cudaFree(address); });
  }

  struct Capacity {
    std::size_t free = 0;  // For host memory, an upper bound.
    std::size_t total = 0;
  };

  cudaError_t Measure(Capacity& capacity) const {
    if (!pinned_) return cudaMemGetInfo(&capacity.free, &capacity.total);
    capacity.free = capacity.total = HostMemoryBytes();
    return cudaSuccess;
  }

 private:
  constexpr MemoryKind(bool pinned, unsigned flags) : pinned_(pinned), flags_(flags) {}

  bool pinned_;
  unsigned flags_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
