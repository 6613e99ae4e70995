// What becomes of a graph's blocks when the graph outlives their allocator.
#include <future>

#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {
namespace {

/// The graph has a temporary of 8 MiB.
runtime_test::Executable OutliveAllocator(const Options& options, cudaStream_t stream) {
  const Cache cache(Kind::kDevice, options);
  Capture capture(stream);
  UseTemporary(cache, 8 * kMiB, stream);
  return Instantiate(capture);
}

}  // namespace

TEST_CASE("A graph that outlives its allocator keeps its blocks, until another allocator releases them", "[capture]") {
  enum class Occasion { kTrim, kDestructor, kOutOfMemory };
  const Occasion occasion = GENERATE(Occasion::kTrim, Occasion::kDestructor, Occasion::kOutOfMemory);
  const Stream stream;
  const std::size_t before = DriverBlocks();
  runtime_test::Executable executable = OutliveAllocator(BINS_AND_HEAP, stream);

  const MemoryLimit limit(4 * kMiB);
  const Cache other(Kind::kDevice);
  const auto releases_them = [&] {
    if (occasion == Occasion::kDestructor) Cache{Kind::kPinned}.Cycle(256, stream);
    void* block = nullptr;
    if (occasion == Occasion::kTrim) REQUIRE_CUDA(other->FreeAllCached());
    if (occasion != Occasion::kOutOfMemory) return DriverBlocks() == before;
    const cudaError_t error = other.TryAllocate(&block, 8 * kMiB, stream);
    CHECK(cudaGetLastError() == error);
    other.Free(block);
    return error == cudaSuccess;
  };
  for (int round = 0; round < 2; ++round) CHECK_FALSE(releases_them());
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  stream.Synchronize();
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  CHECK(Eventually(releases_them));
}

TEST_CASE("An allocation that would fail waits for a graph that has outlived its allocator", "[capture]") {
  const Stream stream;
  const Stream other;
  runtime_test::Executable executable = OutliveAllocator(BINS_AND_HEAP, stream);
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));  // The first launch uploads, which might wait behind a gate.
  stream.Synchronize();
  const MemoryLimit limit(4 * kMiB);
  const Cache cache(Kind::kDevice);

  Gate gate(stream);
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  const Calls calls(Calls::Once("cudaFree", [&gate] { gate.Open(); }));
  cache.Cycle(8 * kMiB, other);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A whole page comes back when the graph that kept a little of it has ended", "[capture]") {
  const Stream stream;
  std::optional<Cache> outlived(std::in_place, Kind::kDevice, HeapOptions());
  outlived->Cycle(256 * kMiB, stream);
  stream.Synchronize();
  Capture capture(stream);
  UseTemporary(*outlived, kMiB, stream);
  runtime_test::Executable executable = Instantiate(capture);
  outlived.reset();
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  const MemoryLimit limit(4 * kMiB);
  Cache(Kind::kDevice).Cycle(16 * kMiB, stream);
}

TEST_CASE("A failure that such a graph's blocks could not cure does not wait for it", "[capture]") {
  const Stream stream;
  const std::size_t before = DriverBlocks();
  runtime_test::Executable executable = OutliveAllocator(UncappedOptions(), stream);
  const bool is_pinned = GENERATE(false, true);
  const Cache cache(is_pinned ? Kind::kPinned : Kind::kDevice);
  {
    const MemoryLimit limit(4 * kMiB);
    Calls calls;
    void* block = nullptr;
    CHECK(cache.TryAllocate(&block, is_pinned ? 8 * kMiB : std::size_t{1} << 42U, stream) == cudaErrorMemoryAllocation);
    CHECK(calls.counts["cudaFree"] == 0);
    static_cast<void>(cudaGetLastError());
  }
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  CHECK(Eventually([&] { return cache->FreeAllCached() == cudaSuccess && DriverBlocks() == before; }));
}

TEST_CASE("An allocation that would fail waits while another thread releases such a graph's blocks", "[capture]") {
  const Stream stream;
  runtime_test::Executable executable = OutliveAllocator(UncappedOptions(), stream);
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  const MemoryLimit limit(4 * kMiB);
  const Cache flushed(Kind::kPinned);
  const Cache cache(Kind::kDevice);

  void* block = nullptr;
  std::future<cudaError_t> allocation;
  {
    const Calls calls(Calls::Once("cudaFree", [&] {
      allocation = std::async(std::launch::async, [&] { return cache.TryAllocate(&block, 8 * kMiB, stream); });
      allocation.wait_for(std::chrono::milliseconds(100));  // Its chance to give up too soon.
    }));
    REQUIRE(Eventually([&] { return flushed->FreeAllCached() == cudaSuccess && allocation.valid(); }));
  }
  CHECK(allocation.get() == cudaSuccess);
  cache.Free(block);
}

}  // namespace allocator_test
