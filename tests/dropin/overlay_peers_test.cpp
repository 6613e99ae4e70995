// In a program that uses the overlay, one allocator frees another's block, as CUB's does.
#include <catch2/generators/catch_generators.hpp>
#include <cub/util_allocator.cuh>
#include <optional>

#include "tests/runtime/fixtures.hpp"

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
