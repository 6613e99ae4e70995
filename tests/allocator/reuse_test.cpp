// Who may have a freed block, and when.
#include <array>
#include <future>
#include <set>

#include "tests/allocator/fixtures.hpp"
#include "tests/allocator/null_stream.hpp"

namespace allocator_test {

TEST_CASE("Another stream gets a freed block only once the work before the free has ended", "[reuse]") {
  const Cache cache(EACH_KIND);
  const Stream busy;
  const Stream other;
  Gate gate(busy);
  void* block = cache.Cycle(256, busy);
  CHECK_FALSE(cache.Offers(block, 256, other));
  gate.Open();
  busy.Synchronize();
  CHECK(cache.Offers(block, 256, other));
}

TEST_CASE("The same stream gets device memory at once, and pinned memory only in stream order", "[reuse]") {
  const Kind kind = EACH_KIND;
  const Cache cache(kind);
  const Stream stream;
  const Gate gate(stream);
  void* block = cache.Cycle(256, stream);
  CHECK(cache.CycleInOrder(256, stream) == block);
  CHECK(cache.Offers(block, 256, stream) == (kind == Kind::kDevice));
}

TEST_CASE("A finished block is not held up by later work of its stream", "[reuse]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const Stream other;
  void* early = cache.Allocate(256, stream);
  void* late = cache.Allocate(256, stream);
  cache.Free(early);
  stream.Synchronize();
  const Gate gate(stream);
  cache.Free(late);
  CHECK(cache.Cycle(256, other) == early);
  CHECK_FALSE(cache.Offers(late, 256, other));
}

TEST_CASE("A thread that allocates while a free is recording does not get the block", "[reuse]") {
  const Cache cache(EACH_KIND);
  // With a second device this is the race in which a pinned block's event used to be destroyed.
  const Stream busy;
  const Stream other(GENERATE(0, 1) % harness::CurrentRuntime().devices);
  cache.Cycle(256, busy);
  busy.Synchronize();
  void* block = cache.Allocate(256, busy);
  const Gate gate(busy);
  void* taken = nullptr;
  std::future<cudaError_t> taker;
  {
    const Calls calls(Calls::Once("cudaEventRecord", [&] {
      taker = std::async(std::launch::async, [&] { return cache.TryAllocate(&taken, 256, other); });
      taker.wait_for(runtime_test::kPatience);
    }));
    cache.Free(block);
  }
  REQUIRE_CUDA(taker.get());
  CHECK(taken != block);
  cache.Free(taken);
}

TEST_CASE("Per-thread streams are told apart, whichever thread frees", "[reuse]") {
  const Cache cache(EACH_KIND);
  Gate gate(cudaStreamPerThread);
  void* block = cache.Allocate(256, cudaStreamPerThread);
  const bool freed_elsewhere = GENERATE(false, true);
  REQUIRE_CUDA(freed_elsewhere ? OnAnotherThread([&] { return cache.TryFree(block); }) : cache.TryFree(block));
  const auto take_elsewhere = [&] {
    void* taken = nullptr;
    REQUIRE_CUDA(OnAnotherThread([&] { return cache.TryAllocate(&taken, 256, cudaStreamPerThread); }));
    return taken;
  };
  void* while_busy = take_elsewhere();
  CHECK(while_busy != block);
  cache.Cycle(512, cudaStreamPerThread);  // Only this thread can fence its stream.
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(take_elsewhere() == block);
  cache.Free(block);
  cache.Free(while_busy);
}

TEST_CASE("The null stream means what the caller's translation unit says", "[reuse]") {
  CachingDeviceAllocator allocator;
  const Gate gate(cudaStreamPerThread);
  void* block = nullptr;
  REQUIRE_CUDA(AllocateInPerThreadBuild(allocator, &block, 256));
  REQUIRE_CUDA(allocator.DeviceFree(block));
  void* elsewhere = nullptr;
  void* legacy = nullptr;
  void* again = nullptr;
  REQUIRE_CUDA(OnAnotherThread([&] { return AllocateInPerThreadBuild(allocator, &elsewhere, 256); }));
  REQUIRE_CUDA(allocator.DeviceAllocate(&legacy, 256));
  REQUIRE_CUDA(allocator.DeviceAllocate(&again, 256, cudaStreamPerThread));
  CHECK(again == block);
  for (void* pointer : {elsewhere, legacy, again}) REQUIRE_CUDA(allocator.DeviceFree(pointer));
}

TEST_CASE("The other methods also take the null stream as the caller's translation unit does", "[reuse]") {
  CachingHostAllocator host;
  std::set<cudaStream_t> named;
  const Calls calls([&named](const harness::Call& call) {
    if (call.name == "cuStreamGetId") named.insert(call.stream);
    return cudaSuccess;
  });
  const bool per_thread = GENERATE(false, true);
  REQUIRE((per_thread ? UseNullStreamInPerThreadBuild(host) : UseNullStream(host)));
  CHECK(named == std::set{per_thread ? cudaStreamPerThread : cudaStreamLegacy});
}

TEST_CASE("A new stream with a destroyed stream's handle is another stream", "[reuse]") {
  const Cache cache(EACH_KIND);
  Stream old;
  Gate gate(old);
  void* block = cache.Cycle(256, old);
  old.Destroy();
  // The driver reuses the handle only some of the time, the simulator always.
  std::vector<Stream> fresh(4);
  for (const Stream& stream : fresh) CHECK(cache.CycleInOrder(256, stream) != block);
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Offers(block, 256, fresh.front()));
}

TEST_CASE("Pinned memory moves between devices, and no event is destroyed for it", "[reuse]") {
  test::SkipUnlessDevices(2);
  const Cache cache(Kind::kPinned);
  const Stream first(0);
  const Stream second(1);
  Calls calls;
  void* block = cache.Cycle(256, first);
  first.Synchronize();
  Gate gate(second);
  CHECK(cache.Cycle(256, second) == block);
  CHECK_FALSE(cache.Offers(block, 256, first));
  gate.Open();
  second.Synchronize();
  CHECK(cache.Offers(block, 256, first));
  CHECK(calls.counts["cudaEventDestroy"] == 0);
  CHECK(CurrentDevice() == 0);
}

TEST_CASE("A stream of another device than the current one guards the block", "[reuse]") {
  test::SkipUnlessDevices(2);
  const Cache cache(EACH_KIND);
  const Stream local(0);
  const Stream remote(1);
  Gate gate(remote);
  void* block = cache.Cycle(256, remote);
  CHECK_FALSE(cache.Offers(block, 256, local));
  gate.Open();
  remote.Synchronize();
  CHECK(cache.Offers(block, 256, local));
  CHECK(CurrentDevice() == 0);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("Device memory stays on its device, whichever is current at the free", "[reuse]") {
  test::SkipUnlessDevices(2);
  const Cache cache(Kind::kDevice);
  void* block = cache.Allocate(256, nullptr);
  Gate gate(cudaStreamLegacy);
  {
    const OnDevice other(1);
    cache.Free(block);
    CHECK(CurrentDevice() == 1);
  }
  const Stream stream;
  CHECK_FALSE(cache.Offers(block, 256, stream));
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  const OnDevice other(1);
  CHECK_FALSE(cache.Offers(block, 256, nullptr));
}

TEST_CASE("An error from a query never means finished", "[reuse]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const Stream other;
  void* block = cache.Cycle(256, stream);
  const Calls calls(Calls::Failing("cudaEventQuery", cudaErrorUnknown));
  CHECK(cache.Cycle(256, other) != block);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A block whose record fails is not cached, and is released later", "[reuse]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const std::size_t before = DriverBlocks();
  const std::size_t bytes = GENERATE(std::size_t{256}, 32 * kMiB);
  void* block = cache.Allocate(bytes, stream);
  {
    const Calls calls(Calls::Failing("cudaEventRecord", cudaErrorUnknown));
    CHECK(cache.TryFree(block) == cudaErrorUnknown);
  }
  CHECK(cudaGetLastError() == cudaErrorUnknown);
  CHECK(cache->cached_blocks.empty());
  CHECK(cache->live_blocks.empty());
  CHECK(cache.Statistics().held_bytes == bytes);
  cache.Cycle(512, stream);
  CHECK(DriverBlocks() == before + 2);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(DriverBlocks() == before);
}

TEST_CASE("Cache hits go on while another thread is stuck in the driver", "[reuse]") {
  const Kind kind = EACH_KIND;
  Options options = UncappedOptions();
  options.max_bin = 12;
  const Cache cache(kind, options);
  const Stream slow;
  const Stream fast;
  void* warm = cache.Cycle(256, fast);
  fast.Synchronize();
  const std::array<std::string_view, 3> slow_calls{kind == Kind::kDevice ? "cudaMalloc" : "cudaHostAlloc",
                                                   "cudaEventRecord",
                                                   kind == Kind::kDevice ? "cudaFree" : "cudaFreeHost"};
  const std::string_view call = slow_calls.at(GENERATE(0U, 1U, 2U));
  std::future<bool> hit;
  bool finished_meanwhile = false;
  cache.Cycle(512, slow);
  const Calls calls(Calls::Once(call, [&] {
    hit = std::async(std::launch::async, [&] {
      void* block = nullptr;
      return cache.TryAllocate(&block, 256, fast) == cudaSuccess && cache.TryFree(block) == cudaSuccess &&
             block == warm;
    });
    finished_meanwhile = hit.wait_for(runtime_test::kPatience) == std::future_status::ready;
  }));
  cache.Cycle(kMiB, slow);
  REQUIRE(finished_meanwhile);
  CHECK(hit.get());
}

TEST_CASE("A flush that waits for one block leaves the others on offer", "[reuse]") {
  const Cache cache(EACH_KIND);
  const Stream busy;
  const Stream idle;
  Gate gate(busy);
  cache.Cycle(1024, busy);
  cache.Cycle(256, idle);
  std::size_t cached_meanwhile = 0;
  const Calls calls(Calls::Once("cudaEventSynchronize", [&] {
    cached_meanwhile = cache.Bytes().free;
    gate.Open();
  }));
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(cached_meanwhile == 256);
}

TEST_CASE("A stream that other threads keep stealing from gets small blocks of its own", "[reuse]") {
  const Cache cache(Kind::kDevice);
  const Stream mine;
  const Stream theirs;
  const bool two_threads = GENERATE(false, true);
  const std::size_t bytes = GENERATE(kMiB, 2 * kMiB);
  const auto steal = [&] {
    void* block = nullptr;
    const cudaError_t error = cache.TryAllocate(&block, bytes, theirs);
    return error != cudaSuccess ? error : cache.TryFree(block);
  };
  for (int round = 0; round < 20; ++round) {
    cache.Cycle(bytes, mine);
    mine.Synchronize();
    REQUIRE_CUDA(two_threads ? OnAnotherThread(steal) : steal());
    theirs.Synchronize();
  }
  CHECK(cache->cached_blocks.size() == (two_threads && bytes == kMiB ? 2 : 1));
}

TEST_CASE("Stealing does not make the cache grow for ever", "[reuse]") {
  const Cache cache(Kind::kDevice);
  const Stream sink;
  const Stream victim;
  const Stream thief;
  cache.Cycle(512, sink);  // The newest cache is stolen from first.
  for (int round = 0; round < 400; ++round) {
    cache.Cycle(256, victim);
    victim.Synchronize();
    REQUIRE_CUDA(OnAnotherThread([&] {
      void* block = nullptr;
      const cudaError_t error = cache.TryAllocate(&block, 256, thief);
      return error != cudaSuccess ? error : cache->FreeAsync(block, sink);
    }));
    sink.Synchronize();
  }
  CHECK(cache->cached_blocks.size() <= 18);
}

TEST_CASE("Streams that are only recorded on, or only attached, leave no events behind", "[reuse]") {
  const Cache cache(EACH_KIND);
  const bool attach = GENERATE(false, true);
  const Stream owner;
  const std::size_t events_before = harness::OutstandingResources().events;
  for (int round = 0; round < 200; ++round) {
    const std::array<Stream, 5> streams;
    void* block = attach ? nullptr : cache.Allocate(256, owner);
    for (const Stream& stream : streams) {
      REQUIRE_CUDA(attach ? caching_allocator::StreamAttachment(*cache, stream).Status()
                          : cache->RecordStream(block, stream));
    }
    cache.Free(block);
  }
  CHECK(harness::OutstandingResources().events - events_before < 200);
}

TEST_CASE("Short-lived streams leave neither blocks nor events behind", "[reuse]") {
  const Cache cache(EACH_KIND);
  const std::size_t events_before = harness::OutstandingResources().events;
  for (int round = 0; round < 2000; ++round) {
    const Stream stream;
    // A size that is seldom asked for again must survive its list.
    if (round % 500 == 0) cache.Cycle(4096, stream);
    cache.Cycle(256, stream);
    stream.Synchronize();
  }
  CHECK(cache.Statistics().misses == 2);
  CHECK(harness::OutstandingResources().events - events_before < 200);
}

TEST_CASE("Short-lived threads' default streams leave neither blocks nor events behind", "[reuse]") {
  const Cache cache(EACH_KIND);
  const std::size_t events_before = harness::OutstandingResources().events;
  for (int round = 0; round < 400; ++round) {
    REQUIRE(OnAnotherThread([&cache] {
      void* block = nullptr;
      return cache.TryAllocate(&block, 256, cudaStreamPerThread) == cudaSuccess && cache.TryFree(block) == cudaSuccess;
    }));
    REQUIRE_CUDA(cudaDeviceSynchronize());
  }
  CHECK(cache.Statistics().misses == 1);
  CHECK(harness::OutstandingResources().events - events_before < 200);
}

}  // namespace allocator_test
