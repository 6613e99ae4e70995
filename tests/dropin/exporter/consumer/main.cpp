#ifdef SEES_THE_ALLOCATOR
#include <caching_allocator/device_allocator.hpp>
#ifndef CACHING_ALLOCATOR_COMPILED
#error The library did not pass on that the engine is compiled once.
#endif
#endif

bool LibraryAllocates();

int main() {
#ifdef SEES_THE_ALLOCATOR
  if (caching_allocator::CachingDeviceAllocator().ConfigurationError() != nullptr) return 1;
#endif
  return LibraryAllocates() ? 0 : 1;
}
