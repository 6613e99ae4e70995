#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

#include "../detail/gpu/default_stream.hpp"
#include "../device_allocator.hpp"
#include "detail/storage.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Owns uninitialised device memory, and frees it after the work of every stream that it knows to have used it.
/// The allocator and those streams must outlive it. Any number of threads may call const methods at once.
template <typename T>
class DeviceBuffer {
  static_assert(std::is_trivially_copyable_v<T>, "a buffer copies bytes, and runs no constructor or destructor");

 public:
  using value_type = T;

  DeviceBuffer() = default;

  /// On the current device or, if the stream is attached, on the stream's. Throws AllocationError or CudaError.
  CACHING_ALLOCATOR_STREAM_ABI DeviceBuffer(CachingDeviceAllocator& allocator, std::size_t count, cudaStream_t stream)
      : storage_(std::make_unique<detail::buffers::DeviceStorage>(allocator, detail::buffers::Extent::Of<T>(count),
                                                                  detail::Explicit(stream))) {}

  [[nodiscard]] std::size_t size() const noexcept { return storage_ ? storage_->GetExtent().count : 0; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size() * sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  /// The allocation's stream. The null stream comes back as cudaStreamLegacy or cudaStreamPerThread.
  [[nodiscard]] cudaStream_t stream() const noexcept { return storage_ ? storage_->Home().handle : nullptr; }

  /// For work on stream(), which is made to follow other streams' earlier reads and writes; with a const buffer, only
  /// their writes. If stream() is capturing, the CPU waits for them instead. Throws CudaError.
  [[nodiscard]] T* data() { return AtHome(detail::buffers::Access::kWrite); }
  [[nodiscard]] const T* data() const { return AtHome(detail::buffers::Access::kRead); }

  /// For work on any stream, which is made to follow all that is queued on stream(), and every earlier write.
  /// The CPU does not wait. Queue the work before the buffer is next written or destroyed. Throws CudaError.
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI const T* Read(cudaStream_t reader) const {
    return Begin(detail::Explicit(reader), detail::buffers::Access::kRead);
  }

  /// As Read, but the stream follows earlier reads too. Queue the work before the buffer is next used.
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI T* Write(cudaStream_t writer) {
    return Begin(detail::Explicit(writer), detail::buffers::Access::kWrite);
  }

 private:
  template <typename>
  friend class SharedBuffer;

  [[nodiscard]] T* Begin(cudaStream_t user, detail::buffers::Access access) const {
    if (empty()) return nullptr;
    storage_->BeginAfterHome(detail::buffers::StreamRef::Of(user), access);
    return static_cast<T*>(storage_->Data());
  }

  [[nodiscard]] T* AtHome(detail::buffers::Access access) const {
    if (empty()) return nullptr;
    storage_->BeginAtHome(access);
    return static_cast<T*>(storage_->Data());
  }

  std::unique_ptr<detail::buffers::DeviceStorage> storage_;
};

CACHING_ALLOCATOR_END_NAMESPACE
