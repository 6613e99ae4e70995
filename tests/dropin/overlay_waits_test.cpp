// CUB gives a block that it does not cache to cudaFree, which waits for the device and leaves the block's stream alone.
#include <cstdlib>
#include <cub/util_allocator.cuh>
#include <optional>

#include "caching_allocator/compat/notcub.hpp"
#include "tests/allocator/graph_fixtures.hpp"

namespace overlay_waits_test {

using allocator_test::kMiB;
using harness::Gate;
using runtime_test::WaitsFor;
using test::Stream;

struct HeapByEnvironment {
  explicit HeapByEnvironment(bool is_on) { setenv("CACHING_ALLOCATOR_OPTIONS", is_on ? "heap=1" : "", 1); }
  HeapByEnvironment(const HeapByEnvironment&) = delete;
  HeapByEnvironment& operator=(const HeapByEnvironment&) = delete;
  ~HeapByEnvironment() { unsetenv("CACHING_ALLOCATOR_OPTIONS"); }
};

// Through each of CUB's and CMS's classes.
void WithEachClass(std::size_t cap, std::size_t bytes, cudaStream_t stream,
                   const std::function<void(const std::function<cudaError_t()>& free)>& then) {
  cub::CachingDeviceAllocator overlay(8, 3, 7, cap);
  notcub::CachingDeviceAllocator device(8, 3, 7, cap);
  notcub::CachingHostAllocator pinned(8, 3, 7, cap);
  void* block = nullptr;
  const int which = GENERATE(0, 1, 2);
  if (which == 0) {
    REQUIRE_CUDA(overlay.DeviceAllocate(&block, bytes, stream));
    then([&] { return overlay.DeviceFree(block); });
  } else if (which == 1) {
    REQUIRE_CUDA(device.DeviceAllocate(&block, bytes, stream));
    then([&] { return device.DeviceFree(0, block); });
  } else {
    REQUIRE_CUDA(pinned.HostAllocate(&block, bytes, stream));
    then([&] { return pinned.HostFree(block); });
  }
  CHECK(overlay.live_blocks.size() + device.live_blocks.size() + pinned.live_blocks.size() == 0);
}

TEST_CASE("The stream of a block that CUB would not cache may be gone at its free", "[overlay]") {
  const HeapByEnvironment heap(GENERATE(false, true));
  // Above the top bin; with no cache; within the cap, but in a bin that is not.
  const auto [cap, bytes] = GENERATE(table<std::size_t, std::size_t>({{64 * kMiB, 16 * kMiB}, {0, 512}, {2000, 600}}));
  Stream stream;
  WithEachClass(cap, bytes, stream, [&](const auto& free) {
    Gate gate(stream);
    stream.Destroy();
    CHECK(WaitsFor(gate, free));
  });
}

TEST_CASE("So may the stream of such a block that was allocated in a capture", "[overlay]") {
  cub::CachingDeviceAllocator allocator;
  Stream stream;
  void* block = nullptr;
  runtime_test::Capture capture(stream, cudaStreamCaptureModeRelaxed);
  REQUIRE_CUDA(allocator.DeviceAllocate(&block, 16 * kMiB, stream));
  REQUIRE_CUDA(capture.End());
  stream.Destroy();
  REQUIRE_CUDA(allocator.DeviceFree(block));
  CHECK(allocator.GetStatistics().devices[0].held_bytes == 16 * kMiB);
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  CHECK(allocator_test::BecomesEmpty(allocator));
}

TEST_CASE("Such a free fails in a capture as CUB's does, and our own class ties the block to the graph", "[overlay]") {
  const HeapByEnvironment heap(GENERATE(false, true));
  cub::CachingDeviceAllocator allocator;
  const Stream stream;
  void* block = nullptr;
  REQUIRE_CUDA(allocator.DeviceAllocate(&block, 16 * kMiB, stream));
  runtime_test::Capture capture(stream);
  REQUIRE_CUDA(harness::Stamp(stream, block, 8, 1));
  if (GENERATE(false, true)) {
    CHECK(allocator.DeviceFree(block) == cudaErrorStreamCaptureUnsupported);
    CHECK(capture.End() == cudaErrorStreamCaptureInvalidated);
  } else {
    REQUIRE_CUDA(static_cast<caching_allocator::CachingDeviceAllocator&>(allocator).DeviceFree(block));
    REQUIRE_CUDA(capture.End());
  }
  CHECK(allocator.GetStatistics().devices[0].held_bytes == 16 * kMiB);
}

TEST_CASE("Such a free spares its own thread's capture wherever cudaFree does", "[overlay]") {
  cub::CachingDeviceAllocator allocator;
  const Stream stream;
  void* block = nullptr;
  REQUIRE_CUDA(allocator.DeviceAllocate(&block, 16 * kMiB, stream));
  const bool is_capture_relaxed = GENERATE(false, true);
  runtime_test::Capture capture(cudaStreamPerThread,
                                is_capture_relaxed ? cudaStreamCaptureModeRelaxed : cudaStreamCaptureModeGlobal);
  cudaStreamCaptureMode mode = is_capture_relaxed ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeRelaxed;
  REQUIRE_CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
  const cudaError_t error = allocator.DeviceFree(block);
  REQUIRE_CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
  CHECK(error == cudaSuccess);
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("The large temporaries of graphs that have ended do not pile up", "[overlay]") {
  test::SkipUnlessSimulated();  // A GPU reports each graph's end at a time of its own.
  const HeapByEnvironment heap(GENERATE(false, true));
  cub::CachingDeviceAllocator allocator;
  const Stream stream;
  for (int round = 0; round < 100; ++round) {
    runtime_test::Capture capture(stream);
    void* block = nullptr;
    REQUIRE_CUDA(allocator.DeviceAllocate(&block, 16 * kMiB, stream));
    REQUIRE_CUDA(allocator.DeviceFree(block));
    allocator_test::Discard(capture);
  }
  CHECK(allocator.GetStatistics().devices[0].held_bytes <= 48 * kMiB);
}

TEST_CASE("Such a free spares another thread's capture, and costs the driver one release", "[overlay]") {
  cub::CachingDeviceAllocator allocator;
  const Stream stream;
  void* block = nullptr;
  REQUIRE_CUDA(allocator.DeviceAllocate(&block, 16 * kMiB));
  runtime_test::Capture capture(stream);
  CHECK(runtime_test::OnAnotherThread([&] {
    allocator_test::Calls calls;
    return allocator.DeviceFree(block) == cudaSuccess && calls.counts["cudaFree"] == 1;
  }));
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("With heap=1, a free above the top bin and a flush still wait for every stream", "[overlay][options]") {
  const HeapByEnvironment heap(true);
  const allocator_test::Cache cache(EACH_KIND, caching_allocator::Options());
  const Stream unnamed;
  const bool flushes = GENERATE(false, true);
  void* block = cache.Allocate(flushes ? kMiB : 16 * kMiB, nullptr);
  REQUIRE(cache.Statistics().mapped_bytes != 0);
  Gate gate(unnamed);
  REQUIRE_CUDA(harness::Stamp(unnamed, block, 256, 1));
  if (flushes) cache.Free(block);
  CHECK(WaitsFor(gate, [&] { return flushes ? cache->FreeAllCached() : cache.TryFree(block); }));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK((cache.Statistics().reserved_bytes == 0) == flushes);  // The large block's memory stays in the heap.
}

TEST_CASE("With heap=1, a flush that has nothing to release does not wait", "[overlay][options]") {
  const HeapByEnvironment heap(true);
  cub::CachingDeviceAllocator allocator;
  const Stream stream;
  void* block = nullptr;
  REQUIRE_CUDA(allocator.DeviceAllocate(&block, 512));
  Gate gate(stream);
  CHECK(runtime_test::SucceedsBehind(gate, [&] { return allocator.FreeAllCached(); }));
  REQUIRE_CUDA(allocator.DeviceFree(block));
}

TEST_CASE("With heap=1, a capture still takes a cached block before its own temporary", "[overlay][options]") {
  const HeapByEnvironment heap(true);
  const allocator_test::Cache cache(allocator_test::Kind::kDevice, caching_allocator::Options());
  const Stream stream;
  const std::size_t bytes = GENERATE(std::size_t{512}, 2 * kMiB);
  allocator_test::FreeAll(cache, allocator_test::AllocateMany(cache, 2, bytes, stream));
  stream.Synchronize();
  const runtime_test::Capture capture(stream);
  void* scratch = allocator_test::UseTemporary(cache, bytes, stream);
  CHECK(allocator_test::UseTemporary(cache, bytes, stream) != scratch);
}

}  // namespace overlay_waits_test
