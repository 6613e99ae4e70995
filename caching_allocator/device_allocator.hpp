#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "allocator_base.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// A thread-safe, stream-ordered cache of device memory, with the interface of CUB's class of this name.
/// Constructors make no CUDA call. A bad configuration is reported by ConfigurationError().
class CachingDeviceAllocator : public AllocatorBase {
 public:
  class BytesByDeviceView {
   public:
    explicit BytesByDeviceView(const CachingDeviceAllocator& allocator) : allocator_(allocator) {}
    TotalBytes operator[](int device) const { return ToTotalBytes(allocator_.TotalUsage(device)); }

   private:
    const CachingDeviceAllocator& allocator_;
  };

  /// `cached_bytes[device].free` and `.live`, as in CUB, but read-only.
  const BytesByDeviceView cached_bytes{*this};

  template <typename = void>
  // NOLINTNEXTLINE(google-explicit-constructor): implicit in CUB too.
  CachingDeviceAllocator(unsigned growth, unsigned smallest_bin = 1, unsigned top_bin = INVALID_BIN,
                         std::size_t cap = INVALID_SIZE, bool no_cleanup = false, bool log = false)
      : CachingDeviceAllocator(
            detail::WithFlags(detail::CubOptions(growth, smallest_bin, top_bin, cap), no_cleanup, log)) {}

  /// Growth 8, bins 3 to 7, and a cap of 6 MiB - 1.
  template <typename = void>
  // NOLINTNEXTLINE(google-explicit-constructor)
  CachingDeviceAllocator(bool no_cleanup = false, bool log = false)
      : CachingDeviceAllocator(detail::WithFlags({}, no_cleanup, log)) {}

  template <typename = void>
  explicit CachingDeviceAllocator(const Options& options) : AllocatorBase(options, Memory::kDevice) {}

  /// Gives memory on `device` that is valid in the order of `stream`: earlier work there may still be using it.
  /// The stream must live until the free, unless it is attached or the free is FreeAsync.
  /// On failure `*pointer` is null. Out of memory, it first waits for cached blocks, releases them and tries again.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t DeviceAllocate(int device, void** pointer, std::size_t bytes,
                                                          cudaStream_t stream = nullptr) noexcept {
    return AllocateInOrder(device, pointer, bytes, detail::Explicit(stream));
  }

  /// In the current context or, if the stream is attached, in the stream's.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t DeviceAllocate(void** pointer, std::size_t bytes,
                                                          cudaStream_t stream = nullptr) noexcept {
    return DeviceAllocate(INVALID_DEVICE_ORDINAL, pointer, bytes, stream);
  }

  /// Frees a block after the work queued on its stream so far. Waits only if the block cannot be cached.
  /// Null succeeds. A pointer that is not a live block's gives cudaErrorInvalidValue, and the wrong `device`
  /// cudaErrorInvalidDevice; neither changes anything. After any other error the block is gone, and is never reused.
  cudaError_t DeviceFree(int device, void* pointer) noexcept { return FreeBlock(device, pointer); }

  /// Finds the block whichever device is current.
  cudaError_t DeviceFree(void* pointer) noexcept { return DeviceFree(INVALID_DEVICE_ORDINAL, pointer); }

  /// Makes no CUDA call.
  [[nodiscard]] GpuCachedBytes CacheStatus() const {
    GpuCachedBytes bytes;
    const Statistics tally = PoolOf(*this)->Tally();
    for (const auto& [device, memory] : tally.devices) bytes[device] = ToTotalBytes(memory);
    return bytes;
  }
};

CACHING_ALLOCATOR_END_NAMESPACE
