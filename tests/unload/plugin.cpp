#include "caching_allocator/default_allocators.hpp"

using caching_allocator::CachingDeviceAllocator;

extern "C" CachingDeviceAllocator* PluginsAllocator() {
  static CachingDeviceAllocator allocator;
  return &allocator;
}

extern "C" CachingDeviceAllocator* PluginsDefaultAllocator() { return &caching_allocator::DefaultDeviceAllocator(); }

extern "C" void PluginsMakeDefaultHostAllocator() { caching_allocator::DefaultHostAllocator(); }

extern "C" bool UseTemporary(CachingDeviceAllocator* allocator, cudaStream_t stream) {
  void* block = nullptr;
  return allocator->DeviceAllocate(&block, 256, stream) == cudaSuccess &&
         cudaMemsetAsync(block, 0, 256, stream) == cudaSuccess && allocator->DeviceFree(block) == cudaSuccess;
}
