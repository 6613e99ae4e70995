// Pinned memory for the standard library's containers.
//
// The CPU may write new memory at once. Freed memory is not reused until the work queued on the stream has ended, so a
// container may go out of scope under a running copy. The stream must outlive the memory. With no stream, a free
// waits for the device, as cudaFreeHost does.
// Allocation throws AllocationError (a std::bad_alloc), CudaError, or std::invalid_argument for an alignment.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <type_traits>

#include "binding.hpp"
#include "pmr.hpp"  // For PinnedMemoryResource.

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// The stream goes with the memory when a container is moved or swapped.
template <typename T>
class PinnedAllocator {
 public:
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  PinnedAllocator() : PinnedAllocator(DefaultHostAllocator()) {}
  explicit PinnedAllocator(CachingHostAllocator& allocator) : binding_{&allocator} {}
  CACHING_ALLOCATOR_STREAM_ABI explicit PinnedAllocator(cudaStream_t stream,
                                                        CachingHostAllocator& allocator = DefaultHostAllocator())
      : binding_{&allocator, detail::Explicit(stream)} {}
  template <typename Other>
  PinnedAllocator(const PinnedAllocator<Other>& other) noexcept : binding_(other.binding_) {}

  [[nodiscard]] T* allocate(std::size_t count) {
    return static_cast<T*>(binding_.Allocate(detail::BytesOf<T>(count), alignof(T)));
  }
  void deallocate(T* pointer, std::size_t /*count*/) noexcept { binding_.Free(pointer, alignof(T)); }

  /// A container destroys its elements before it frees their memory, and so under any copy that still reads them.
  template <typename Element>
  void destroy(Element* /*element*/) noexcept {
    static_assert(
        std::is_trivially_destructible_v<Element>,
        "a destructor could change pinned memory under a running copy: give the element a trivial destructor");
  }

  template <typename Other>
  bool operator==(const PinnedAllocator<Other>& other) const noexcept {
    return binding_ == other.binding_;
  }
  template <typename Other>
  bool operator!=(const PinnedAllocator<Other>& other) const noexcept {
    return !(*this == other);
  }

 private:
  template <typename Other>
  friend class PinnedAllocator;

  detail::Binding<CachingHostAllocator> binding_;
};

CACHING_ALLOCATOR_END_NAMESPACE
