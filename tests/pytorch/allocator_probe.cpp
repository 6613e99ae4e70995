// Calls of PyTorch's allocator that Python reaches only through cuDNN, or on a machine whose GPUs are not peers.
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstddef>

extern "C" {

void probe_cache_info(c10::DeviceIndex device, std::size_t* bytes) {
  c10::cuda::CUDACachingAllocator::cacheInfo(device, bytes);
}

cudaError_t probe_copy_without_peer_access(void* to, int to_device, const void* from, int from_device,
                                           std::size_t bytes) {
  return c10::cuda::CUDACachingAllocator::memcpyAsync(to, to_device, from, from_device, bytes, nullptr, false);
}
}
