// FreeIdle: the caller knows that no work uses the block.
#include <future>

#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {
namespace {

void FreeIdleWithoutCuda(const Cache& cache, void* block) {
  const Calls calls;
  REQUIRE_CUDA(cache->FreeIdle(block));
  CHECK(calls.counts.empty());
}

}  // namespace

TEST_CASE("Any stream has an idle block at once, whatever its own streams are doing", "[idle]") {
  const Options options = BINS_AND_HEAP;
  const Cache cache(EACH_KIND, options);
  Stream stream;
  const Stream recorded;
  const Stream taker;
  void* pending = cache.Allocate(kMiB, stream);
  void* block = cache.Allocate(kMiB, stream);
  if (GENERATE(false, true)) REQUIRE_CUDA(cache->RecordStream(block, recorded));
  const Gate gate(stream);
  cache.Free(pending);
  stream.Destroy();
  FreeIdleWithoutCuda(cache, block);
  CHECK(cache.Bytes().live == 0);
  CHECK(cache.Statistics().idle_bytes == kMiB);
  CHECK((options.heap ? OffersPartOf(cache, {block, kMiB}, kMiB, taker) : cache.Cycle(kMiB, taker) == block));
}

TEST_CASE("An idle free keeps the fence of the block's previous user, and hides no other block", "[idle]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  const Stream taker;
  if (GENERATE(false, true)) REQUIRE_CUDA(cache->AttachStream(stream));
  void* fresh = cache.Allocate(256, stream);
  std::vector<void*> used = AllocateMany(cache, 5, 256, stream);
  Gate gate(stream);
  FreeAll(cache, used);
  used = AllocateMany(cache, 5, 256, stream);
  for (const std::size_t index : {2U, 0U, 4U, 1U, 3U}) {
    FreeIdleWithoutCuda(cache, used[index]);
    if (index == 4) FreeIdleWithoutCuda(cache, fresh);
  }
  CHECK(PoolOf(*cache)->Validate() == nullptr);
  CHECK(cache.Cycle(256, taker) == fresh);
  for (void* block : used) CHECK_FALSE(cache.Offers(block, 256, taker));
  gate.Open();
  stream.Synchronize();
  CHECK(cache.Offers(used[0], 256, taker));
}

TEST_CASE("An idle free refuses what a plain free refuses", "[idle]") {
  const Cache cache(EACH_KIND);
  char* block = static_cast<char*>(cache.Allocate(256, nullptr));
  CHECK(cache->FreeIdle(nullptr) == cudaSuccess);
  CHECK(cache->FreeIdle(block + 1) == cudaErrorInvalidValue);
  CHECK(cache->FreeIdle(block) == cudaSuccess);
  CHECK(cache->FreeIdle(block) == cudaErrorInvalidValue);
  CHECK(cache.TryFree(block) == cudaErrorInvalidValue);
}

TEST_CASE("An idle free works in a host function", "[idle]") {
  Options options = BINS_AND_HEAP;
  options.poison = GENERATE(false, true);
  const Cache cache(EACH_KIND, options);
  const Stream stream;
  struct Job {
    const Cache& cache;
    void* block;
    cudaError_t result;
  } job{cache, cache.Allocate(kMiB, stream), cudaErrorUnknown};
  const auto free_it = [](void* data) {
    Job& given = *static_cast<Job*>(data);
    given.result = given.cache->FreeIdle(given.block);
  };
  REQUIRE_CUDA(cudaLaunchHostFunc(stream, free_it, &job));
  stream.Synchronize();
  CHECK(job.result == cudaSuccess);
  CHECK(cache.Cycle(kMiB, stream) == job.block);
}

TEST_CASE("An idle free does not wait for a thread that is stuck in a record", "[idle]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const Stream taker;
  void* idle = cache.Allocate(256, stream);
  void* other = cache.Allocate(512, stream);
  std::future<cudaError_t> freed;
  {
    const Calls calls(Calls::Once("cudaEventRecord", [&] {
      freed = std::async(std::launch::async, [&] { return cache->FreeIdle(idle); });
      CHECK(freed.wait_for(runtime_test::kPatience) == std::future_status::ready);
    }));
    cache.Free(other);
  }
  REQUIRE_CUDA(freed.get());
  CHECK(cache.Cycle(256, taker) == idle);
}

TEST_CASE("Over the cap an idle free leaves the release to a later call", "[idle]") {
  Options options = BINS_AND_HEAP;
  options.max_cached_bytes = 2 * kMiB;
  const Cache cache(EACH_KIND, options);
  const Stream stream;
  void* large = cache.Allocate(4 * kMiB, stream);
  for (void* block : AllocateMany(cache, 6, 2 * kMiB, stream)) FreeIdleWithoutCuda(cache, block);
  CHECK(cache.Bytes().free <= 2 * kMiB);
  CHECK(cache.Statistics().reserved_bytes >= 16 * kMiB);
  if (GENERATE(false, true)) REQUIRE_CUDA(cache->Trim(2 * kMiB));
  cache.Free(large);
  CHECK(cache.Statistics().held_bytes == 0);
  CHECK(cache.Statistics().reserved_bytes < 16 * kMiB);
}

TEST_CASE("A program that only ever frees idle blocks has a bounded footprint above the cap", "[idle][footprint]") {
  Options capped_heap = HeapOptions();
  capped_heap.max_cached_bytes = kMiB;
  const Cache cache(Kind::kDevice, GENERATE_COPY(Options(), capped_heap));
  const Stream stream;
  const std::size_t step = GENERATE(std::size_t{0}, 32 * kKiB);
  std::size_t bytes = kMiB;
  for (int round = 0; round < 300; ++round) {
    for (void* block : AllocateMany(cache, 4, bytes += step, stream)) REQUIRE_CUDA(cache->FreeIdle(block));
  }
  CHECK(cache.Statistics().peak_reserved_bytes <= 7 * 4 * bytes);
}

TEST_CASE("A stream finds its own block again although the idle free was postponed", "[idle][footprint]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Stream stream;
  const Stream recorded;
  for (int round = 0; round < 100; ++round) {  // Reading a counter in here would finish the free.
    void* block = cache.Allocate(4 * kMiB, stream);
    REQUIRE_CUDA(cache->RecordStream(block, recorded));
    REQUIRE_CUDA(cache->FreeIdle(block));
  }
  CHECK(cache.Statistics().misses == 1);
}

TEST_CASE("A distant hard limit does not make idle frees take more memory", "[idle][footprint]") {
  const auto peak_under = [](std::size_t limit) {
    Options options;
    options.max_total_bytes = limit;
    const Cache cache(Kind::kDevice, options);
    for (std::size_t step = 0; step < 100; ++step) {
      REQUIRE_CUDA(cache->FreeIdle(cache.Allocate(4 * kMiB + step * 16 * kKiB, nullptr)));
    }
    return cache.Statistics().peak_reserved_bytes;
  };
  CHECK(peak_under(1024 * kMiB) == peak_under(caching_allocator::kNoLimit));
}

TEST_CASE("Near a hard limit, a growing size gets no room that another request needs", "[idle]") {
  Options options;
  options.max_total_bytes = 50 * kMiB;
  const Cache cache(Kind::kDevice, options);
  REQUIRE_CUDA(cache->FreeIdle(cache.Allocate(12 * kMiB, nullptr)));
  void* grown = cache.Allocate(15 * kMiB, nullptr);
  cache.Cycle(33 * kMiB, nullptr);
  cache.Free(grown);
}

TEST_CASE("Idle blocks over the cap merge in the heap, though they came with a fence", "[idle][footprint]") {
  Options options = HeapOptions();
  options.max_cached_bytes = 4 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  std::vector<void*> blocks = AllocateMany(cache, 4, 4 * kMiB, stream);
  for (void*& block : blocks) {
    cache.Free(block);
    block = cache.Allocate(4 * kMiB, stream);
  }
  stream.Synchronize();
  for (void* block : blocks) REQUIRE_CUDA(cache->FreeIdle(block));
  const std::size_t reserved = cache.Statistics().reserved_bytes;
  void* merged = cache.Allocate(12 * kMiB, stream);
  CHECK(cache.Statistics().peak_reserved_bytes == reserved);
  cache.Free(merged);
}

TEST_CASE("With no cache, idle blocks do not pile up", "[idle][footprint]") {
  Options options;
  options.no_cache = true;
  const Cache cache(EACH_KIND, options);
  for (int round = 0; round < 30; ++round) REQUIRE_CUDA(cache->FreeIdle(cache.Allocate(8 * kMiB, nullptr)));
  CHECK(cache.Statistics().peak_reserved_bytes <= 40 * kMiB);
}

TEST_CASE("An idle block whose fence lies deep among others keeps that fence", "[idle]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  const Stream taker;
  const std::vector<void*> later = AllocateMany(cache, 40, 256, stream);
  const std::vector<void*> earlier = AllocateMany(cache, 40, 256, stream);
  const Gate gate(stream);
  FreeAll(cache, earlier);
  void* block = cache.Allocate(256, stream);
  FreeAll(cache, later);
  FreeIdleWithoutCuda(cache, block);
  CHECK(cache->cached_blocks.size() == 80);
  CHECK_FALSE(cache.Offers(block, 256, taker));
}

TEST_CASE("An idle free leaves a graph its block", "[idle][capture]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream origin;
  const Stream branch;
  Capture capture(origin);
  Follow(branch, origin);
  void* block = cache.Allocate(kKiB, origin);
  REQUIRE_CUDA(harness::Stamp(origin, block, 8, 1));
  FreeIdleWithoutCuda(cache, block);
  CHECK(cache.Bytes().live == 0);  // Reading a counter finishes the free, so the graph could now offer the block.
  CHECK(UseTemporary(cache, kKiB, branch) != block);
  CHECK(cache.Statistics().held_bytes == 2 * kKiB);
  Follow(origin, branch);
  Discard(capture);
  CHECK(GraphsLetGo(cache));
}

TEST_CASE("Poison reports an idle free whose block was still in use", "[idle][debugging]") {
  std::vector<std::string> lines;
  Options options = BINS_AND_HEAP;
  options.poison = true;
  options.log = [&lines](const char* line) { lines.emplace_back(line); };
  const Cache cache(EACH_KIND, options);
  const Stream stream;
  const bool was_wrong = GENERATE(false, true);
  void* block = cache.Allocate(256, stream);
  REQUIRE_CUDA(cudaMemsetAsync(block, 1, 8, stream));
  stream.Synchronize();
  Gate gate(stream);
  if (was_wrong) REQUIRE_CUDA(cudaMemsetAsync(block, 2, 8, stream));
  REQUIRE_CUDA(cache->FreeIdle(block));
  gate.Open();
  stream.Synchronize();
  REQUIRE(cache.Cycle(256, stream) == block);
  REQUIRE(lines.size() == (was_wrong ? 1 : 0));
  if (was_wrong) CHECK_THAT(lines[0], Catch::Matchers::StartsWith("write after free"));
}

}  // namespace allocator_test
