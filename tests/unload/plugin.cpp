#include "caching_allocator/device_allocator.hpp"

extern "C" caching_allocator::CachingDeviceAllocator* PluginsAllocator() {
  static caching_allocator::CachingDeviceAllocator allocator;
  return &allocator;
}

extern "C" bool UseTemporary(cudaStream_t stream) {
  void* block = nullptr;
  return PluginsAllocator()->DeviceAllocate(&block, 256, stream) == cudaSuccess &&
         cudaMemsetAsync(block, 0, 256, stream) == cudaSuccess && PluginsAllocator()->DeviceFree(block) == cudaSuccess;
}
