// Linked into two plugins, which hide all that they can.
#include "caching_allocator/default_allocators.hpp"

extern "C" __attribute__((visibility("default"))) bool IsDefaultPair(const void* device, const void* host,
                                                                     const void* peers) {
  return peers == &caching_allocator::detail::AllPeers() && device == &caching_allocator::DefaultDeviceAllocator() &&
         host == &caching_allocator::DefaultHostAllocator();
}
