#include <caching_allocator/device_allocator.hpp>

// Needs no GPU: without one, the allocator must pass on the runtime's own refusal.
bool LibraryAllocates() {
  int devices = 0;
  const cudaError_t expected = cudaGetDeviceCount(&devices);
  caching_allocator::CachingDeviceAllocator allocator;
  void* block = nullptr;
  return allocator.DeviceAllocate(&block, 1000) == expected && allocator.DeviceFree(block) == cudaSuccess;
}
