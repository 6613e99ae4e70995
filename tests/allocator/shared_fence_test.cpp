// Frees of a plain stream that share one fence, which is recorded only when somebody needs it.
#include <optional>

#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {
namespace {

constexpr std::size_t kSmall = 4 * kKiB;
constexpr int kWarmingCycles = 70;

// Reuses one block until its frees share a fence. Gives that block.
void* Warm(const Cache& cache, cudaStream_t stream, std::size_t bytes = kSmall) {
  REQUIRE_CUDA(cudaSetDevice(0));  // The stream's context must be current, as it is once a thread has queued work.
  void* block = nullptr;
  for (int cycle = 0; cycle < kWarmingCycles; ++cycle) block = cache.CycleInOrder(bytes, stream);
  return block;
}

int RecordsIn(int cycles, const Cache& cache, cudaStream_t stream, std::size_t bytes = kSmall) {
  Calls calls;
  for (int cycle = 0; cycle < cycles; ++cycle) cache.CycleInOrder(bytes, stream);
  return calls.counts["cudaEventRecord"];
}

// A stream that keeps reusing a block, and is then destroyed with all its work done.
void LiveBriefly(const Cache& cache, std::size_t bytes) {
  const Stream stream;
  Warm(cache, stream, bytes);
  stream.Synchronize();
}

}  // namespace

TEST_CASE("A plain stream that keeps reusing its small blocks stops recording events", "[shared fence][cost]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Stream stream;
  CHECK(RecordsIn(60, cache, stream) == 60);
  Warm(cache, stream);
  CHECK(RecordsIn(1000, cache, stream) == 0);
  CHECK(RecordsIn(100, cache, stream, kMiB) == 100);
}

TEST_CASE("An option says how many bytes may share a fence", "[shared fence]") {
  Options options = HeapOptions();
  options.shared_event_bytes = GENERATE(std::size_t{0}, 8 * kMiB, caching_allocator::kNoLimit);
  const Cache cache(Kind::kDevice, options);
  LiveBriefly(cache, 4 * kMiB);
  const std::size_t stranded = cache.Statistics().pending_bytes;
  const Stream owner;
  Warm(cache, owner, 4 * kMiB);
  CHECK(RecordsIn(100, cache, owner, 4 * kMiB) == (options.shared_event_bytes == 0 ? 100 : 0));
  for (int round = 0; round < 20; ++round) FreeAll(cache, AllocateMany(cache, 8, 4 * kMiB, owner));
  owner.Synchronize();
  CHECK(cache.Statistics().pending_bytes - stranded <= options.shared_event_bytes);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("A limit lowers the bytes that may share a fence, and does not end the sharing", "[shared fence]") {
  Options options = HeapOptions();
  options.shared_event_bytes = 1024 * kMiB;
  const bool is_cap = GENERATE(false, true);
  (is_cap ? options.max_cached_bytes : options.max_total_bytes) = is_cap ? 64 * kMiB : 1024 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream owner;
  Warm(cache, owner, 4 * kMiB);
  CHECK(RecordsIn(100, cache, owner, 4 * kMiB) == 0);
  for (int round = 0; round < 20; ++round) FreeAll(cache, AllocateMany(cache, 8, 4 * kMiB, owner));
  owner.Synchronize();
  CHECK(cache.Statistics().pending_bytes <= 16 * kMiB);
}

TEST_CASE("Blocks that are carved under a shared fence count against its bytes", "[shared fence]") {
  Options options = HeapOptions();
  options.shared_event_bytes = 32 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream owner;
  cache.Cycle(48 * kMiB, owner);
  owner.Synchronize();
  REQUIRE_CUDA(cache->Trim(caching_allocator::kNoLimit));  // Leaves a free range for the carving to reach into.
  Warm(cache, owner, 16 * kMiB);
  std::vector<void*> live;
  for (int step = 0; step < 3; ++step) {
    live.push_back(cache.Allocate(9 * kMiB, owner));  // The next block starts in what this one leaves.
    cache.CycleInOrder(16 * kMiB, owner);
  }
  FreeAll(cache, live);
  owner.Synchronize();
  CHECK(cache.Statistics().pending_bytes <= options.shared_event_bytes);
}

TEST_CASE("A large carved block that its stream does not free is left under no shared fence", "[shared fence]") {
  Options options = HeapOptions();
  options.shared_event_bytes = 8 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream owner;
  const Stream other;
  REQUIRE_CUDA(cache->Reserve(64 * kMiB, owner));
  Warm(cache, owner, 4 * kMiB);
  void* block = cache.Allocate(62 * kMiB, owner);
  REQUIRE(cache.Statistics().reserved_bytes == 64 * kMiB);
  REQUIRE_CUDA(GENERATE(false, true) ? cache->FreeIdle(block) : cache->FreeAsync(block, other));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Statistics().pending_bytes <= options.shared_event_bytes);
}

TEST_CASE("No other stream gets a block before its shared fence is recorded and has finished", "[shared fence]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Stream owner;
  const Stream taker;
  void* block = Warm(cache, owner);
  owner.Synchronize();
  Gate gate(owner);
  REQUIRE(RecordsIn(1, cache, owner) == 0);
  void* other = cache.Allocate(kSmall, taker);
  CHECK(other != block);
  CHECK(cache.Statistics().pending_bytes == kSmall);

  // The fence has been asked for, so the owner's next call records it, and later frees get fences of their own.
  CHECK(RecordsIn(10, cache, owner) == 11);
  CHECK(cache.Statistics().pending_bytes == kSmall);
  gate.Open();
  owner.Synchronize();
  CHECK(cache.Statistics().idle_bytes == kSmall);
  cache.Free(other);
}

TEST_CASE("A stream may be destroyed while its blocks wait for a shared fence", "[shared fence]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  Stream owner;
  const Stream taker;
  void* block = Warm(cache, owner);
  Gate gate(owner);
  REQUIRE(RecordsIn(1, cache, owner) == 0);
  owner.Destroy();
  const std::vector<void*> others = AllocateMany(cache, 200, kSmall, taker);  // Several sweeps, and no wait.
  CHECK(std::count(others.begin(), others.end(), block) == 0);
  FreeAll(cache, others);
  CHECK(cache.Statistics().held_bytes == 0);

  bool was_released_early = false;
  {
    // A drain allocates a byte, and waits by freeing it. Until then the block's memory must stay.
    const Calls calls(Calls::Once("cudaMalloc", [&] {
      was_released_early = cache.Statistics().reserved_bytes == 0;
      gate.Open();
    }));
    REQUIRE_CUDA(cache->FreeAllCached());
    CHECK(calls.counts.at("cudaMalloc") == 1);
  }
  CHECK_FALSE(was_released_early);
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("One drain clears all the blocks of a shared fence, and they stay usable", "[shared fence]") {
  const Cache cache(Kind::kDevice);
  const Stream owner;
  const Stream taker;
  for (int round = 0; round < 20; ++round) FreeAll(cache, AllocateMany(cache, 8, kSmall, owner));
  REQUIRE(cache.Statistics().pending_bytes == 8 * kSmall);
  REQUIRE_CUDA(cache->Trim(6 * kSmall));
  CHECK(cache.Statistics().idle_bytes == 6 * kSmall);
  const std::uint64_t before = cache.Statistics().driver_allocations;
  FreeAll(cache, AllocateMany(cache, 6, kSmall, taker));
  CHECK(cache.Statistics().driver_allocations == before);
}

TEST_CASE("An allocation that runs out of memory gets the blocks of a destroyed stream", "[shared fence]") {
  const Cache cache(EACH_KIND);
  LiveBriefly(cache, 512 * kKiB);
  REQUIRE(cache.Statistics().pending_bytes == 512 * kKiB);
  const Stream taker;
  const MemoryLimit limit(64 * kKiB);
  cache.Cycle(512 * kKiB, taker);
  CHECK(cache.Statistics().reserved_bytes == 512 * kKiB);
}

TEST_CASE("One stream leaves at most 1 MiB and 64 blocks under a fence that is not recorded", "[shared fence]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream owner;
  const std::size_t bytes = GENERATE(std::size_t{512}, 128 * kKiB);
  const std::size_t count = GENERATE(std::size_t{100}, std::size_t{1000});
  for (int round = 0; round < 3; ++round) FreeAll(cache, AllocateMany(cache, count, bytes, owner));
  owner.Synchronize();
  CHECK(cache.Statistics().pending_bytes > 0);
  CHECK(cache.Statistics().pending_bytes <= std::min(kMiB, 64 * bytes));
}

TEST_CASE("Thousands of short-lived streams strand a bounded amount", "[shared fence][footprint]") {
  constexpr std::size_t kBytes = 512 * kKiB;
  Options options = BINS_AND_HEAP;
  const bool has_cap = GENERATE(false, true);
  if (has_cap) options.max_cached_bytes = 32 * kMiB;
  const std::size_t most_streams = has_cap ? 8 : 64;
  const Cache cache(Kind::kDevice, options);
  for (int stream = 0; stream < 200; ++stream) LiveBriefly(cache, kBytes);
  const std::size_t early = cache.Statistics().reserved_bytes;
  for (int stream = 0; stream < 1800; ++stream) LiveBriefly(cache, kBytes);
  CHECK(cache.Statistics().pending_bytes == most_streams * kBytes);
  CHECK(cache.Statistics().held_bytes == 0);
  CHECK(cache.Statistics().reserved_bytes <= early);

  // Once a flush has cleared those fences and a sweep has forgotten their streams, new streams may share again.
  REQUIRE_CUDA(cache->FreeAllCached());
  for (int stream = 0; stream < 16; ++stream) cache.Cycle(kSmall, Stream());
  const Stream late;
  Warm(cache, late);
  CHECK(RecordsIn(10, cache, late) == 0);
}

TEST_CASE("What a destroyed stream strands does not crowd out blocks that fit CUB's default cap", "[shared fence]") {
  const Cache cache(Kind::kDevice, Options());
  {
    const Stream brief;
    for (int round = 0; round < 20; ++round) FreeAll(cache, AllocateMany(cache, 4, 256 * kKiB, brief));
    brief.Synchronize();
  }
  REQUIRE(cache.Statistics().pending_bytes == kMiB);
  const Stream stream;
  const auto round = [&] {
    const std::vector<void*> large = AllocateMany(cache, 2, 2 * kMiB, stream);
    FreeAll(cache, AllocateMany(cache, 5, 256 * kKiB, stream));
    FreeAll(cache, large);
  };
  round();
  const std::uint64_t warm = cache.Statistics().driver_allocations;
  for (int rounds = 0; rounds < 100; ++rounds) round();
  CHECK(cache.Statistics().driver_allocations == warm);
}

TEST_CASE("A full cap gets back a dead stream's block that was last freed on another stream", "[shared fence]") {
  const Cache cache(Kind::kDevice, Options());
  const Stream stream;
  {
    const Stream brief;
    Warm(cache, brief);
    REQUIRE_CUDA(cache->FreeAsync(cache.Allocate(kSmall, brief), stream));
  }
  FreeAll(cache, AllocateMany(cache, 3, 2 * kMiB, stream));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Statistics().pending_bytes == 0);
}

TEST_CASE("A stream whose block was live when the cap filled up stops sharing too", "[shared fence]") {
  const Cache cache(Kind::kDevice, Options());
  const Stream sharer;
  const Stream filler;
  Warm(cache, sharer);
  void* live = cache.Allocate(kSmall, sharer);
  FreeAll(cache, AllocateMany(cache, 3, 2 * kMiB, filler));
  cache.Free(live);
  CHECK(RecordsIn(100, cache, sharer) == 100);
}

TEST_CASE("A lower cap releases what is stranded beyond its share, and streams share again", "[shared fence]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream lasting;
  Warm(cache, lasting);
  for (int stream = 0; stream < 8; ++stream) LiveBriefly(cache, 512 * kKiB);
  REQUIRE_CUDA(cache->SetMaxCachedBytes(8 * kMiB));
  CHECK(cache.Statistics().pending_bytes == 0);
  for (int stream = 0; stream < 16; ++stream) cache.Cycle(512 * kKiB, Stream());  // Sweeps forget the dead streams.
  Warm(cache, lasting);
  CHECK(RecordsIn(10, cache, lasting) == 0);
}

TEST_CASE("A lower cap releases what one stream has stranded under a larger bound", "[shared fence]") {
  Options options = HeapOptions();
  options.shared_event_bytes = 64 * kMiB;
  const Cache cache(Kind::kDevice, options);
  LiveBriefly(cache, 32 * kMiB);
  REQUIRE(cache.Statistics().pending_bytes == 32 * kMiB);
  REQUIRE_CUDA(cache->SetMaxCachedBytes(64 * kMiB));
  CHECK(cache.Statistics().pending_bytes == 0);
}

TEST_CASE("A stream that reuses only large blocks leaves the last permit to another", "[shared fence]") {
  const Cache cache(Kind::kDevice, Options());
  const Stream large;
  const Stream small;
  Warm(cache, large, 2 * kMiB);
  Warm(cache, small);
  CHECK(RecordsIn(10, cache, small) == 0);
}

TEST_CASE("A thread that has recorded its last fence shares no other", "[shared fence]") {
  struct FreeAtExit {
    ~FreeAtExit() { static_cast<void>(cache.TryFree(block)); }
    const Cache& cache;
    void* block = nullptr;
  };
  const Cache cache(Kind::kDevice, HeapOptions());
  OnAnotherThread([&] {
    thread_local FreeAtExit last{cache};
    Warm(cache, cudaStreamPerThread);
    return last.block = cache.Allocate(kSmall, cudaStreamPerThread);
  });
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Statistics().idle_bytes == kSmall);
}

TEST_CASE("A thread that exits records its per-thread stream's shared fence", "[shared fence]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  REQUIRE(OnAnotherThread([&] {
            Warm(cache, cudaStreamPerThread);
            return RecordsIn(1, cache, cudaStreamPerThread);
          }) == 0);
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Statistics().idle_bytes == kSmall);
}

TEST_CASE("A block that is freed in a capture does not join the stream's shared fence", "[shared fence][graph]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream owner;
  Warm(cache, owner);
  void* block = cache.Allocate(kSmall, owner);
  Capture capture(owner);
  REQUIRE_CUDA(harness::Stamp(owner, block, 8, 1));
  cache.Free(block);
  const runtime_test::Executable executable = Instantiate(capture);
  CHECK(cache.Cycle(kSmall, owner) != block);
  CHECK(cache.Statistics().held_bytes == kSmall);
}

// CUB's event on the legacy stream makes each blocking stream wait for the others, and its programs may count on that.
TEST_CASE("With bins, a free on the legacy stream still orders the blocking streams", "[shared fence][reuse]") {
  const Cache cache(Kind::kDevice);
  const Stream first = Stream::Blocking();
  const Stream second = Stream::Blocking();
  Warm(cache, cudaStreamLegacy);
  void* block = cache.Allocate(kSmall, cudaStreamLegacy);
  const Gate gate(first);
  cache.Free(block);
  REQUIRE(cache.Cycle(kSmall, cudaStreamLegacy) == block);
  CHECK(cudaEventQuery(runtime_test::RecordedOn(second)) == cudaErrorNotReady);
}

// By CUDA's rules that event follows the legacy stream's work, though a GPU's query of the stream need not show it.
TEST_CASE("With bins, each free on a blocking or per-thread stream records an event", "[shared fence][reuse]") {
  const Cache cache(Kind::kDevice);
  const Stream blocking = Stream::Blocking();
  for (cudaStream_t stream : {cudaStreamPerThread, static_cast<cudaStream_t>(blocking)}) {
    Warm(cache, stream);
    CHECK(RecordsIn(100, cache, stream) == 100);
  }
}

TEST_CASE("With the heap, default and blocking streams share a fence too", "[shared fence][cost]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream blocking = Stream::Blocking();
  for (cudaStream_t stream : {cudaStreamLegacy, cudaStreamPerThread, static_cast<cudaStream_t>(blocking)}) {
    Warm(cache, stream);
    CHECK(RecordsIn(100, cache, stream) == 0);
  }
}

TEST_CASE("Options that wait for one block get a recorded fence at every free", "[shared fence]") {
  Options options = BINS_AND_HEAP;
  (GENERATE(false, true) ? options.wait_for_pending : options.wait_in_stream) = true;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  Warm(cache, stream);
  CHECK(RecordsIn(100, cache, stream) == 100);
}

}  // namespace allocator_test
