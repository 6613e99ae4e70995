#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

#include "../detail/gpu/default_stream.hpp"
#include "../host_allocator.hpp"
#include "detail/storage.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

namespace detail::buffers {
struct Copier;
}  // namespace detail::buffers

/// The elements of a PinnedBuffer, for the CPU only. A stream gets its pointer from Read(stream) or Write(stream).
template <typename T>
class HostSpan {
 public:
  HostSpan(T* first, std::size_t count) noexcept : data_(first), size_(count) {}

  [[nodiscard]] T* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] T* begin() const noexcept { return data_; }
  [[nodiscard]] T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t index) const noexcept { return data_[index]; }

 private:
  T* data_;
  std::size_t size_;
};

/// Owns uninitialised pinned memory, and remembers each stream's use of it, so that the CPU never gets under a copy or
/// a kernel in flight. Destroying it does not wait for them; the block is reused only once they have ended.
/// The allocator and those streams must outlive it. Any number of threads may call const methods at once.
template <typename T>
class PinnedBuffer {
  static_assert(std::is_trivially_copyable_v<T>, "a buffer copies bytes, and runs no constructor or destructor");

 public:
  using value_type = T;

  PinnedBuffer() = default;

  /// The CPU may write it at once. Throws AllocationError or CudaError.
  CACHING_ALLOCATOR_STREAM_ABI PinnedBuffer(CachingHostAllocator& allocator, std::size_t count, cudaStream_t stream)
      : storage_(std::make_unique<detail::buffers::PinnedStorage>(allocator, detail::buffers::Extent::Of<T>(count),
                                                                  detail::Explicit(stream))) {}

  [[nodiscard]] std::size_t size() const noexcept { return storage_ ? storage_->GetExtent().count : 0; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size() * sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  /// The allocation's stream. The null stream comes back as cudaStreamLegacy or cudaStreamPerThread.
  [[nodiscard]] cudaStream_t stream() const noexcept { return storage_ ? storage_->Home().handle : nullptr; }

  /// Waits for the streams' writes. The span is good until a stream next writes. Throws CudaError.
  [[nodiscard]] HostSpan<const T> Read() const { return {WaitFor(detail::buffers::Access::kRead), size()}; }
  /// Waits for the streams' reads and writes. The span is good until a stream next uses the buffer. Throws CudaError.
  [[nodiscard]] HostSpan<T> Write() { return {WaitFor(detail::buffers::Access::kWrite), size()}; }

  /// For a kernel or a raw copy on `reader`, which is made to follow every earlier write. The CPU does not wait.
  /// Queue the work before the buffer is next written or destroyed. Throws CudaError.
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI const T* Read(cudaStream_t reader) const {
    return Begin(detail::Explicit(reader), detail::buffers::Access::kRead);
  }

  /// As Read(stream), but the stream follows earlier reads too. Queue the work before the buffer is next used.
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI T* Write(cudaStream_t writer) {
    return Begin(detail::Explicit(writer), detail::buffers::Access::kWrite);
  }

  /// These never wait. They throw CudaError.
  [[nodiscard]] bool ReadWouldBlock() const { return WouldBlock(detail::buffers::Access::kRead); }
  [[nodiscard]] bool WriteWouldBlock() const { return WouldBlock(detail::buffers::Access::kWrite); }

 private:
  friend struct detail::buffers::Copier;

  [[nodiscard]] T* Begin(cudaStream_t user, detail::buffers::Access access) const {
    if (empty()) return nullptr;
    storage_->Begin(detail::buffers::StreamRef::Of(user), access);
    return static_cast<T*>(storage_->Data());
  }

  [[nodiscard]] T* WaitFor(detail::buffers::Access access) const {
    if (!storage_) return nullptr;
    storage_->GetHistory().WaitOnHost(access);
    return static_cast<T*>(storage_->Data());
  }

  [[nodiscard]] bool WouldBlock(detail::buffers::Access access) const {
    return storage_ && storage_->GetHistory().HostWouldBlock(access);
  }

  std::unique_ptr<detail::buffers::PinnedStorage> storage_;
};

CACHING_ALLOCATOR_END_NAMESPACE
