// Compiled as with `--default-stream per-thread`, for reuse_test.cpp.
#include "tests/allocator/null_stream.hpp"

namespace allocator_test {

cudaError_t AllocateInPerThreadBuild(caching_allocator::CachingDeviceAllocator& allocator, void** pointer,
                                     std::size_t bytes) {
  using Method = cudaError_t (caching_allocator::CachingDeviceAllocator::*)(void**, std::size_t, cudaStream_t);
  return CallAsLinked<Method>(&caching_allocator::CachingDeviceAllocator::DeviceAllocate, allocator, pointer, bytes,
                              nullptr);
}

bool UseNullStreamInPerThreadBuild(caching_allocator::CachingHostAllocator& host) { return UseNullStream(host); }

}  // namespace allocator_test
