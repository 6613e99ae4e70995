// Calls of PyTorch's allocator that Python does not reach, or only through cuDNN or between GPUs that are not peers.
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

// Swaps PyTorch's allocator with the one that it had before the last call. The first call only notes the present one.
// Each tensor goes back to its own allocator, so the benchmark can time both in one process.
void probe_swap_allocator() {
  namespace theirs = c10::cuda::CUDACachingAllocator;
  static theirs::CUDAAllocator* other = theirs::get();
  if (other == theirs::get()) return;
  if (!other->initialized()) other->init(c10::cuda::device_count());
  other = theirs::allocator.exchange(other);
  c10::SetAllocator(c10::DeviceType::CUDA, theirs::get());
}
}
