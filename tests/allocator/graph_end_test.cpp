// What becomes of a graph's blocks once it has ended.
#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {

TEST_CASE("A graph's blocks go back to the cache, with no call that waits", "[capture]") {
  enum class Life { kWithin, kFreedAfter, kFromBefore, kFromBeforeAsync };
  const Life life = GENERATE(Life::kWithin, Life::kFreedAfter, Life::kFromBefore, Life::kFromBeforeAsync);
  const Options options = BINS_AND_HEAP;
  const Cache cache(EACH_KIND, options);
  const Stream created;
  const Stream other;
  const bool per_thread = life != Life::kFromBeforeAsync && GENERATE(false, true);
  cudaStream_t stream = per_thread ? cudaStreamPerThread : cudaStream_t{created};
  Calls calls;
  void* block = life >= Life::kFromBefore ? cache.Allocate(kMiB, stream) : nullptr;
  Capture capture(stream);
  if (block == nullptr) block = cache.Allocate(kMiB, stream);
  if (life == Life::kFromBeforeAsync) REQUIRE_CUDA(cache->FreeAsync(block, stream));
  if (life == Life::kWithin || life == Life::kFromBefore) cache.Free(block);
  Discard(capture);
  if (life == Life::kFreedAfter) cache.Free(block);
  REQUIRE(GraphsLetGo(cache));
  CHECK(cache.Bytes().free == kMiB);

  void* next_call = cache.Allocate(256, stream);
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  CHECK(cache.Statistics().pending_bytes == 0);
  CHECK((options.heap ? OffersPartOf(cache, {block, kMiB}, kMiB, other) : cache.Cycle(kMiB, other) == block));
  CHECK(calls.counts["cudaFree"] + calls.counts["cudaFreeHost"] == 0);
  cache.Free(next_call);
}

TEST_CASE("A miss takes back an ended graph's blocks only if they could serve it", "[capture][cost]") {
  const Options options = BINS_AND_HEAP;
  const Cache cache(Kind::kDevice, options);
  const Cache witness(Kind::kDevice);  // Asking `cache` for its statistics would take the blocks back.
  const Stream stream;
  Capture capture(stream);
  void* temporary = UseTemporary(cache, 256, stream);
  UseTemporary(witness, 256, stream);
  Discard(capture);
  REQUIRE(GraphsLetGo(witness));

  std::vector<void*> live;
  if (!options.heap) {
    live.push_back(cache.Allocate(512, stream));
    CHECK(cache.Bytes().free == 0);
  }
  const auto got_it_or_it_is_cached = [&] {
    return live.emplace_back(cache.Allocate(options.heap ? 4 * kKiB : 256, stream)) == temporary ||
           cache.Bytes().free != 0;
  };
  CHECK(Eventually(got_it_or_it_is_cached));
  FreeAll(cache, live);
}

TEST_CASE("A new capture clears up after ended graphs, even if nothing is allocated or freed", "[capture][footprint]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  void* weights = cache.Allocate(kMiB, stream);
  Capture first(stream);
  UseTemporary(cache, 256, stream);
  Discard(first);
  CHECK(Eventually([&] {
    Capture capture(stream);
    REQUIRE_CUDA(cache->RecordStream(weights, stream));
    Discard(capture);
    return cache.Bytes().free != 0;
  }));
  cache.Free(weights);
}

TEST_CASE("Work from before a capture still guards a block whose graph is never launched", "[capture]") {
  enum class Route { kFree, kFreeAsync, kFreeAsyncElsewhere, kRecordElsewhere };
  const Route route = GENERATE(Route::kFree, Route::kFreeAsync, Route::kFreeAsyncElsewhere, Route::kRecordElsewhere);
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream busy;
  const Stream other;
  void* block = cache.Allocate(kMiB, route >= Route::kFreeAsyncElsewhere ? other : busy);
  void* witness = cache.Allocate(512, other);
  cache.Free(witness);
  other.Synchronize();
  const Gate gate(busy);
  Capture capture(busy);
  cache.Cycle(512, busy);
  if (route == Route::kRecordElsewhere) REQUIRE_CUDA(cache->RecordStream(block, busy));
  const bool async = route == Route::kFreeAsync || route == Route::kFreeAsyncElsewhere;
  REQUIRE_CUDA(async ? cache->FreeAsync(block, busy) : cache.TryFree(block));
  Discard(capture);
  REQUIRE(Eventually([&] { return cache.Statistics().held_bytes % kMiB == 0; }));
  for (int round = 0; round < 2; ++round) {
    CHECK_FALSE(OffersPartOf(cache, {block, kMiB}, kMiB, other));
    cache.Cycle(256, busy);
  }
}

TEST_CASE("A block that two graphs have used waits for both", "[capture]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Stream stream;
  void* block = cache.Allocate(kMiB, stream);
  std::vector<runtime_test::Executable> executables;
  for (int graph = 0; graph < 2; ++graph) {
    Capture capture(stream);
    REQUIRE_CUDA(cache->RecordStream(block, stream));
    REQUIRE_CUDA(harness::Stamp(stream, block, 8, 1));
    cache.Cycle(512, stream);  // Its return shows that the graph has ended.
    executables.push_back(Instantiate(capture));
  }
  cache.Free(block);
  REQUIRE_CUDA(cudaGraphExecDestroy(executables.at(GENERATE(0U, 1U)).Release()));
  REQUIRE(Eventually([&] { return cache.Statistics().held_bytes <= kMiB + 512; }));
  CHECK(cache.Statistics().held_bytes == kMiB + 512);
  executables.clear();
  CHECK(GraphsLetGo(cache));
}

TEST_CASE("Graphs that come and go keep using the same memory, even above the cap", "[capture][footprint]") {
  const Cache cache(Kind::kDevice, GENERATE(UncappedOptions(), HeapOptions(), Options()));
  const Stream stream;
  for (int round = 0; round < 50; ++round) {
    Capture capture(stream);
    UseTemporary(cache, 4 * kMiB, stream);
    cache.Cycle(512, stream);
    REQUIRE_CUDA(cudaGraphLaunch(Instantiate(capture), stream));
    stream.Synchronize();
    REQUIRE(Eventually([&] { return cache.Statistics().held_bytes % kMiB == 0; }));
  }
  CHECK(cache.Statistics().driver_allocations <= 3);
}

TEST_CASE("A capture with rising sizes takes no new memory when it is repeated", "[capture][footprint]") {
  Options exact = UncappedOptions();
  exact.exact_above = kMiB;
  Options limited;
  limited.max_total_bytes = 64 * kMiB;
  const Cache cache(Kind::kDevice, GENERATE_COPY(exact, limited));
  const Stream stream;
  for (int round = 0; round < 10; ++round) {
    Capture capture(stream);
    UseTemporary(cache, 10 * kMiB, stream);
    UseTemporary(cache, 12 * kMiB, stream);
    cache.Cycle(512, stream);
    Discard(capture);
    REQUIRE(Eventually([&] { return cache.Statistics().held_bytes % kMiB == 0; }));
  }
  CHECK(cache.Statistics().driver_allocations == 3);
}

TEST_CASE("A capture's growing temporary does not use up a heap's free memory", "[capture][footprint]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream stream;
  REQUIRE_CUDA(cache->Reserve(512 * kMiB));
  Capture capture(stream);
  for (std::size_t bytes = kMiB; bytes <= 8 * kMiB; bytes += 16 * kKiB) UseTemporary(cache, bytes, stream);
  CHECK(cache.Statistics().held_bytes <= 7 * 8 * kMiB);
  Discard(capture);
}

TEST_CASE("An allocation that would fail waits for a destroyed graph's blocks", "[capture]") {
  Options options = BINS_AND_HEAP;
  options.max_total_bytes = 6 * kMiB;
  const Cache cache(EACH_KIND, options);
  const Stream stream;
  const Stream other;
  Capture capture(stream);
  UseTemporary(cache, 4 * kMiB, stream);
  runtime_test::Executable executable = Instantiate(capture);
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));  // The first launch uploads, which might wait behind a gate.
  stream.Synchronize();
  void* block = nullptr;
  CHECK(cache.TryAllocate(&block, 4 * kMiB, other) == cudaErrorMemoryAllocation);

  Gate gate(stream);
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  const Calls calls(Calls::Once("cudaFree", [&gate] { gate.Open(); }));
  cache.Cycle(4 * kMiB, other);
}

TEST_CASE("A failure that no graph's blocks could cure does not wait for graphs", "[capture]") {
  Options options = BINS_AND_HEAP;
  options.max_total_bytes = 6 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  void* live = cache.Allocate(4 * kMiB, stream);
  Capture capture(stream);
  UseTemporary(cache, 256, stream);
  const runtime_test::Executable executable = Instantiate(capture);
  {
    Calls calls;
    void* block = nullptr;
    CHECK(cache.TryAllocate(&block, 4 * kMiB, stream) == cudaErrorMemoryAllocation);
    CHECK(calls.counts["cudaFree"] == 0);
  }
  cache.Free(live);
}

TEST_CASE("Under a hard limit, a graph's large block does not cost smaller requests their room", "[capture]") {
  Options options;
  options.max_total_bytes = 50 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  Capture capture(stream);
  UseTemporary(cache, 30 * kMiB, stream);
  cache.Cycle(512, stream);
  Discard(capture);
  REQUIRE(Eventually([&] { return cache.Statistics().held_bytes % kMiB == 0; }));
  FreeAll(cache, AllocateMany(cache, 2, 24 * kMiB, stream));
}

TEST_CASE("The destructor releases the blocks of a graph that has just been destroyed", "[capture]") {
  const Stream stream;
  const std::size_t before = DriverBlocks();
  std::optional<Cache> cache(std::in_place, EACH_KIND);
  Capture capture(stream);
  UseTemporary(*cache, kKiB, stream);
  runtime_test::Executable executable = Instantiate(capture);
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  stream.Synchronize();
  Gate gate(stream);
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  const Calls calls(Calls::Once("cudaFree", [&gate] { gate.Open(); }));
  cache.reset();
  CHECK(DriverBlocks() == before);
}

TEST_CASE("An allocation that is out of memory follows many graphs that end one by one", "[capture][limits]") {
  test::SkipUnlessSimulated();  // It reports each graph's end at once.
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream stream;
  std::vector<runtime_test::Graph> graphs;
  for (int count = 0; count < 200; ++count) {  // Their blocks all lie in one page, which only the last gives back.
    Capture capture(stream);
    UseTemporary(cache, 256, stream);
    REQUIRE_CUDA(capture.End());
    graphs.push_back(std::move(capture.graph));
  }
  const MemoryLimit limit(0);
  const Calls calls([&graphs](const harness::Call& call) {
    if (call.name != "cuMemCreate" || graphs.empty()) return cudaSuccess;
    graphs.pop_back();
    // As on a loaded machine, the allocation outlasts its patience with graphs. It must pass however long this takes.
    if (graphs.size() == 150) std::this_thread::sleep_for(std::chrono::milliseconds(150));
    return cudaSuccess;
  });
  cache.Cycle(2 * kMiB, stream);
}

}  // namespace allocator_test
