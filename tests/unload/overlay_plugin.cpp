// A plugin that was written for CUB, whose allocators free each other's blocks.
#include <cub/util_allocator.cuh>

extern "C" void WhilePluginLoads();  // The program's.
[[gnu::constructor]] static void Initialise() { WhilePluginLoads(); }

// Both give the block, or null once there is none.
extern "C" void* PluginsAllocate(void* block) {
  static cub::CachingDeviceAllocator allocator;
  return allocator.DeviceAllocate(&block, 1000) == cudaSuccess ? block : nullptr;
}

extern "C" void* PluginsFree(void* block) {
  return cub::CachingDeviceAllocator().DeviceFree(block) == cudaSuccess ? nullptr : block;
}
