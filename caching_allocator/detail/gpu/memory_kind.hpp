// All that differs between device, pinned and managed memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "../../observer.hpp"
#include "../base/os.hpp"
#include "driver_api.hpp"
#include "right_of_way.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The methods that call CUDA work in the current context.
class MemoryKind {
 public:
  // The flags are cudaHostAlloc's.
  explicit constexpr MemoryKind(Memory type, unsigned flags = 0) : type_(type), flags_(flags) {}
  static constexpr MemoryKind Device() { return MemoryKind(Memory::kDevice); }
  static constexpr MemoryKind Pinned() { return MemoryKind(Memory::kPinned); }

  [[nodiscard]] Memory Type() const { return type_; }
  [[nodiscard]] const char* Name() const { return NameOf(type_); }
  // Whether the CPU can read and write it.
  [[nodiscard]] bool IsOnHost() const { return type_ != Memory::kDevice; }
  // Whether a block serves any device, and so belongs to none.
  [[nodiscard]] bool IsPortable() const { return type_ != Memory::kDevice; }

  // CUDA promises 256 bytes. But cudaMalloc gives 512 in practice, and textures need that.
  [[nodiscard]] std::size_t HeapAlignment() const { return IsPinned() ? 256 : 512; }
  // Whether the driver's mapped pages can be of this kind.
  [[nodiscard]] bool CanBeMapped() const {
    return type_ != Memory::kManaged && (flags_ & cudaHostAllocWriteCombined) == 0;
  }
  // Whether a block may lie in several mapped pages. cudaMemset can refuse a range that crosses host pages.
  [[nodiscard]] bool CanSpanPages() const { return !IsPinned(); }

  cudaError_t Allocate(void*& address, std::size_t bytes) const {
    const RightOfWay right_of_way;
    return InRelaxedCaptureMode([&] {
      if (type_ == Memory::kManaged) return cudaMallocManaged(&address, bytes, cudaMemAttachGlobal);
      return IsPinned() ? cudaHostAlloc(&address, bytes, flags_ | cudaHostAllocPortable) : cudaMalloc(&address, bytes);
    });
  }

  cudaError_t Free(void* address) const {
    return InRelaxedCaptureMode([&] { return IsPinned() ? cudaFreeHost(address) : cudaFree(address); });
  }

  // False for managed memory if some device forbids the CPU to touch any of it while a kernel runs.
  [[nodiscard]] bool AllowsAccessBesideKernels() const {
    int count = 0;
    int allows = type_ != Memory::kManaged || SucceededElseClear(cudaGetDeviceCount(&count)) ? 1 : 0;
    for (int device = 0; device < count && allows != 0; ++device) {
      if (driver::get_device_attribute(&allows, kConcurrentManagedAttribute, device) != cudaSuccess) return false;
    }
    return allows != 0;
  }

  struct Capacity {
    std::size_t free = 0;  // For host memory, an upper bound.
    std::size_t total = 0;
  };

  cudaError_t Measure(Capacity& capacity) const {
    capacity = {};
    const cudaError_t error = IsPinned() ? cudaSuccess : cudaMemGetInfo(&capacity.free, &capacity.total);
    const std::size_t on_host = IsOnHost() ? HostMemoryBytes() : 0;
    capacity = {capacity.free + on_host, capacity.total + on_host};
    return error;
  }

 private:
  [[nodiscard]] bool IsPinned() const { return type_ == Memory::kPinned; }

  Memory type_;
  unsigned flags_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
