// Only the calls that docs/reference.md lists may wait for the device.
#include <atomic>
#include <future>

#include "caching_allocator/stream_attachment.hpp"
#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {
namespace {

// Leaves a block of 32 MiB that only a wait for the whole device can show idle.
void DeferOneBlock(const Cache& cache) {
  const Stream stream;
  void* block = cache.Allocate(32 * kMiB, stream);
  REQUIRE_CUDA(cache->AttachStream(stream));
  REQUIRE_CUDA(cache->DetachStream(stream));
  cache.Free(block);
}

// Every call that must not wait. Gives the first error.
cudaError_t MakeEveryQuickCall(const Cache& cache, cudaStream_t stream, cudaStream_t other) {
  cudaError_t error = cudaSuccess;
  const auto note = [&error](cudaError_t result) { error = error != cudaSuccess ? error : result; };
  void* block = nullptr;
  for (std::size_t round = 0; round < 100; ++round) {  // Enough misses for a few sweeps.
    note(cache.TryAllocate(&block, 256 << (round % 10), round % 3 == 0 ? other : stream));
    if (round % 4 == 0) note(cache->RecordStream(block, other));
    note(round % 5 == 0 ? cache->FreeAsync(block, other) : cache.TryFree(block));
  }
  note(cache->AttachStream(stream));
  note(cache.TryAllocate(&block, kMiB, stream));
  note(cache.TryFree(block));
  note(cache->DetachStream(stream));
  static_cast<void>(cache.Statistics());
  static_cast<void>(cache.Bytes());
  return error;
}

}  // namespace

TEST_CASE("No call waits for a gated kernel unless it is listed as waiting", "[no wait]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Stream gated;
  const Stream other;
  if (GENERATE(false, true)) {
    DeferOneBlock(cache);
  } else {
    Capture capture(other);
    cache.Cycle(32 * kMiB, other);
    Discard(capture);
  }
  Gate gate(gated);
  CHECK(runtime_test::SucceedsBehind(gate, [&] { return MakeEveryQuickCall(cache, gated, other); }));
}

TEST_CASE("Frees that wait to release a heap's segments hold up no allocation", "[no wait]") {
  const Mapping mapping(harness::MappingSupport::kNone);
  Options options = HeapOptions();
  options.max_cached_bytes = 0;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  std::promise<void> go_on;
  const std::shared_future<void> allowed = go_on.get_future();
  std::vector<std::future<cudaError_t>> frees;
  for (void* block : AllocateMany(cache, 4, 64 * kMiB, stream)) {
    // Each free stops in the driver, or else behind one that has.
    const std::size_t free_before = cache.Statistics().heap_free_bytes;
    auto stopped = std::make_shared<std::atomic<bool>>(false);
    frees.push_back(std::async(std::launch::async, [&cache, block, stopped, allowed] {
      const Calls calls(Calls::Once("cudaFree", [&] {
        *stopped = true;
        allowed.wait();
      }));
      return cache.TryFree(block);
    }));
    CHECK(
        Eventually([&] { return *stopped || (frees.size() > 1 && cache.Statistics().heap_free_bytes > free_before); }));
  }
  void* small = nullptr;
  auto allocation = std::async(std::launch::async, [&] { return cache.TryAllocate(&small, kKiB, stream); });
  CHECK(allocation.wait_for(runtime_test::kPatience) == std::future_status::ready);
  go_on.set_value();
  for (std::future<cudaError_t>& freed : frees) CHECK(freed.get() == cudaSuccess);
  REQUIRE_CUDA(allocation.get());
  cache.Free(small);
}

TEST_CASE("A free that begins its wait during an allocation's callback does not hold that up", "[no wait]") {
  struct Watcher : caching_allocator::Observer {
    void OnReserve(const caching_allocator::DriverEvent& /*event*/) override { on_reserve(); }
    std::function<void()> on_reserve = [] {};
  };
  const Mapping mapping(harness::MappingSupport::kNone);
  Options options = HeapOptions();
  options.max_cached_bytes = 0;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  void* large = cache.Allocate(64 * kMiB, stream);

  std::promise<void> stopped;
  std::promise<void> go_on;
  std::future<cudaError_t> freed;
  const auto watcher = std::make_shared<Watcher>();
  REQUIRE_CUDA(cache->AddObserver(watcher));
  watcher->on_reserve = [&] {
    freed = std::async(std::launch::async, [&] {
      const Calls calls(Calls::Once("cudaFree", [&] {
        stopped.set_value();
        go_on.get_future().wait();
      }));
      return cache.TryFree(large);
    });
    stopped.get_future().wait();
  };
  void* small = nullptr;
  auto allocation = std::async(std::launch::async, [&] { return cache.TryAllocate(&small, kKiB, stream); });
  CHECK(allocation.wait_for(runtime_test::kPatience) == std::future_status::ready);
  go_on.set_value();
  REQUIRE_CUDA(allocation.get());
  CHECK(freed.get() == cudaSuccess);
  cache.Free(small);
}

TEST_CASE("A capture's temporary is freed without a wait, whatever is deferred", "[no wait]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Stream stream;
  DeferOneBlock(cache);
  const Capture capture(stream);
  Calls calls;
  UseTemporary(cache, kKiB, stream);
  CHECK(calls.counts["cudaFree"] + calls.counts["cudaFreeHost"] == 0);
}

TEST_CASE("Frees release the deferred blocks that have added up", "[no wait][footprint]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  for (int round = 0; round < 4; ++round) DeferOneBlock(cache);
  CHECK(cache.Statistics().held_bytes == 32 * kMiB);
}

}  // namespace allocator_test
