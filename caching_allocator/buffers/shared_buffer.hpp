#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "../detail/gpu/default_stream.hpp"
#include "detail/shared_handle.hpp"
#include "device_buffer.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Device memory that behaves as a value. Copying a handle makes a clone, which shares the block until either is
/// written. The block is freed once, after every stream that used it. The allocator and those streams must outlive
/// its last handle.
///
/// Different handles may be cloned, read, written and dropped from any threads, and so may one handle be cloned and
/// read. But one handle is not for concurrent mutation: Write and assignment need it alone, except in a ParallelScope.
template <typename T>
class SharedBuffer {
 public:
  using value_type = T;

  SharedBuffer() = default;

  /// Takes over a buffer, with the work queued on it.
  explicit SharedBuffer(DeviceBuffer<T>&& buffer) : handle_(buffer.storage_) {}

  /// Allocates as DeviceBuffer does.
  CACHING_ALLOCATOR_STREAM_ABI SharedBuffer(CachingDeviceAllocator& allocator, std::size_t count, cudaStream_t stream)
      : SharedBuffer(DeviceBuffer<T>(allocator, count, stream)) {}

  [[nodiscard]] std::size_t size() const noexcept { return handle_.Count(); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size() * sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  /// Whether Write would copy. Other threads may drop their clones, so true may be out of date.
  [[nodiscard]] bool IsShared() const noexcept { return handle_.IsShared(); }

  /// For work on `stream`, which is made to follow the last write. Never copies, and the CPU does not wait.
  /// Queue the work before this handle is next written, assigned or destroyed. Throws CudaError.
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI const T* Read(cudaStream_t stream) const {
    return static_cast<const T*>(handle_.Read(detail::Explicit(stream)));
  }

  /// For work on `stream`. If there are clones, this handle first gets a copy of its own, made in that stream's order
  /// in the block's context. If not, the stream is made to follow all earlier work, that of past clones included.
  /// Queue the work before this handle is next used or cloned. Throws AllocationError or CudaError, losing nothing.
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI T* Write(cudaStream_t stream) {
    return static_cast<T*>(handle_.Write(detail::Explicit(stream)));
  }

 private:
  friend class ParallelScope;

  detail::buffers::SharedHandle handle_;
};

/// Put one round a parallel loop, on the thread that starts it. The loop's threads may then all call Read and Write on
/// this handle. Their streams follow the work from before the scope, but not each other, and later work follows all.
///
/// If the buffer had clones when the scope began, Write throws std::logic_error instead of copying. If it had none,
/// cloning it does. The handle must not be assigned, moved or destroyed within the scope.
class ParallelScope {
 public:
  /// Throws CudaError.
  template <typename T>
  explicit ParallelScope(SharedBuffer<T>& buffer) : handle_(buffer.handle_), outermost_(handle_.BeginLoop()) {}
  ParallelScope(const ParallelScope&) = delete;
  ParallelScope& operator=(const ParallelScope&) = delete;
  ~ParallelScope() {
    if (outermost_) handle_.EndLoop();
  }

 private:
  detail::buffers::SharedHandle& handle_;
  const bool outermost_;
};

CACHING_ALLOCATOR_END_NAMESPACE
