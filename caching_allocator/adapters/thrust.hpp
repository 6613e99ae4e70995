// Device memory for Thrust's temporaries and vectors, on the current device. The stream must outlive the memory.
// An allocator that is made with no stream is as safe as Thrust's own: its memory is valid on every stream, and a free
// waits for the device.
// Allocation throws AllocationError (a std::bad_alloc), CudaError, or std::invalid_argument for an alignment.
#pragma once

#include "../version.hpp"  // First: below C++17, CCCL gives errors of its own.

#include <cuda_runtime_api.h>
#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>
#include <thrust/system/cuda/execution_policy.h>

#include <cstddef>
#include <type_traits>

#include "binding.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// For the temporaries of algorithms that run on `stream`. Never waits for it.
class ThrustTemporaryAllocator {
 public:
  using value_type = char;

  explicit ThrustTemporaryAllocator(CachingDeviceAllocator& allocator = DefaultDeviceAllocator())
      : binding_{&allocator} {}
  CACHING_ALLOCATOR_STREAM_ABI explicit ThrustTemporaryAllocator(
      cudaStream_t stream, CachingDeviceAllocator& allocator = DefaultDeviceAllocator())
      : binding_{&allocator, detail::Explicit(stream)} {}

  [[nodiscard]] char* allocate(std::size_t bytes) {
    return static_cast<char*>(binding_.Allocate(bytes, kBlockAlignment));
  }
  void deallocate(char* pointer, std::size_t /*bytes*/) noexcept { binding_.Free(pointer); }

 private:
  detail::Binding<CachingDeviceAllocator> binding_;
};

/// thrust::cuda::par on `stream`, with cached temporaries.
CACHING_ALLOCATOR_STREAM_ABI inline auto ThrustPolicy(cudaStream_t stream = nullptr,
                                                      CachingDeviceAllocator& allocator = DefaultDeviceAllocator()) {
  return thrust::cuda::par(ThrustTemporaryAllocator(stream, allocator)).on(detail::Explicit(stream));
}

/// For a thrust::device_vector that is used on `stream`. Allocation waits for the stream, because Thrust fills and
/// copies a vector on the default stream whatever its allocator. Deallocation is in stream order.
template <typename T>
class ThrustAllocator {
 public:
  using value_type = T;
  using pointer = thrust::device_ptr<T>;
  using const_pointer = thrust::device_ptr<const T>;
  using reference = thrust::device_reference<T>;
  using const_reference = thrust::device_reference<const T>;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  ThrustAllocator() : ThrustAllocator(DefaultDeviceAllocator()) {}
  explicit ThrustAllocator(CachingDeviceAllocator& allocator) : binding_{&allocator} {}
  CACHING_ALLOCATOR_STREAM_ABI explicit ThrustAllocator(cudaStream_t stream,
                                                        CachingDeviceAllocator& allocator = DefaultDeviceAllocator())
      : binding_{&allocator, detail::Explicit(stream)} {}
  template <typename Other>
  __host__ __device__ ThrustAllocator(const ThrustAllocator<Other>& other) noexcept : binding_(other.binding_) {}

  [[nodiscard]] pointer allocate(size_type count) {
    return pointer(static_cast<T*>(binding_.AllocateIdle(detail::BytesOf<T>(count), alignof(T))));
  }
  void deallocate(pointer block, size_type /*count*/) noexcept { binding_.Free(block.get(), alignof(T)); }

  template <typename Other>
  __host__ __device__ bool operator==(const ThrustAllocator<Other>& other) const noexcept {
    return binding_.allocator == other.binding_.allocator && binding_.stream == other.binding_.stream;
  }
  template <typename Other>
  __host__ __device__ bool operator!=(const ThrustAllocator<Other>& other) const noexcept {
    return !(*this == other);
  }

 private:
  template <typename Other>
  friend class ThrustAllocator;

  detail::Binding<CachingDeviceAllocator> binding_;
};

CACHING_ALLOCATOR_END_NAMESPACE
