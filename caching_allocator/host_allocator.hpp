#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <optional>

#include "allocator_base.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// A thread-safe cache of pinned host memory that every GPU can use, with the interface of CMS's class of this name.
/// Constructors make no CUDA call. A bad configuration is reported by ConfigurationError().
class CachingHostAllocator : public AllocatorBase {
 public:
  /// Stands in for a size_t field: it reads the present count, and a copy keeps the count that it was made with.
  class ByteCount {
   public:
    using Field = std::size_t TotalBytes::*;
    ByteCount(const CachingHostAllocator& allocator, Field count) : allocator_(allocator), count_(count) {}
    ByteCount(const ByteCount& other)
        : allocator_(other.allocator_), count_(other.count_), copied_(std::size_t{other}) {}
    ByteCount& operator=(const ByteCount&) = delete;
    // NOLINTNEXTLINE(google-explicit-constructor)
    operator std::size_t() const { return copied_ ? *copied_ : allocator_.CacheStatus().*count_; }

   private:
    const CachingHostAllocator& allocator_;
    Field count_;
    std::optional<std::size_t> copied_;
  };

  struct BytesView {
    ByteCount free;
    ByteCount live;
  };

  /// `cached_bytes.free` and `.live`, as in CMS's class, but read-only.
  const BytesView cached_bytes{{*this, &TotalBytes::free}, {*this, &TotalBytes::live}};

  template <typename = void>
  // NOLINTNEXTLINE(google-explicit-constructor): implicit in CMS's class too.
  CachingHostAllocator(unsigned growth, unsigned smallest_bin = 1, unsigned top_bin = INVALID_BIN,
                       std::size_t cap = INVALID_SIZE, bool no_cleanup = false, bool log = false)
      : CachingHostAllocator(
            detail::WithFlags(detail::CubOptions(growth, smallest_bin, top_bin, cap), no_cleanup, log)) {}

  /// Growth 8, bins 3 to 7, and a cap of 6 MiB - 1.
  template <typename = void>
  // NOLINTNEXTLINE(google-explicit-constructor)
  CachingHostAllocator(bool no_cleanup = false, bool log = false)
      : CachingHostAllocator(detail::WithFlags({}, no_cleanup, log)) {}

  template <typename = void>
  explicit CachingHostAllocator(const Options& options) : AllocatorBase(options, Memory::kPinned) {}

  /// Gives memory that no stream is using, so the CPU may write it at once.
  /// The stream must live until the free, unless it is attached or the free is FreeAsync.
  /// On failure `*pointer` is null. Out of memory, it first waits for cached blocks, releases them and tries again.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t HostAllocate(void** pointer, std::size_t bytes,
                                                        cudaStream_t stream = nullptr) noexcept {
    return AllocateFinished(INVALID_DEVICE_ORDINAL, pointer, bytes, detail::Explicit(stream));
  }

  /// As HostAllocate, but the memory is valid only in the order of `stream`, which gets a block that it has just freed
  /// without waiting. The CPU must not touch it until the stream has reached this point.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t HostAllocateAsync(void** pointer, std::size_t bytes,
                                                             cudaStream_t stream = nullptr) noexcept {
    return AllocateInOrder(INVALID_DEVICE_ORDINAL, pointer, bytes, detail::Explicit(stream));
  }

  /// Frees a block after the work queued on its stream so far. Waits only if the block cannot be cached.
  /// Null succeeds. A pointer that is not a live block's gives cudaErrorInvalidValue and changes nothing.
  /// After any other error the block is gone, and is never reused.
  cudaError_t HostFree(void* pointer) noexcept { return FreeBlock(INVALID_DEVICE_ORDINAL, pointer); }

  /// One total, since pinned blocks belong to no device. Makes no CUDA call.
  [[nodiscard]] TotalBytes CacheStatus() const { return ToTotalBytes(TotalUsage()); }
};

CACHING_ALLOCATOR_END_NAMESPACE
