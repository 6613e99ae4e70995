// Writes just past the end of an allocation, where a cached block has slack.
#include "caching_allocator/caching_allocator.hpp"

__global__ void WriteAt(char* data, std::size_t offset) { data[offset] = 1; }

int main() {
  constexpr std::size_t kBytes = 1000;
  caching_allocator::CachingDeviceAllocator allocator;
  void* block = nullptr;
  if (allocator.DeviceAllocate(&block, kBytes) != cudaSuccess) return 1;
  WriteAt<<<1, 1>>>(static_cast<char*>(block), kBytes);
  return allocator.DeviceFree(block) == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess ? 0 : 1;
}
