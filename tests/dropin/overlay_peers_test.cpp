// In a program that uses the overlay, one allocator frees another's block, as CUB's does.
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <cub/util_allocator.cuh>
#include <future>
#include <optional>

#include "tests/allocator/graph_fixtures.hpp"
#include "tests/runtime/fixtures.hpp"
#include "tests/support/fork.hpp"

namespace {

std::size_t DeviceBytes() { return harness::OutstandingResources().device_bytes; }

}  // namespace

TEST_CASE("Another allocator's block goes back to the driver once it is idle", "[overlay]") {
  caching_allocator::Options options = GENERATE(caching_allocator::Options(), caching_allocator::HeapOptions());
  options.report_leaks = GENERATE(false, true);
  options.log = [](const char* /*line*/) {};
  const std::size_t before = DeviceBytes();
  cub::CachingDeviceAllocator other;
  std::optional<cub::CachingDeviceAllocator> owner(std::in_place, options);
  test::Stream stream;
  void* first = nullptr;
  void* last = nullptr;
  REQUIRE_CUDA(owner->DeviceAllocate(&first, 512, stream));
  REQUIRE_CUDA(owner->DeviceAllocate(&last, 512, stream));
  if (GENERATE(false, true)) owner.reset();

  harness::Gate gate(stream);
  stream.Destroy();
  CHECK(runtime_test::WaitsFor(gate, [&] { return other.DeviceFree(first); }));
  CHECK(other.DeviceFree(first) == cudaErrorInvalidValue);
  CHECK(DeviceBytes() > before);
  REQUIRE_CUDA(other.DeviceFree(last));
  if (owner) CHECK(owner->live_blocks.empty());
  if (options.heap) owner.reset();
  CHECK(DeviceBytes() == before);
}

TEST_CASE("Threads with an allocator each hand on their blocks and exit, and nothing stays", "[overlay]") {
  const auto this_threads = []() -> cub::CachingDeviceAllocator& {
    thread_local cub::CachingDeviceAllocator allocator;
    return allocator;
  };
  const harness::Resources before = harness::OutstandingResources();
  void* block = nullptr;
  for (int task = 0; task < 20; ++task) {
    REQUIRE(runtime_test::OnAnotherThread([&] {
      void* cached = nullptr;
      cub::CachingDeviceAllocator& allocator = this_threads();
      return allocator.DeviceFree(block) == cudaSuccess && allocator.DeviceAllocate(&block, 4096) == cudaSuccess &&
             allocator.DeviceAllocate(&cached, 512) == cudaSuccess && allocator.DeviceFree(cached) == cudaSuccess;
    }));
  }
  REQUIRE_CUDA(cub::CachingDeviceAllocator().DeviceFree(block));
  CHECK(DeviceBytes() == before.device_bytes);
  CHECK(harness::OutstandingResources().events == before.events);
}

TEST_CASE("A block that outlives its allocator may go to cudaFree, and little stays", "[overlay]") {
  test::SkipUnlessSimulated();  // It gives the same address again.
  const std::size_t events = harness::OutstandingResources().events;
  const auto observer = std::make_shared<caching_allocator::Observer>();
  void* block = nullptr;
  for (int round = 0; round < 100; ++round) {
    REQUIRE_CUDA(cudaFree(block));
    cub::CachingDeviceAllocator allocator;
    REQUIRE_CUDA(allocator.AddObserver(observer));
    REQUIRE_CUDA(allocator.DeviceAllocate(&block, 512));
    REQUIRE_CUDA(allocator.DeviceFree(block));
    REQUIRE_CUDA(allocator.DeviceAllocate(&block, 512));
  }
  CHECK(harness::OutstandingResources().events <= events + 1);
  CHECK(observer.use_count() == 1);
  REQUIRE_CUDA(cub::CachingDeviceAllocator().DeviceFree(block));
}

TEST_CASE("A graph's block that outlives its allocator goes back once the graph has ended", "[overlay]") {
  const std::size_t before = DeviceBytes();
  const test::Stream stream;
  runtime_test::Capture capture(stream);
  void* block = nullptr;
  {
    cub::CachingDeviceAllocator owner;
    REQUIRE_CUDA(owner.DeviceAllocate(&block, 512, stream));
    REQUIRE_CUDA(capture.End());
  }
  cub::CachingDeviceAllocator other;
  REQUIRE_CUDA(other.DeviceFree(block));
  CHECK(DeviceBytes() > before);
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  CHECK(allocator_test::Eventually([&] { return other.FreeAllCached() == cudaSuccess && DeviceBytes() == before; }));
}

TEST_CASE("Another allocator's free keeps a heap under its cap", "[overlay]") {
  caching_allocator::Options options;
  options.heap = true;
  cub::CachingDeviceAllocator owner(options);
  void* block = nullptr;
  REQUIRE_CUDA(owner.DeviceAllocate(&block, 64 << 20));
  REQUIRE_CUDA(cub::CachingDeviceAllocator().DeviceFree(block));
  CHECK(owner.GetStatistics().devices[0].reserved_bytes <= options.max_cached_bytes);
}

TEST_CASE("Another allocator's free does not touch a stream that was attached to the owner", "[overlay]") {
  caching_allocator::Options options;
  options.skip_cleanup = true;
  test::SkipUnlessSimulated();  // Only it reports the use of a destroyed stream.
  test::Stream stream;
  void* block = nullptr;
  {
    cub::CachingDeviceAllocator owner(options);
    REQUIRE_CUDA(owner.AttachStream(stream));
    REQUIRE_CUDA(owner.DeviceAllocate(&block, 512, stream));
    REQUIRE_CUDA(owner.DeviceFree(block));
    REQUIRE_CUDA(owner.DeviceAllocate(&block, 512, stream));
  }
  stream.Destroy();
  REQUIRE_CUDA(cub::CachingDeviceAllocator().DeviceFree(block));
  CHECK(harness::TakeViolations().empty());
}

TEST_CASE("A dead block does not stand in the way of another allocator's block at its address", "[overlay]") {
  test::SkipUnlessSimulated();
  cub::CachingDeviceAllocator first;
  cub::CachingDeviceAllocator second;
  void* dead = nullptr;
  void* block = nullptr;
  REQUIRE_CUDA(first.DeviceAllocate(&dead, 512));
  REQUIRE_CUDA(first.DeviceFree(dead));
  REQUIRE_CUDA(cudaDeviceReset());
  REQUIRE_CUDA(second.DeviceAllocate(&block, 512));
  REQUIRE(block == dead);
  CHECK(first.DeviceFree(block) == cudaSuccess);
}

TEST_CASE("A forked child can make an allocator, though another thread was looking for a block's owner", "[overlay]") {
  cub::CachingDeviceAllocator allocator;
  std::atomic<bool> is_done{false};
  std::promise<void> begun;
  const std::future<void> searches = std::async(std::launch::async, [&] {
    int stranger = 0;
    static_cast<void>(allocator.DeviceFree(&stranger));
    begun.set_value();
    while (!is_done) static_cast<void>(allocator.DeviceFree(&stranger));
  });
  begun.get_future().wait();
  const auto makes_one = [] { return cub::CachingDeviceAllocator().live_blocks.empty(); };
  int forks = 0;
  while (forks < 50 && test::HoldsInForkedChild(makes_one)) ++forks;
  is_done = true;
  searches.wait();
  CHECK(forks == 50);
}
