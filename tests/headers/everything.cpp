// Every public header that a host compiler can read, with its templates instantiated. It is compiled and never run.
#include <cub/util_allocator.cuh>
#include <utility>
#include <vector>

#include "caching_allocator/adapters/pinned.hpp"
#include "caching_allocator/adapters/pmr.hpp"
#include "caching_allocator/adapters/thrust.hpp"
#include "caching_allocator/buffer.hpp"
#include "caching_allocator/caching_allocator.hpp"
#include "caching_allocator/compat/alpaka.hpp"
#include "caching_allocator/compat/notcub.hpp"

#if __has_include(<cuda/memory_resource>)  // CUDA 12.0 has none.
#include "caching_allocator/adapters/cuda_mr.hpp"

#if CCCL_VERSION >= 3001000
static_assert(cuda::mr::resource_with<caching_allocator::DeviceMemoryResource, cuda::mr::device_accessible>);
#else
static_assert(cuda::mr::async_resource_with<caching_allocator::DeviceMemoryResource, cuda::mr::device_accessible>);
#endif
#endif

template class caching_allocator::AlpakaCachingAllocator<alpaka::DevCudaRt, alpaka::QueueCudaRtNonBlocking>;

void Instantiate(cudaStream_t stream);

void Instantiate(cudaStream_t stream) {
  const std::vector<int, caching_allocator::PinnedAllocator<int>> vector(1);
  caching_allocator::PinnedBuffer<int> host(caching_allocator::DefaultHostAllocator(), 1, stream);
  caching_allocator::DeviceBuffer<int> device(caching_allocator::DefaultDeviceAllocator(), 1, stream);
  caching_allocator::CopyAsync(device, host, stream);
  caching_allocator::SharedBuffer<int> shared(std::move(device));
  static_cast<void>(shared.Write(stream));
  const auto unique = caching_allocator::make_device_unique<int[]>(1, stream);
  caching_allocator::ThrustAllocator<int> for_thrust(stream);
  for_thrust.deallocate(for_thrust.allocate(1), 1);
}
