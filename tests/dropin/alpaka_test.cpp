// The alpaka allocator's queues, limits, fills and contexts.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <optional>
#include <stdexcept>

#include "tests/dropin/alpaka_fixtures.hpp"
#include "tests/runtime/context_fixtures.hpp"

namespace alpaka_test {

bool IsFullOf(const void* block, std::size_t bytes, int byte, const Queue& queue) {
  REQUIRE_CUDA(cudaStreamSynchronize(queue.handle));
  std::vector<unsigned char> contents(bytes);
  REQUIRE_CUDA(cudaMemcpy(contents.data(), block, bytes, cudaMemcpyDefault));
  return contents == std::vector<unsigned char>(bytes, static_cast<unsigned char>(byte));
}

TEMPLATE_TEST_CASE("An alpaka buffer may outlive its queue, and its free does not wait", "[alpaka]", DevCudaRt,
                   DevCpu) {
  Allocator<TestType> cache(TestType{}, Config{}, true);
  Allocator<DevCpu> second_cache(DevCpu{}, Config{}, false);
  std::optional<Queue> queue(DevCudaRt{});
  const std::weak_ptr<void> stream = queue->m_spQueueImpl;
  const Queue other(DevCudaRt{});
  void* const others = cache.allocate(2000, other);
  void* const block = cache.allocate(1000, *queue);
  Cycle(second_cache, 1000, *queue);

  Gate gate(queue->handle);
  queue.reset();
  bool was_reused = true;
  CHECK(runtime_test::SucceedsBehind(gate, [&] {
    cache.free(block);
    cache.free(others);
    was_reused = Cycle(cache, 1000, other) == block;
    return stream.expired() ? cudaErrorInvalidResourceHandle : cudaSuccess;
  }));
  CHECK_FALSE(was_reused);

  REQUIRE_CUDA(cudaDeviceSynchronize());
  Cycle(cache, 1000, Queue(DevCudaRt{}));
  CHECK(stream.expired());
}

TEST_CASE("A kept queue that a reset has destroyed is never touched again", "[alpaka]") {
  test::SkipUnlessSimulated();  // Only it reports the use of a destroyed stream.
  Allocator<DevCudaRt> cache(DevCudaRt{}, Config{}, true);
  Cycle(cache, 1, Queue(DevCudaRt{}));
  REQUIRE_CUDA(cudaDeviceReset());
  const Queue queue(DevCudaRt{});
  Cycle(cache, 1, queue);
  CHECK(cudaStreamSynchronize(queue.handle) == cudaSuccess);
  CHECK(harness::TakeViolations().empty());
}

TEST_CASE("A live alpaka block alone keeps its queue, and no queue outlives the allocator", "[alpaka]") {
  const std::size_t streams_before = harness::OutstandingResources().streams;
  {
    caching_allocator::AlpakaCachingAllocator<DevCudaRt, Queue> cache(DevCudaRt{}, 2, 8, 20, 0, 0.8, true, false);
    void* const block = cache.allocate(1, Queue(DevCudaRt{}));
    for (int round = 0; round < 50; ++round) {
      Cycle(cache, 1, Queue(DevCudaRt{}));
      REQUIRE_CUDA(cudaDeviceSynchronize());
    }
    CHECK(harness::OutstandingResources().streams == streams_before + 2);
    cache.freeAllCached();
    CHECK(harness::OutstandingResources().streams == streams_before + 1);
    cache.free(block);
  }
  CHECK(harness::OutstandingResources().streams == streams_before);
}

TEMPLATE_TEST_CASE("A queue gets its own pending block only if that is allowed", "[alpaka]", DevCudaRt, DevCpu) {
  const bool allowed = GENERATE(false, true);
  Allocator<TestType> cache(TestType{}, Config{}, allowed);
  const Queue queue(DevCudaRt{});
  const Gate gate(queue.handle);
  const void* const first = Cycle(cache, 1000, queue);
  CHECK((Cycle(cache, 1000, queue) == first) == allowed);
}

TEMPLATE_TEST_CASE("The alpaka allocator counts, caps and flushes as CMS's does", "[alpaka]", DevCudaRt, DevCpu) {
  const auto [cap, fraction, cached] = GENERATE(table<std::size_t, double, std::size_t>(
      {{0, 0, 3072}, {1024, 0, 1024}, {0, 0.5, 2048}, {1024, 0.5, 1024}, {3072, 0.5, 2048}}));
  Allocator<TestType> cache(TestType{0, 4096}, 2, 8, 20, cap, fraction, true, false);
  const Queue queue(DevCudaRt{});
  void* const live = cache.allocate(300, queue);
  for (void* block : {cache.allocate(1000, queue), cache.allocate(1000, queue), cache.allocate(1000, queue)}) {
    cache.free(block);
  }
  const typename Allocator<TestType>::CachedBytes status = cache.cacheStatus();
  CHECK((status.free == cached && status.live == 512 && status.requested == 300));
  cache.freeAllCached();
  CHECK(cache.GetAllocator().GetStatistics().devices.begin()->second.reserved_bytes == 512);
  cache.free(live);
}

TEMPLATE_TEST_CASE("The alpaka allocator throws where CMS's does", "[alpaka]", DevCudaRt, DevCpu) {
  Config config;
  config.fillAllocations = config.fillDeallocations = GENERATE(false, true);
  Allocator<TestType> cache(TestType{}, config, true);
  const Queue queue(DevCudaRt{});
  void* const largest = Cycle(cache, allocator_test::kMiB, queue);
  CHECK_THROWS_WITH(cache.allocate(allocator_test::kMiB + 1, queue), ContainsSubstring("maxBin"));
  CHECK_THROWS_AS(cache.free(largest), std::runtime_error);
  CHECK_THROWS_AS(cache.free(nullptr), std::runtime_error);
  cache.freeAllCached();
  {
    const allocator_test::MemoryLimit limit(0);
    CHECK_THROWS_AS(cache.allocate(1, queue), std::runtime_error);
  }
  void* const block = cache.allocate(1, queue);
  {
    const allocator_test::Calls failing([](const harness::Call& call) {
      return call.name == "cudaEventRecord" || call.name == "cudaMemsetAsync" ? cudaErrorUnknown : cudaSuccess;
    });
    CHECK_NOTHROW(cache.free(block));
    if (config.fillAllocations) CHECK_THROWS_AS(cache.allocate(1, queue), std::runtime_error);
  }
  CHECK(cache.cacheStatus().live == 0);
  CHECK(cudaGetLastError() == cudaSuccess);
  config.binGrowth = 1;
  CHECK_THROWS_WITH(Allocator<TestType>(TestType{}, config, true).allocate(2, queue), ContainsSubstring("bin_growth"));
}

TEMPLATE_TEST_CASE("Each fill option paints the whole block with its own byte", "[alpaka]", DevCudaRt, DevCpu) {
  Config config;
  config.fillAllocations = config.fillDeallocations = true;
  config.fillReallocations = GENERATE(false, true);
  config.fillCaches = GENERATE(false, true);
  Allocator<TestType> cache(TestType{}, config, GENERATE(false, true));
  const Queue queue(DevCudaRt{});
  void* const block = cache.allocate(600, queue);
  CHECK(IsFullOf(block, 1024, config.fillAllocationValue, queue));
  cache.free(block);
  CHECK(IsFullOf(block, 1024, config.fillCaches ? config.fillCacheValue : config.fillDeallocationValue, queue));
  REQUIRE(cache.allocate(700, queue) == block);
  CHECK(IsFullOf(block, 1024, config.fillReallocations ? config.fillReallocationValue : config.fillAllocationValue,
                 queue));

  REQUIRE_CUDA(cache.GetAllocator().SetMaxCachedBytes(0));
  bool was_filled = false;
  const allocator_test::Calls calls([&](const harness::Call& call) {
    if (call.name == "cudaFree" || call.name == "cudaFreeHost") {
      was_filled = was_filled || (call.pointer == block && IsFullOf(block, 1024, config.fillDeallocationValue, queue));
    }
    return cudaSuccess;
  });
  cache.free(block);
  CHECK(was_filled);
}

TEST_CASE("A fill follows its queue, unless the CPU may write the block at once", "[alpaka]") {
  Config config;
  config.fillAllocations = config.fillCaches = true;
  Allocator<DevCpu> cache(DevCpu{}, config, false);
  const Queue queue(DevCudaRt{});
  Cycle(cache, 1024, queue);  // On a GPU the first fill may load a kernel, which would wait for the gate.
  REQUIRE_CUDA(cudaStreamSynchronize(queue.handle));
  const Gate gate(queue.handle);
  auto* const block = static_cast<unsigned char*>(cache.allocate(1024, queue));
  CHECK(block[1023] == config.fillAllocationValue);
  cache.free(block);
  CHECK(block[1023] == config.fillAllocationValue);
}

TEST_CASE("A blocking queue's fill has ended when the call returns", "[alpaka]") {
  Config config;
  config.fillAllocations = true;
  Allocator<DevCudaRt, alpaka::QueueCudaRtBlocking> cache(DevCudaRt{}, config, true);
  const alpaka::QueueCudaRtBlocking queue(DevCudaRt{});
  Gate gate(queue.handle);
  CHECK(runtime_test::WaitsFor(gate, [&] { return Cycle(cache, 1, queue), cudaSuccess; }));
}

TEST_CASE("A fill that waits for its queue holds up no other thread", "[alpaka]") {
  using Blocking = alpaka::QueueCudaRtBlocking;
  Config config;
  (GENERATE(false, true) ? config.fillAllocations : config.fillDeallocations) = true;
  Allocator<DevCudaRt, Blocking> cache(DevCudaRt{}, config, true);
  const Blocking slow(DevCudaRt{});
  const Blocking other(DevCudaRt{});
  Bystander bystander;
  const allocator_test::Calls calls([&](const harness::Call& call) {
    if (call.name == "cudaStreamSynchronize" && call.stream == slow.handle) {
      bystander.RunOnce([&] { Cycle(cache, 1, other); });
    }
    return cudaSuccess;
  });
  Cycle(cache, 1, slow);
  CHECK(bystander.GotThrough());
}

TEST_CASE("Blocks are of the alpaka allocator's device, whichever is current", "[alpaka]") {
  test::SkipUnlessDevices(2);
  Allocator<DevCudaRt> cache(DevCudaRt{1}, Config{}, GENERATE(false, true));
  const Queue queue(DevCudaRt{1});
  REQUIRE_CUDA(cudaSetDevice(0));
  Cycle(cache, 1, queue);
  CHECK(cache.GetAllocator().GetStatistics().devices.at(1).cached_blocks == 1);
  CHECK(runtime_test::CurrentDevice() == 0);
}

TEST_CASE("An alpaka block is of its queue's context, whichever is current", "[alpaka]") {
  runtime_test::SkipUnlessSupported(harness::ContextKind::kCreated);
  const harness::OwnedContext foreign(harness::ContextKind::kCreated);
  Allocator<DevCudaRt> cache(DevCudaRt{}, Config{}, true);
  const Queue queue(DevCudaRt{});
  const void* const block = Cycle(cache, 1, queue);
  const harness::ScopedContext scope(foreign);
  CHECK(Cycle(cache, 1, queue) == block);
  CHECK(harness::CurrentContext() == foreign.Handle());
}

TEST_CASE("A thread with no context frees an alpaka block and drops its queue, and starts no device", "[alpaka]") {
  test::SkipUnlessSimulated();
  REQUIRE_CUDA(cudaDeviceReset());
  const std::size_t streams = harness::OutstandingResources().streams;
  Allocator<DevCudaRt> cache(DevCudaRt{1}, Config{}, true);
  void* const block = cache.allocate(1, Queue(DevCudaRt{1}));
  CHECK(runtime_test::OnAnotherThread([&] {
    cache.free(block);
    cache.freeAllCached();
    return harness::CurrentContext() == nullptr;
  }));
  CHECK(harness::OutstandingResources().streams == streams);
  CHECK_FALSE(harness::IsDeviceStarted(0));
}

}  // namespace alpaka_test
