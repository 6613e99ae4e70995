// Maps pages of one device's memory, or of the host memory nearest to it, into reserved addresses.
//
// None of these calls needs a context, waits for the GPU or stalls another thread. So the pages also outlive any reset.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "../base/span.hpp"
#include "driver_api.hpp"
#include "errors.hpp"
#include "memory_kind.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Every page is a multiple of this.
inline constexpr std::size_t kLeastPage = std::size_t{2} << 20U;

// What a driver, or a machine, says when it cannot map such memory at all.
inline bool MeansCannotMap(cudaError_t error) {
  return error == cudaErrorNotSupported || error == cudaErrorCallRequiresNewerDriver ||
         error == cudaErrorInvalidValue || error == cudaErrorInvalidDevice || error == cudaErrorPeerAccessUnsupported ||
         error == cudaErrorTooManyPeers || error == cudaErrorNotPermitted;
}

class PageMapper {
 public:
  // May throw std::bad_alloc.
  cudaError_t Open(MemoryKind kind, int device) {
    int supported = 0;
    cudaError_t error = driver::get_device_attribute(&supported, kCanMapAttribute, device);
    if (error == cudaSuccess && (supported == 0 || !kind.CanBeMapped())) error = cudaErrorNotSupported;
    if (error == cudaSuccess) error = kind.IsOnHost() ? PlaceOnHost(device) : PlaceOnDevice(device);
    if (error == cudaSuccess) error = ListDevicesWithAccess(kind, device);
    std::size_t granularity = 0;
    if (error == cudaSuccess) error = driver::get_page_granularity(&granularity, &properties_, 0);
    return error == cudaSuccess && (granularity == 0 || kLeastPage % granularity != 0) ? cudaErrorNotSupported : error;
  }

  // The device or the NUMA node that has the pages.
  [[nodiscard]] int Place() const { return properties_.location.id; }

  static cudaError_t Reserve(std::size_t bytes, Span& addresses) {
    unsigned long long start = 0;
    const cudaError_t error = driver::reserve_addresses(&start, bytes, kLeastPage, 0, 0);
    if (error == cudaSuccess) addresses = {start, bytes};
    return error;
  }

  static void Unreserve(Span addresses) {
    CleanUpWithRetries([addresses] { return driver::free_addresses(addresses.start, addresses.bytes); });
  }

  // The pages are adjacent, and in order. On failure none is mapped.
  [[nodiscard]] cudaError_t Map(const std::vector<Span>& pages) const {
    const RightOfWay right_of_way;
    return InRelaxedCaptureMode([&] {
      auto next = pages.begin();
      cudaError_t error = cudaSuccess;
      while (next != pages.end() && (error = MapOne(*next)) == cudaSuccess) ++next;
      const Span all = Span::Between(pages.front().start, pages.back().End());
      if (error == cudaSuccess) error = driver::set_page_access(all.start, all.bytes, access_.data(), access_.size());
      if (error != cudaSuccess) std::for_each(pages.begin(), next, UnmapWithRetries);
      return error;
    });
  }

  static cudaError_t Unmap(Span page) {
    return InRelaxedCaptureMode([page] { return driver::unmap_page(page.start, page.bytes); });
  }

 private:
  static void UnmapWithRetries(Span page) {
    CleanUpWithRetries([page] { return driver::unmap_page(page.start, page.bytes); });
  }

  // Network cards can reach cudaMalloc's memory, but a mapped page only if it was made for that.
  cudaError_t PlaceOnDevice(int device) {
    int rdma = 0;
    const cudaError_t error = driver::get_device_attribute(&rdma, kRdmaAttribute, device);
    properties_.location = {PageLocation::kDevice, device};
    properties_.rdma_capable = rdma != 0 ? 1 : 0;
    return error;
  }

  cudaError_t PlaceOnHost(int device) {
    int node = 0;
    const cudaError_t error = driver::get_device_attribute(&node, kHostNodeAttribute, device);
    properties_.location = {PageLocation::kHostNode, std::max(node, 0)};  // A machine without NUMA gives -1.
    return error;
  }

  // Peer access may be enabled at any later time, unknown to us, so every device gets it now. If one cannot have it,
  // the heap needs plain allocations: cudaMemcpy passes those between such devices, but may refuse mapped pages.
  cudaError_t ListDevicesWithAccess(MemoryKind kind, int device) {
    access_ = {{properties_.location}};
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    for (int other = 0; other < count && error == cudaSuccess; ++other) {
      if (other == device && !kind.IsOnHost()) continue;
      int reaches = 1;
      if (!kind.IsOnHost()) error = driver::can_access_peer(&reaches, other, device);
      if (reaches == 0) return FirstError(error, cudaErrorPeerAccessUnsupported);
      access_.push_back({{PageLocation::kDevice, other}});
    }
    return error;
  }

  // The mapping alone then keeps the memory, so one call gives it back.
  [[nodiscard]] cudaError_t MapOne(Span page) const {
    unsigned long long handle = 0;
    cudaError_t error = driver::create_page(&handle, page.bytes, &properties_, 0);
    if (error != cudaSuccess) return error;
    error = driver::map_page(page.start, page.bytes, 0, handle, 0);
    CleanUpWithRetries([handle] { return driver::release_page(handle); });
    return error;
  }

  PageProperties properties_;
  std::vector<PageAccess> access_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
