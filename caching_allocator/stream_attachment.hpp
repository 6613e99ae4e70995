#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "allocator_base.hpp"
#include "detail/gpu/errors.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Keeps a stream attached to an allocator for a scope. Declare it after the stream, so that it is destroyed first.
/// It may outlive the allocator, and then does nothing, so static objects can hold one in any order of destruction.
/// If attaching fails the stream still works, unattached, and Status() says why.
class StreamAttachment {
 public:
  StreamAttachment(AllocatorBase& allocator, cudaStream_t stream) noexcept
      : pool_(PoolOf(allocator)), stream_(stream), status_(PoolOf(allocator)->Attach(stream, key_)) {}

  StreamAttachment(StreamAttachment&& other) noexcept = default;

  StreamAttachment& operator=(StreamAttachment&& other) noexcept {
    StreamAttachment taken(std::move(other));
    std::swap(pool_, taken.pool_);
    std::swap(stream_, taken.stream_);
    std::swap(key_, taken.key_);
    std::swap(status_, taken.status_);
    return *this;
  }

  ~StreamAttachment() {
    const std::shared_ptr<detail::AbstractPool> pool = pool_.lock();
    const cudaError_t error = pool != nullptr && status_ == cudaSuccess ? pool->Detach(stream_, key_) : cudaSuccess;
    if (error != cudaErrorInvalidValue) detail::ClearLastError(error);  // That one is ours: it was detached by hand.
  }

  [[nodiscard]] cudaError_t Status() const { return status_; }

 private:
  std::weak_ptr<detail::AbstractPool> pool_;
  cudaStream_t stream_;
  std::uint64_t key_ = 0;  // Tells the stream from a later one with its handle.
  cudaError_t status_;
};

CACHING_ALLOCATOR_END_NAMESPACE
