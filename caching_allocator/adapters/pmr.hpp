// A std::pmr::memory_resource for each kind of memory, which is what vecmem takes.
//
// A resource that is made with no stream is as safe as cudaMalloc and cudaFree: its memory is valid on every stream,
// and a free waits for the device. Naming a stream, even the null stream, chooses that stream's order instead, and then
// neither call waits. The stream must outlive the memory.
// Allocation throws AllocationError (a std::bad_alloc), CudaError, or std::invalid_argument for an alignment.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory_resource>

#include "binding.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename Allocator, Placing kPlacing>
class StreamResource : public std::pmr::memory_resource {
 protected:
  explicit StreamResource(Allocator& allocator) : binding_{&allocator} {}
  // `stream` is never the null handle.
  StreamResource(Allocator& allocator, cudaStream_t stream) : binding_{&allocator, stream} {}

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override { return binding_.Allocate(bytes, alignment); }
  void do_deallocate(void* pointer, std::size_t /*bytes*/, std::size_t alignment) override {
    binding_.Free(pointer, alignment);
  }

  // The streams must match too, or a container would adopt a block that does not wait for its stream.
  [[nodiscard]] bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    const auto* const same_kind = dynamic_cast<const StreamResource*>(&other);
    return same_kind != nullptr && same_kind->binding_ == binding_;
  }

  Binding<Allocator, kPlacing> binding_;
};

}  // namespace detail

/// Memory of the stream's device or, with no stream, of the one that is current at each allocation.
/// The CPU cannot touch this memory, so it is for containers that know that, and not for std::pmr::vector.
class DevicePmrResource : public detail::StreamResource<CachingDeviceAllocator, detail::Placing::kStreamsDevice> {
 public:
  DevicePmrResource() : DevicePmrResource(DefaultDeviceAllocator()) {}
  explicit DevicePmrResource(CachingDeviceAllocator& allocator) : StreamResource(allocator) {}
  CACHING_ALLOCATOR_STREAM_ABI explicit DevicePmrResource(cudaStream_t stream,
                                                          CachingDeviceAllocator& allocator = DefaultDeviceAllocator())
      : StreamResource(allocator, detail::Explicit(stream)) {}
};

/// The CPU may write new memory at once. Freed memory is not reused until the work queued on the stream has ended.
/// A resource never sees its elements, so it cannot hold back their destructors until then: see PinnedAllocator.
class PinnedMemoryResource : public detail::StreamResource<CachingHostAllocator, detail::Placing::kUsual> {
 public:
  PinnedMemoryResource() : PinnedMemoryResource(DefaultHostAllocator()) {}
  explicit PinnedMemoryResource(CachingHostAllocator& allocator) : StreamResource(allocator) {}
  CACHING_ALLOCATOR_STREAM_ABI explicit PinnedMemoryResource(cudaStream_t stream,
                                                             CachingHostAllocator& allocator = DefaultHostAllocator())
      : StreamResource(allocator, detail::Explicit(stream)) {}
};

/// Memory that the CPU and every GPU can use, under the same rules as PinnedMemoryResource.
class ManagedMemoryResource : public detail::StreamResource<CachingManagedAllocator, detail::Placing::kStreamsDevice> {
 public:
  explicit ManagedMemoryResource(CachingManagedAllocator& allocator) : StreamResource(allocator) {}
  CACHING_ALLOCATOR_STREAM_ABI ManagedMemoryResource(cudaStream_t stream, CachingManagedAllocator& allocator)
      : StreamResource(allocator, detail::Explicit(stream)) {}
};

CACHING_ALLOCATOR_END_NAMESPACE
