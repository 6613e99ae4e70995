// The adapters that need no nvcc. Thrust's vectors and algorithms are in thrust_and_cub.cu.
#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "caching_allocator/adapters/cuda_mr.hpp"
#include "caching_allocator/adapters/pinned.hpp"
#include "caching_allocator/adapters/pmr.hpp"
#include "stress/runtime/work.hpp"
#include "tests/runtime/fixtures.hpp"
#include "tests/support/runtime.hpp"

namespace adapters_test {

using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;
using caching_allocator::DeviceMemoryResource;
using caching_allocator::DevicePmrResource;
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

TEST_CASE("A per-thread container is guarded on the stream of the thread that destroys it", "[adapters]") {
  CachingHostAllocator cache;
  PinnedAllocator<int> allocator(cudaStreamPerThread, cache);
  int* block = allocator.allocate(1);
  std::optional<Gate> gate;
  runtime_test::OnAnotherThread([&] {
    gate.emplace(cudaStreamPerThread);
    allocator.deallocate(block, 1);
  });
  void* other = nullptr;
  REQUIRE_CUDA(cache.HostAllocate(&other, 1, cudaStreamPerThread));
  CHECK(other != block);
  REQUIRE_CUDA(cache.HostFree(other));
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
  for (const std::size_t alignment : {0U, 3U, 768U, 4U << 20U}) {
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

bool IsAligned(const void* pointer, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0;
}

TEST_CASE("Every power of two up to 2 MiB is served, from inside a live block", "[adapters]") {
  caching_allocator::Options options = GENERATE(caching_allocator::CmsOptions(), caching_allocator::HeapOptions());
  options.fine_classes = true;
  CachingDeviceAllocator device_cache(options);
  CachingHostAllocator host_cache(options);
  const Stream stream;
  DevicePmrResource device(stream, device_cache);
  PinnedMemoryResource host(stream, host_cache);
  const bool on_device = GENERATE(false, true);
  std::pmr::memory_resource& resource = on_device ? static_cast<std::pmr::memory_resource&>(device) : host;
  caching_allocator::AllocatorBase& cache =
      on_device ? static_cast<caching_allocator::AllocatorBase&>(device_cache) : host_cache;

  for (std::size_t alignment = 1; alignment <= caching_allocator::kLargestAlignment; alignment *= 2) {
    const std::vector<std::size_t> sizes = {0, 700, alignment + 1, alignment};
    std::vector<char*> pointers;
    for (const std::size_t bytes : sizes) {
      CAPTURE(alignment, bytes);
      char* const pointer = pointers.emplace_back(static_cast<char*>(resource.allocate(bytes, alignment)));
      CHECK(IsAligned(pointer, alignment));
      // It refuses an address that is in no live block.
      CHECK(cache.RecordStream(pointer + std::max<std::size_t>(bytes, 1) - 1, stream) == cudaSuccess);
    }
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      resource.deallocate(pointers[index], sizes[index], alignment);
    }
    REQUIRE(cache.live_blocks.empty());
  }
}

TEST_CASE("Ordinary alignments take no padding", "[adapters]") {
  CachingDeviceAllocator cache(caching_allocator::HeapOptions());
  DevicePmrResource resource(nullptr, cache);
  const std::size_t alignment = GENERATE(8U, 256U, 512U);
  void* const pointer = resource.allocate(1024, alignment);
  CHECK(cache.CacheStatus().at(0).liveRequested == 1024);
  resource.deallocate(pointer, 1024, alignment);
}

TEST_CASE("cuda::mr and the pinned allocator serve and free large alignments", "[adapters]") {
  struct alignas(4096) Page {
    char first;
  };
  CachingDeviceAllocator device_cache(caching_allocator::HeapOptions());
  CachingHostAllocator host_cache(caching_allocator::HeapOptions());
  DeviceMemoryResource resource(device_cache);
  const cuda::stream_ref stream{cudaStreamPerThread};
  // These keep the heaps' next blocks off the start of a page.
  const std::vector<char, PinnedAllocator<char>> small_on_host(1, PinnedAllocator<char>(nullptr, host_cache));
  void* const small_on_device = resource.allocate_sync(1);
  {
    const std::vector<Page, PinnedAllocator<Page>> pages(2, PinnedAllocator<Page>(nullptr, host_cache));
    void* const ordered = resource.allocate(stream, 1, 4096);
    void* const idle = resource.allocate_sync(1, 4096);
    CHECK((IsAligned(pages.data(), 4096) && IsAligned(ordered, 4096) && IsAligned(idle, 4096)));
    DeviceMemoryResource(device_cache).deallocate(stream, ordered, 1, 4096);
    resource.deallocate_sync(idle, 1, 4096);
  }
  CHECK(device_cache.live_blocks.size() == 1);
  CHECK(host_cache.live_blocks.size() == 1);
  resource.deallocate_sync(small_on_device, 1);
}

TEST_CASE("A device std::pmr resource reuses memory at once on its own stream only", "[adapters]") {
  CachingDeviceAllocator cache;
  const Stream stream;
  const Stream other_stream;
  DevicePmrResource resource(stream, cache);
  DevicePmrResource other(other_stream, cache);
  CHECK(resource == DevicePmrResource(stream, cache));
  CHECK(resource != other);
  CHECK(resource != PinnedMemoryResource(stream));
  const auto cycle = [](std::pmr::memory_resource& from) {
    void* const pointer = from.allocate(100);
    from.deallocate(pointer, 100);
    return pointer;
  };
  const Gate gate(stream);
  const void* const first = cycle(resource);
  CHECK(runtime_test::AttributesOf(first).type == cudaMemoryTypeDevice);
  CHECK(cycle(other) != first);
  CHECK(cycle(resource) == first);
}

TEST_CASE("A managed container's memory is not reused under its stream's work", "[adapters]") {
  caching_allocator::CachingManagedAllocator cache(caching_allocator::CmsOptions());
  const Stream stream;
  caching_allocator::ManagedMemoryResource resource(stream, cache);
  // Both blocks exist before the gate closes, since the driver may wait to make or move managed pages.
  const auto cycle = [&resource] {
    void* const block = resource.allocate(100);
    resource.deallocate(block, 100);
    return block;
  };
  {
    const std::pmr::vector<char> first(100, &resource);
    const std::pmr::vector<char> second(100, &resource);
    CHECK(runtime_test::AttributesOf(first.data()).type == cudaMemoryTypeManaged);
  }
  stream.Synchronize();
  const Gate gate(stream);
  const void* const pending = cycle();
  CHECK(cycle() != pending);
  CHECK(cache.cached_blocks.size() == 2);
}

TEST_CASE("Resources give the memory of their stream's device, whichever is current", "[adapters]") {
  test::SkipUnlessDevices(2);
  CachingDeviceAllocator cache;
  const Stream stream(1);
  const cuda::stream_ref reference{static_cast<cudaStream_t>(stream)};
  void* const from_cuda_mr = DeviceMemoryResource(cache).allocate(reference, 512);
  void* const from_pmr = DevicePmrResource(stream, cache).allocate(512);
  CHECK(cache.cached_bytes[1].live == 1024);
  CHECK(runtime_test::CurrentDevice() == 0);
  DeviceMemoryResource(cache).deallocate(reference, from_cuda_mr, 512);
  DevicePmrResource(stream, cache).deallocate(from_pmr, 512);
  CHECK(cache.cached_bytes[1].free == 1024);
}

TEST_CASE("Adapters throw bad_alloc for a size that cannot be had", "[adapters]") {
  CachingDeviceAllocator device_cache;
  CachingHostAllocator host_cache;
  CHECK_THROWS_AS(DeviceMemoryResource(device_cache).allocate_sync(SIZE_MAX), std::bad_alloc);
  CHECK_THROWS_AS(DeviceMemoryResource(device_cache).allocate_sync(SIZE_MAX, 4096), std::bad_alloc);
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
