// Allocators that are destroyed at exit. Built into the program, and into two shared libraries.
#include <thread>

#include "caching_allocator/caching_allocator.hpp"

namespace {

struct Pair {
  caching_allocator::CachingDeviceAllocator device;
  caching_allocator::CachingHostAllocator host;

  // Leaves a block in each cache.
  bool Use() {
    void* block = nullptr;
    return device.DeviceAllocate(&block, 1) == cudaSuccess && device.DeviceFree(block) == cudaSuccess &&
           host.HostAllocate(&block, 1) == cudaSuccess && host.HostFree(block) == cudaSuccess;
  }
};

Pair global_pair;
thread_local Pair thread_pair;

}  // namespace

extern "C" __attribute__((visibility("default"))) bool USE_ALLOCATORS() {
  static Pair local_pair;
  bool worked_elsewhere = false;
  std::thread([&] { worked_elsewhere = thread_pair.Use(); }).join();
  return worked_elsewhere && global_pair.Use() && thread_pair.Use() && local_pair.Use();
}
