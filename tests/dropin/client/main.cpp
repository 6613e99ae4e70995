// Needs no GPU: without one, the allocator must pass on the runtime's own refusal.
#include <caching_allocator/caching_allocator.hpp>
#include <cstdio>

int main() {
  int devices = 0;
  const cudaError_t expected = cudaGetDeviceCount(&devices);
  caching_allocator::CachingDeviceAllocator allocator;
  void* block = nullptr;
  const cudaError_t error = allocator.DeviceAllocate(&block, 1000);
  std::printf("%d GPUs: %s\n", devices, cudaGetErrorName(error));
  if (error != expected || allocator.DeviceFree(block) != cudaSuccess) return 1;
  return allocator.cached_bytes[0].free == (expected == cudaSuccess ? 4096 : 0) ? 0 : 1;
}
