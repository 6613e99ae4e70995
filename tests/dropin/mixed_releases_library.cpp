// Built twice, from the headers of two releases.
#include "caching_allocator/default_allocators.hpp"
#include "tests/dropin/mixed_releases.hpp"
#include "tests/dropin/require.hpp"

namespace {

using test::Require;

// The counts show that no other library's blocks are in the same allocator.
template <typename Allocator, typename Allocate>
void UseOnce(Allocator& allocator, Allocate allocate) {
  void* block = nullptr;
  Require(allocate(&block) == cudaSuccess && block != nullptr, "a block is given");
  Require(allocator.live_blocks.size() == 1 && allocator.cached_blocks.empty(), "it is the allocator's only block");
  Require(allocator.FreeAsync(block, cudaStreamLegacy) == cudaSuccess, "the block is taken back");
  Require(allocator.live_blocks.empty() && allocator.cached_blocks.size() == 1, "the block is cached");
}

}  // namespace

void UseRelease(const char* trace_file, test::Release* release) {
  auto& device = caching_allocator::DefaultDeviceAllocator();
  auto& host = caching_allocator::DefaultHostAllocator();
  UseOnce(device, [&](void** block) { return device.DeviceAllocate(block, 1000); });
  UseOnce(host, [&](void** block) { return host.HostAllocate(block, 1000); });

  caching_allocator::Options options;
  options.trace_file = trace_file;
  caching_allocator::CachingDeviceAllocator traced(options);
  UseOnce(traced, [&](void** block) { return traced.DeviceAllocate(block, 1000); });
  *release = {sizeof(options), &device, &host};
}
