// Allocations that check their size and throw.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <limits>
#include <string>

#include "../../device_allocator.hpp"
#include "../../host_allocator.hpp"
#include "../../managed_allocator.hpp"
#include "../errors.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

struct Extent {
  std::size_t count = 0;
  std::size_t element_bytes = 1;

  template <typename T>
  static Extent Of(std::size_t count) {
    static_assert(alignof(T) <= 256, "CUDA aligns its allocations to 256 bytes only");
    return {count, sizeof(T)};
  }

  [[nodiscard]] bool Overflows() const { return count > std::numeric_limits<std::size_t>::max() / element_bytes; }
  [[nodiscard]] std::size_t Bytes() const { return count * element_bytes; }
};

inline std::string DescribeRequest(const Extent& extent) {
  return std::to_string(extent.count) + " x " + std::to_string(extent.element_bytes) + " bytes (" +
         (extent.Overflows() ? "which overflows size_t" : std::to_string(extent.Bytes()) + " in all") + ")";
}

inline std::string DescribeBytes(const MemoryStatistics& memory) {
  return std::to_string(memory.live_bytes) + " live and " + std::to_string(memory.CachedBytes()) + " cached bytes" +
         (memory.held_bytes != 0 ? ", and " + std::to_string(memory.held_bytes) + " awaiting release" : "");
}

inline std::string DescribeHoldings(const AllocatorBase& allocator) {
  std::string text;
  const Statistics tally = PoolOf(allocator)->Tally();
  for (const auto& [device, memory] : tally.devices) {
    text += (text.empty() ? "" : ", ") + DescribeBytes(memory);
    if (device != Statistics::kPinned) text += " on device " + std::to_string(device);
  }
  return text.empty() ? DescribeBytes({}) : text;
}

inline const char* ReasonFor(cudaError_t error, const AllocatorBase& allocator) {
  const char* const problem = allocator.ConfigurationError();
  return problem != nullptr ? problem : cudaGetErrorName(error);
}

inline std::string DescribeFailure(cudaError_t error, const AllocatorBase& allocator, std::size_t bytes) {
  return Message("cannot allocate " + std::to_string(bytes) + " bytes: " + ReasonFor(error, allocator));
}

// CMS's allocators throw a std::runtime_error even when memory runs out.
inline cudaError_t ThrowAsCmsDoes(cudaError_t error, const AllocatorBase& allocator, std::size_t bytes) {
  if (error == cudaSuccess) return error;
  ClearLastError(error);
  throw CudaError(error, DescribeFailure(error, allocator, bytes));
}

[[noreturn]] inline void ThrowRefusal(const AllocatorBase& allocator, const char* memory, const Extent& extent,
                                      cudaError_t error) {
  if (!extent.Overflows()) ClearLastError(error);
  const std::string asked = Message("cannot allocate " + DescribeRequest(extent) + " of " + memory + " memory");
  if (error == cudaErrorMemoryAllocation) {
    throw AllocationError(asked + "; the allocator holds " + DescribeHoldings(allocator));
  }
  throw CudaError(error, asked + ": " + ReasonFor(error, allocator));
}

// These two give null for no elements. `stream` is never the null handle.
inline void* Allocate(CachingDeviceAllocator& allocator, const Extent& extent, cudaStream_t stream,
                      int device = CachingDeviceAllocator::INVALID_DEVICE_ORDINAL) {
  void* data = nullptr;
  if (extent.count == 0) return data;
  const cudaError_t error =
      extent.Overflows() ? cudaErrorMemoryAllocation : allocator.DeviceAllocate(device, &data, extent.Bytes(), stream);
  if (error != cudaSuccess) ThrowRefusal(allocator, "device", extent, error);
  return data;
}

inline void* Allocate(CachingHostAllocator& allocator, const Extent& extent, cudaStream_t stream) {
  void* data = nullptr;
  if (extent.count == 0) return data;
  const cudaError_t error =
      extent.Overflows() ? cudaErrorMemoryAllocation : allocator.HostAllocate(&data, extent.Bytes(), stream);
  if (error != cudaSuccess) ThrowRefusal(allocator, "pinned", extent, error);
  return data;
}

inline cudaError_t Free(CachingDeviceAllocator& allocator, void* data) noexcept { return allocator.DeviceFree(data); }
inline cudaError_t Free(CachingHostAllocator& allocator, void* data) noexcept { return allocator.HostFree(data); }
inline cudaError_t Free(CachingManagedAllocator& allocator, void* data) noexcept { return allocator.ManagedFree(data); }

// For destructors, which have nobody to tell. The allocator never reuses a block whose free failed.
// False in a forked child, which must make no CUDA call.
template <typename Allocator>
bool FreeQuietly(Allocator& allocator, void* data) noexcept {
  const cudaError_t error = Free(allocator, data);
  ClearLastError(error);
  return error != cudaErrorInitializationError;
}

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
