// Takes the place of CMS's CachingDeviceAllocator.h and CachingHostAllocator.h.
// As there, a failed allocation throws std::runtime_error. Frees return their errors, since destructors call them.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>  // Clients may rely on getting this, <mutex> and <set> through CMS's headers.
#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "../errors.hpp"
#include "../host_allocator.hpp"
#include "detail/cub_class.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// CMS declares the map in a header of its own, so the type is known only where the result is used.
struct ConvertibleCachedBytes : GpuCachedBytes {
  template <typename Bytes, typename Compare, typename Allocator>
  operator std::map<int, Bytes, Compare, Allocator>() const {  // NOLINT(google-explicit-constructor)
    std::map<int, Bytes, Compare, Allocator> converted;
    for (const auto& [device, ours] : *this) {
      Bytes& theirs = converted[device];
      theirs.free = ours.free;
      theirs.live = ours.live;
      theirs.liveRequested = ours.liveRequested;
    }
    return converted;
  }
};

}  // namespace detail

// The classes lie in the release's namespace, so that two releases or copies never share their symbols.
namespace cms_compat {

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the base's methods return what these throw.
class CachingDeviceAllocator : public cub_overlay::CachingDeviceAllocator {
  using Base = cub_overlay::CachingDeviceAllocator;

 public:
  using Base::Base;

  CACHING_ALLOCATOR_STREAM_ABI cudaError_t DeviceAllocate(int device, void** pointer, std::size_t bytes,
                                                          cudaStream_t stream = nullptr) {
    const cudaError_t error = Base::DeviceAllocate(device, pointer, bytes, stream);
    return detail::ThrowAsCmsDoes(error, *this, bytes);
  }

  CACHING_ALLOCATOR_STREAM_ABI cudaError_t DeviceAllocate(void** pointer, std::size_t bytes,
                                                          cudaStream_t stream = nullptr) {
    return DeviceAllocate(INVALID_DEVICE_ORDINAL, pointer, bytes, stream);
  }

  /// Converts to any std::map from int to a type with the fields `free`, `live` and `liveRequested`.
  [[nodiscard]] detail::ConvertibleCachedBytes CacheStatus() const { return {Base::CacheStatus()}; }
};

class CachingHostAllocator : public ::CACHING_ALLOCATOR_NAMESPACE::CachingHostAllocator {
  using Base = ::CACHING_ALLOCATOR_NAMESPACE::CachingHostAllocator;

 public:
  using Base::Base;

  CACHING_ALLOCATOR_STREAM_ABI cudaError_t HostAllocate(void** pointer, std::size_t bytes,
                                                        cudaStream_t stream = nullptr) {
    return detail::ThrowAsCmsDoes(Base::HostAllocate(pointer, bytes, stream), *this, bytes);
  }

  /// As in CMS's class, the stream of a block that is not cached may be gone.
  cudaError_t HostFree(void* pointer) noexcept { return FreeAsCubDoes(INVALID_DEVICE_ORDINAL, pointer); }
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace cms_compat
CACHING_ALLOCATOR_END_NAMESPACE

namespace notcub {
using ::CACHING_ALLOCATOR_NAMESPACE::cms_compat::CachingDeviceAllocator;
using ::CACHING_ALLOCATOR_NAMESPACE::cms_compat::CachingHostAllocator;
}  // namespace notcub
