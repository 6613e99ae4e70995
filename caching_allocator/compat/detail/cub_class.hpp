// The class behind the names that CUB and CMS give their device allocators.
#pragma once

#include "../../device_allocator.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace cub_overlay {

/// As in CUB, the stream of a block that is not cached may be gone by its free. So that free cannot ask whether the
/// stream is capturing, and fails if the calling thread is.
class CachingDeviceAllocator : public ::CACHING_ALLOCATOR_NAMESPACE::CachingDeviceAllocator {
  using Base = ::CACHING_ALLOCATOR_NAMESPACE::CachingDeviceAllocator;

 public:
  using Base::Base;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the caller's type chooses between the two promises.
  cudaError_t DeviceFree(int device, void* pointer) noexcept { return FreeAsCubDoes(device, pointer); }
  cudaError_t DeviceFree(void* pointer) noexcept { return FreeAsCubDoes(INVALID_DEVICE_ORDINAL, pointer); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

}  // namespace cub_overlay
CACHING_ALLOCATOR_END_NAMESPACE
