// An adapter that is given no stream is as safe as cudaMalloc and cudaFree.
#include <catch2/generators/catch_generators_range.hpp>

#include "tests/dropin/adapter_fixtures.hpp"

namespace adapters_test {
namespace {

std::vector<Adapter> AdaptersWithNoStream() {
  std::vector<Adapter> adapters;
  for (const Adapter& adapter : AdaptersToGate()) {
    if (adapter.streams == Adapter::Streams::kNamedOrNone) adapters.push_back(adapter);
  }
  return adapters;
}

caching_allocator::Options BinsOrHeap(bool heap) { return heap ? caching_allocator::HeapOptions() : UncappedOptions(); }

/// Whether the call returns only once the work that is gated on a non-blocking stream has ended.
bool WaitsForAnyStream(const std::function<void()>& call) {
  const Stream stream;
  Gate gate(stream);
  return runtime_test::WaitsFor(gate, [&] { return call(), cudaStreamQuery(stream); });
}

TEST_CASE("With no stream, an adapter's free waits for work on non-blocking streams", "[adapters]") {
  const Adapter adapter = GENERATE(from_range(AdaptersWithNoStream()));
  CAPTURE(adapter.name);
  Caches caches(BinsOrHeap(GENERATE(false, true)));
  CHECK(WaitsForAnyStream(adapter.obtain({caches, kLeaseBytes, std::nullopt}).release));
  CHECK(caches.LiveBlocks() == 0);
}

template <typename Made>
void CheckDefaultConstructed(caching_allocator::AllocatorBase& cache) {
  Made made;
  const auto pointer = made.allocate(1);
  CHECK(cache.live_blocks.size() == 1);
  CHECK(WaitsForAnyStream([&] { made.deallocate(pointer, 1); }));
  REQUIRE_CUDA(cache.FreeAllCached());
}

TEST_CASE("A default-constructed adapter has no stream, and uses the default pair", "[adapters]") {
  CheckDefaultConstructed<caching_allocator::DevicePmrResource>(caching_allocator::DefaultDeviceAllocator());
  CheckDefaultConstructed<caching_allocator::ThrustAllocator<int>>(caching_allocator::DefaultDeviceAllocator());
  CheckDefaultConstructed<caching_allocator::ThrustTemporaryAllocator>(caching_allocator::DefaultDeviceAllocator());
  CheckDefaultConstructed<caching_allocator::PinnedMemoryResource>(caching_allocator::DefaultHostAllocator());
  CheckDefaultConstructed<caching_allocator::PinnedAllocator<int>>(caching_allocator::DefaultHostAllocator());
}

TEST_CASE("With no stream, an adapter neither takes nor waits for a block that is busy", "[adapters]") {
  const Adapter adapter = GENERATE(from_range(AdaptersWithNoStream()));
  CAPTURE(adapter.name);
  caching_allocator::Options options = BinsOrHeap(GENERATE(false, true));
  options.wait_in_stream = GENERATE(false, true);
  Caches caches(options);
  const Lease busy = adapter.obtain({caches, kLeaseBytes, cudaStreamLegacy});
  Gate gate(cudaStreamLegacy);
  busy.release();
  Lease fresh;
  REQUIRE(runtime_test::SucceedsBehind(gate, [&] {
    fresh = adapter.obtain({caches, kLeaseBytes, std::nullopt});
    return cudaSuccess;
  }));
  CHECK(fresh.data != busy.data);
  fresh.release();
}

TEST_CASE("With no stream, an adapter still caches, up to the cap", "[adapters]") {
  test::SkipUnlessSimulated();  // On a GPU the event of a free takes a moment, in which its block is not offered.
  const Adapter adapter = GENERATE(from_range(AdaptersWithNoStream()));
  CAPTURE(adapter.name);
  caching_allocator::Options options = UncappedOptions();
  options.max_cached_bytes = 2 * kLeaseBytes;
  Caches caches(options);
  const auto totals = [&] { return CacheOf(caches, adapter.memory).GetStatistics().devices.begin()->second; };
  for (int round = 0; round < 100; ++round) adapter.obtain({caches, kLeaseBytes, std::nullopt}).release();
  CHECK(totals().misses == 1);

  std::vector<Lease> leases(20);
  for (Lease& lease : leases) lease = adapter.obtain({caches, kLeaseBytes, std::nullopt});
  for (const Lease& lease : leases) lease.release();
  CHECK(totals().reserved_bytes == 2 * kLeaseBytes);
}

TEST_CASE("With no stream, an adapter spares another thread's capture", "[adapters]") {
  const Adapter adapter = GENERATE(from_range(AdaptersWithNoStream()));
  CAPTURE(adapter.name);
  Caches caches(UncappedOptions());
  const Stream captured = GENERATE(false, true) ? Stream() : Stream::Blocking();
  const Lease earlier = adapter.obtain({caches, kLeaseBytes, std::nullopt});
  runtime_test::Capture capture(captured);
  runtime_test::OnAnotherThread([&] {
    earlier.release();
    adapter.obtain({caches, kLeaseBytes, std::nullopt}).release();
  });
  CHECK(capture.End() == cudaSuccess);
  CHECK(caches.LiveBlocks() == 0);
}

TEST_CASE("With no stream, a block is not reused if the wait for the device fails", "[adapters]") {
  test::SkipUnlessSimulated();
  const Adapter adapter = GENERATE(from_range(AdaptersWithNoStream()));
  CAPTURE(adapter.name);
  Caches caches(UncappedOptions());
  const Lease lease = adapter.obtain({caches, kLeaseBytes, std::nullopt});
  {
    const allocator_test::Calls failing([](const harness::Call& call) {
      const bool waits = call.name.find("cudaFree") == 0 || call.name == "cudaDeviceSynchronize";
      return waits ? cudaErrorUnknown : cudaSuccess;
    });
    lease.release();
  }
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK_FALSE(IsOffered(caches, adapter.memory, lease.data, cudaStreamLegacy));
}

TEST_CASE("An adapter with no stream differs from one on the default stream", "[adapters]") {
  using caching_allocator::DevicePmrResource;
  using caching_allocator::PinnedAllocator;
  CHECK(DevicePmrResource() == DevicePmrResource(caching_allocator::DefaultDeviceAllocator()));
  CHECK(DevicePmrResource() != DevicePmrResource(nullptr));
  CHECK(PinnedAllocator<int>() == PinnedAllocator<char>());
  CHECK(PinnedAllocator<int>() != PinnedAllocator<int>(nullptr));
}

}  // namespace
}  // namespace adapters_test
