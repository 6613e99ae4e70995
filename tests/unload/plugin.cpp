#include "caching_allocator/device_allocator.hpp"

extern "C" bool UseTemporary(cudaStream_t stream) {
  static caching_allocator::CachingDeviceAllocator allocator;
  void* block = nullptr;
  return allocator.DeviceAllocate(&block, 256, stream) == cudaSuccess &&
         cudaMemsetAsync(block, 0, 256, stream) == cudaSuccess && allocator.DeviceFree(block) == cudaSuccess;
}
