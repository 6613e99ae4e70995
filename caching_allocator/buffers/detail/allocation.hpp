// Allocations that check their size and throw.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <limits>

#include "../../device_allocator.hpp"
#include "../../errors.hpp"
#include "../../host_allocator.hpp"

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

template <typename Allocate>
void* AllocateOrThrow(const AllocatorBase& allocator, const char* memory, const Extent& extent, Allocate allocate) {
  void* data = nullptr;
  if (extent.count == 0) return data;
  const cudaError_t error = extent.Overflows() ? cudaErrorMemoryAllocation : allocate(&data);
  if (error == cudaSuccess) return data;
  Text text;
  text.Add("caching_allocator: cannot allocate %zu x %zu bytes ", extent.count, extent.element_bytes);
  if (extent.Overflows()) throw AllocationError(text.Add("(which overflows size_t) of %s memory", memory).CString());
  ThrowFailure(error, allocator, text.Add("(%zu in all) of %s memory", extent.Bytes(), memory),
               OutOfMemoryAs::kBadAlloc);
}

// These two give null for no elements. `stream` is never the null handle.
inline void* Allocate(CachingDeviceAllocator& allocator, const Extent& extent, cudaStream_t stream,
                      int device = CachingDeviceAllocator::INVALID_DEVICE_ORDINAL) {
  return AllocateOrThrow(allocator, "device", extent,
                         [&](void** data) { return allocator.DeviceAllocate(device, data, extent.Bytes(), stream); });
}

inline void* Allocate(CachingHostAllocator& allocator, const Extent& extent, cudaStream_t stream) {
  return AllocateOrThrow(allocator, "pinned", extent,
                         [&](void** data) { return allocator.HostAllocate(data, extent.Bytes(), stream); });
}

inline cudaError_t Free(CachingDeviceAllocator& allocator, void* data) noexcept { return allocator.DeviceFree(data); }
inline cudaError_t Free(CachingHostAllocator& allocator, void* data) noexcept { return allocator.HostFree(data); }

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
