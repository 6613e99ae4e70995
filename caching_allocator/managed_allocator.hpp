#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "allocator_base.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// A thread-safe cache of managed memory, from cudaMallocManaged. The CPU and every GPU can use it, so it follows the
/// rules of pinned memory, and has one cap and one set of statistics for all devices.
/// Advice and attachment stay with the memory when it is reused: see docs/reference.md.
class CachingManagedAllocator : public AllocatorBase {
 public:
  /// Makes no CUDA call. A bad configuration is reported by ConfigurationError().
  template <typename = void>
  explicit CachingManagedAllocator(const Options& options = {}) : AllocatorBase(options, Memory::kManaged) {}

  /// Gives memory that no stream is using, so the CPU may write it at once. Otherwise as HostAllocate.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t ManagedAllocate(void** pointer, std::size_t bytes,
                                                           cudaStream_t stream = nullptr) noexcept {
    return AllocateFinished(INVALID_DEVICE_ORDINAL, pointer, bytes, detail::Explicit(stream));
  }

  /// As ManagedAllocate, but the memory is valid only in the order of `stream`.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t ManagedAllocateAsync(void** pointer, std::size_t bytes,
                                                                cudaStream_t stream = nullptr) noexcept {
    return AllocateInOrder(INVALID_DEVICE_ORDINAL, pointer, bytes, detail::Explicit(stream));
  }

  /// Frees a block after the work queued on its stream so far, as HostFree does.
  cudaError_t ManagedFree(void* pointer) noexcept { return FreeBlock(INVALID_DEVICE_ORDINAL, pointer); }

  /// Makes no CUDA call.
  [[nodiscard]] TotalBytes CacheStatus() const { return ToTotalBytes(TotalUsage()); }
};

CACHING_ALLOCATOR_END_NAMESPACE
