// Compiled as with `--default-stream per-thread`, for reuse_test.cpp.
#include "caching_allocator/caching_allocator.hpp"

namespace allocator_test {

cudaError_t AllocateInPerThreadBuild(caching_allocator::CachingDeviceAllocator& allocator, void** pointer,
                                     std::size_t bytes) {
  // Through a pointer, so that the call goes to whichever copy of the method the linker has kept.
  using Method = cudaError_t (caching_allocator::CachingDeviceAllocator::*)(void**, std::size_t, cudaStream_t);
  const volatile Method method = &caching_allocator::CachingDeviceAllocator::DeviceAllocate;
  return (allocator.*method)(pointer, bytes, nullptr);
}

}  // namespace allocator_test
