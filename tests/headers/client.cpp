// A program that uses the allocators as a client would. It is compiled, with each compiler, and never run.
#include <cstddef>

#include "caching_allocator/caching_allocator.hpp"

using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;

bool UseDeviceAllocator(cudaStream_t stream);
bool UseHostAllocator(cudaStream_t stream);

namespace {

constexpr std::size_t kBytes = 1000;

template <typename Allocator>
bool UseCommonInterface(Allocator& allocator, void* block, cudaStream_t stream) {
  allocator.debug = false;
  static_cast<void>(allocator.GetStatistics());
  static_cast<void>(allocator.CacheStatus());
  const caching_allocator::ScopedLabel label("client");
  static_cast<void>(allocator.LiveBlocks());
  static_cast<void>(allocator.Report());
  return allocator.AttachStream(stream) == cudaSuccess && allocator.RecordStream(block, stream) == cudaSuccess &&
         allocator.FreeAsync(block, stream) == cudaSuccess && allocator.DetachStream(stream) == cudaSuccess &&
         allocator.SetMaxCachedBytes(allocator.max_bin_bytes) == cudaSuccess && allocator.Trim(kBytes) == cudaSuccess &&
         allocator.FreeAllCached() == cudaSuccess && allocator.cached_blocks.size() <= allocator.live_blocks.size();
}

}  // namespace

bool UseDeviceAllocator(cudaStream_t stream) {
  CachingDeviceAllocator allocator(2, 8, CachingDeviceAllocator::INVALID_BIN, CachingDeviceAllocator::INVALID_SIZE);
  void* block = nullptr;
  return allocator.DeviceAllocate(&block, kBytes) == cudaSuccess && allocator.DeviceFree(block) == cudaSuccess &&
         allocator.DeviceAllocate(0, &block, kBytes, stream) == cudaSuccess &&
         allocator.DeviceFree(0, block) == cudaSuccess && allocator.cached_bytes[0].live == 0 &&
         allocator.DeviceAllocate(&block, kBytes, stream) == cudaSuccess &&
         UseCommonInterface(allocator, block, stream);
}

bool UseHostAllocator(cudaStream_t stream) {
  CachingHostAllocator allocator{caching_allocator::Options{}};
  void* block = nullptr;
  return allocator.HostAllocate(&block, kBytes) == cudaSuccess && allocator.HostFree(block) == cudaSuccess &&
         allocator.HostAllocate(&block, kBytes, stream) == cudaSuccess && UseCommonInterface(allocator, block, stream);
}
