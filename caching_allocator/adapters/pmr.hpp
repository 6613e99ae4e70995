// A std::pmr::memory_resource for each kind of memory, which is what vecmem takes. The stream must outlive the memory.
// Allocation throws AllocationError (a std::bad_alloc), CudaError, or std::invalid_argument for an alignment.
#pragma once

#include <cuda_runtime_api.h>

#include "detail/stream_resource.hpp"
#include "pinned.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Memory of the stream's device, allocated and freed in the order of the stream. Neither call waits for it.
/// The CPU cannot touch this memory, so it is for containers that know that, and not for std::pmr::vector.
class DevicePmrResource : public detail::StreamResource<CachingDeviceAllocator, detail::Placing::kStreamsDevice> {
 public:
  CACHING_ALLOCATOR_STREAM_ABI explicit DevicePmrResource(cudaStream_t stream = nullptr,
                                                          CachingDeviceAllocator& allocator = DefaultDeviceAllocator())
      : StreamResource(allocator, detail::Explicit(stream)) {}
};

CACHING_ALLOCATOR_END_NAMESPACE
