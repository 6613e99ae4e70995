// The adapters that need no nvcc. Thrust's vectors and algorithms are in thrust_and_cub.cu.
#include <catch2/generators/catch_generators.hpp>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include "caching_allocator/adapters/cuda_mr.hpp"
#include "caching_allocator/adapters/pinned.hpp"
#include "stress/runtime/work.hpp"
#include "tests/support/runtime.hpp"

namespace adapters_test {

using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;
using caching_allocator::DeviceMemoryResource;
using caching_allocator::PinnedAllocator;
using caching_allocator::PinnedMemoryResource;
using harness::Gate;
using test::Stream;

TEST_CASE("A pinned container's memory is not reused under its stream's work", "[adapters]") {
  CachingHostAllocator cache;
  const Stream stream;
  PinnedMemoryResource resource(stream, cache);
  const bool polymorphic = GENERATE(false, true);
  const auto cycle = [&]() -> const void* {
    return polymorphic ? std::pmr::vector<int>(100, &resource).data()
                       : std::vector<int, PinnedAllocator<int>>(100, PinnedAllocator<int>(stream, cache)).data();
  };
  Gate gate(stream);
  const void* const first = cycle();
  CHECK(cycle() != first);
  gate.Open();
  stream.Synchronize();
  cycle();
  CHECK(cache.cached_blocks.size() == 2);
  CHECK(cache.live_blocks.empty());
}

TEST_CASE("Pinned adapters are equal only on the same allocator and stream", "[adapters]") {
  CachingHostAllocator cache;
  CachingHostAllocator other_cache;
  const Stream stream;
  CHECK(PinnedMemoryResource(stream, cache) == PinnedMemoryResource(stream, cache));
  CHECK(PinnedMemoryResource(stream, cache) != PinnedMemoryResource(nullptr, cache));
  CHECK(PinnedMemoryResource(stream, cache) != PinnedMemoryResource(stream, other_cache));
  CHECK(PinnedMemoryResource(stream, cache) != *std::pmr::new_delete_resource());

  std::vector<int, PinnedAllocator<int>> from(3, PinnedAllocator<int>(stream, cache));
  std::vector<int, PinnedAllocator<int>> to;
  CHECK(to.get_allocator() != from.get_allocator());
  to = std::move(from);
  CHECK(to.get_allocator() == PinnedAllocator<char>(stream, cache));
}

TEST_CASE("Adapters give the alignment that was asked for, or refuse", "[adapters]") {
  CachingDeviceAllocator device_cache(2U, 0U);
  CachingHostAllocator host_cache(2U, 0U);
  DeviceMemoryResource device(device_cache);
  PinnedMemoryResource host(nullptr, host_cache);
  for (const std::size_t alignment : {3U, 512U}) {
    CHECK_THROWS_AS(device.allocate_sync(1, alignment), std::invalid_argument);
    CHECK_THROWS_AS(host.allocate(1, alignment), std::invalid_argument);
  }
  CHECK(device_cache.live_blocks.size() + host_cache.live_blocks.size() == 0);
  for (const std::size_t bytes : {0U, 2U, 4U, 300U}) {
    void* const on_device = device.allocate_sync(bytes, 256);
    void* const on_host = host.allocate(bytes, 256);
    CHECK((reinterpret_cast<std::uintptr_t>(on_device) | reinterpret_cast<std::uintptr_t>(on_host)) % 256 == 0);
    device.deallocate_sync(on_device, bytes, 256);
    host.deallocate(on_host, bytes, 256);
  }
}

TEST_CASE("Adapters throw bad_alloc for a size that cannot be had", "[adapters]") {
  CachingDeviceAllocator device_cache;
  CachingHostAllocator host_cache;
  CHECK_THROWS_AS(DeviceMemoryResource(device_cache).allocate_sync(SIZE_MAX), std::bad_alloc);
  CHECK_THROWS_AS(PinnedAllocator<int>(nullptr, host_cache).allocate(SIZE_MAX / 4 + 2), std::bad_alloc);
}

TEST_CASE("A cuda::mr resource frees in the order of the stream that it is given", "[adapters]") {
  CachingDeviceAllocator cache;
  DeviceMemoryResource resource(cache);
  const Stream first;
  const Stream second;
  const cuda::stream_ref allocating{static_cast<cudaStream_t>(first)};
  const cuda::stream_ref freeing{static_cast<cudaStream_t>(second)};
  const bool renamed = GENERATE(false, true);
  const auto allocate = [&](cuda::stream_ref stream) {
    return renamed ? resource.allocate(stream, 100, 8) : resource.allocate_async(100, 8, stream);
  };
  const auto deallocate = [&](cuda::stream_ref stream, void* block) {
    renamed ? resource.deallocate(stream, block, 100, 8) : resource.deallocate_async(block, 100, 8, stream);
  };
  void* const block = allocate(allocating);
  const Gate gate(second);
  deallocate(freeing, block);
  void* const another = allocate(allocating);
  CHECK(another != block);
  CHECK(allocate(freeing) == block);
  deallocate(freeing, block);
  deallocate(allocating, another);
  CHECK(cache.live_blocks.empty());
}

TEST_CASE("A synchronous allocation waits for the block's previous use", "[adapters]") {
  test::SkipUnlessSimulated();
  harness::SimulateLag(1);
  CachingDeviceAllocator cache;
  DeviceMemoryResource resource(cache);
  void* const block = resource.allocate(100, 8);
  REQUIRE_CUDA(harness::Spin(cudaStreamLegacy, std::chrono::seconds(1)));
  resource.deallocate(block, 100, 8);
  REQUIRE(cudaStreamQuery(cudaStreamLegacy) == cudaErrorNotReady);
  CHECK(resource.allocate_sync(100, 8) == block);
  CHECK(cudaStreamQuery(cudaStreamLegacy) == cudaSuccess);
  resource.deallocate_sync(block, 100, 8);
}

}  // namespace adapters_test
