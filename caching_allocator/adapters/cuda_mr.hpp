// A cuda::mr resource of device memory. CCCL 3.1 renamed the four methods, so each is here under both names.
#pragma once

#include "../version.hpp"  // First: below C++17, CCCL gives errors of its own.

// CCCL 3.0 hides cuda::mr without it.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cuda/memory_resource>

#include "binding.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Allocates on the stream's device, or with no stream on the current one. Allocation throws AllocationError (a
/// std::bad_alloc), CudaError, or std::invalid_argument for an alignment. A deallocation takes the alignment that its
/// allocation had. Resources that share an allocator are equal.
class DeviceMemoryResource {
 public:
#if CCCL_VERSION >= 3002000
  /// What cuda::make_buffer gives its buffers.
  using default_queries = cuda::mr::properties_list<cuda::mr::device_accessible>;
#endif

  DeviceMemoryResource() : DeviceMemoryResource(DefaultDeviceAllocator()) {}
  explicit DeviceMemoryResource(CachingDeviceAllocator& allocator) : allocator_(&allocator) {}

  /// The memory is valid in the order of `stream`.
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI void* allocate(cuda::stream_ref stream, std::size_t bytes,
                                                            std::size_t alignment = kBlockAlignment) {
    const Binding binding{allocator_, detail::Explicit(stream.get())};
    return KeepDefaultStream(binding, binding.Allocate(bytes, alignment), alignment);
  }

  /// As cudaFreeAsync: `stream` must have been ordered after every other use of the memory. A default stream
  /// stands for that of the memory's own context, and for that of the current one if there is any.
  CACHING_ALLOCATOR_STREAM_ABI void deallocate(cuda::stream_ref stream, void* pointer, std::size_t /*bytes*/,
                                               std::size_t alignment = kBlockAlignment) noexcept {
    FreeAfter(detail::Explicit(stream.get()), pointer, alignment);
  }

  /// The memory is valid on every stream. Waits for the legacy default stream.
  [[nodiscard]] void* allocate_sync(std::size_t bytes, std::size_t alignment = kBlockAlignment) {
    const Binding binding{allocator_, cudaStreamLegacy};
    return KeepDefaultStream(binding, binding.AllocateIdle(bytes, alignment), alignment);
  }

  /// As deallocate on the legacy default stream. Non-blocking streams must have finished with the memory: unlike
  /// cudaFree, this does not wait for them.
  void deallocate_sync(void* pointer, std::size_t /*bytes*/, std::size_t alignment = kBlockAlignment) noexcept {
    FreeAfter(cudaStreamLegacy, pointer, alignment);
  }

  // The same four, as CCCL 3.0 spells them.

  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI void* allocate_async(std::size_t bytes, std::size_t alignment,
                                                                  cuda::stream_ref stream) {
    return allocate(stream, bytes, alignment);
  }
  CACHING_ALLOCATOR_STREAM_ABI void deallocate_async(void* pointer, std::size_t bytes, std::size_t alignment,
                                                     cuda::stream_ref stream) noexcept {
    deallocate(stream, pointer, bytes, alignment);
  }
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment = kBlockAlignment) {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* pointer, std::size_t bytes, std::size_t alignment = kBlockAlignment) noexcept {
    deallocate_sync(pointer, bytes, alignment);
  }

  bool operator==(const DeviceMemoryResource& other) const noexcept { return allocator_ == other.allocator_; }
  bool operator!=(const DeviceMemoryResource& other) const noexcept { return !(*this == other); }

  friend constexpr void get_property(const DeviceMemoryResource& /*resource*/,
                                     cuda::mr::device_accessible /*property*/) noexcept {}

 private:
  using Binding = detail::Binding<CachingDeviceAllocator, detail::Placing::kStreamsDevice>;

  // A green context's memory is its primary's, so a free under any other could not find its default stream again.
  static void* KeepDefaultStream(const Binding& binding, void* pointer, std::size_t alignment) {
    if (!detail::IsDefaultStream(binding.stream)) return pointer;
    const cudaError_t error = detail::RecordIfElsewhere(*binding.allocator, pointer, binding.stream);
    if (error != cudaSuccess) binding.Free(pointer, alignment);
    detail::Check(error, "record a block's stream");
    return pointer;
  }

  void FreeAfter(cudaStream_t stream, void* pointer, std::size_t alignment) const noexcept {
    if (pointer == nullptr) return;
    void* const block = detail::TakeBlockBehind(pointer, alignment);
    if (detail::IsDefaultStream(stream)) return detail::FreeAfterDefaultStreams(*allocator_, block, stream);
    detail::SucceededElseClear(allocator_->FreeAsync(block, stream));
  }

  CachingDeviceAllocator* allocator_;
};

CACHING_ALLOCATOR_END_NAMESPACE
