#pragma once

#include <cuda_runtime_api.h>

#include <utility>

#include "allocator_base.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Keeps a stream attached to an allocator for a scope. Declare it after the stream, so that it is destroyed first.
/// If attaching fails the stream still works, unattached, and Status() says why.
class StreamAttachment {
 public:
  StreamAttachment(AllocatorBase& allocator, cudaStream_t stream) noexcept
      : allocator_(&allocator), stream_(stream), status_(allocator.AttachStream(stream)) {}

  StreamAttachment(StreamAttachment&& other) noexcept
      : allocator_(std::exchange(other.allocator_, nullptr)), stream_(other.stream_), status_(other.status_) {}

  StreamAttachment& operator=(StreamAttachment&& other) noexcept {
    StreamAttachment taken(std::move(other));
    std::swap(allocator_, taken.allocator_);
    std::swap(stream_, taken.stream_);
    std::swap(status_, taken.status_);
    return *this;
  }

  ~StreamAttachment() {
    if (allocator_ != nullptr && status_ == cudaSuccess) detail::Succeeded(allocator_->DetachStream(stream_));
  }

  [[nodiscard]] cudaError_t Status() const { return status_; }

 private:
  AllocatorBase* allocator_;
  cudaStream_t stream_;
  cudaError_t status_;
};

CACHING_ALLOCATOR_END_NAMESPACE
