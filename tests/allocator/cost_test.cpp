// Blocks that cannot be used yet neither hide those that can, nor cost a query each.
#include "tests/allocator/fixtures.hpp"

namespace allocator_test {
namespace {

// Cached blocks of 256 B that wait for `busy`: in its own cache or, if they have another stream too, in the central
// one.
void LeavePending(const Cache& cache, std::size_t count, cudaStream_t owner, cudaStream_t busy) {
  std::vector<void*> blocks(count);
  for (void*& block : blocks) block = cache.Allocate(256, owner);
  for (void* block : blocks) {
    REQUIRE_CUDA(cache->RecordStream(block, busy));
    cache.Free(block);
  }
}

}  // namespace

TEST_CASE("A usable block is found behind any number of pending ones", "[cost]") {
  const Cache cache(EACH_KIND);
  const Stream owner;
  const Stream busy;
  const Stream idle;
  const Stream taker;
  void* usable = cache.Allocate(256, owner);
  REQUIRE_CUDA(cache->RecordStream(usable, idle));
  const Gate gate(busy);
  LeavePending(cache, 200, owner, busy);
  cache.Free(usable);
  owner.Synchronize();
  idle.Synchronize();
  CHECK(cache.Cycle(256, taker) == usable);
}

TEST_CASE("A quiet stream's pending blocks cost other streams one query, not one each", "[cost]") {
  const Cache cache(Kind::kDevice);
  const Stream quiet;
  const Stream first;
  const Stream second;
  const bool central = GENERATE(false, true);
  const std::size_t bytes = GENERATE(std::size_t{256}, std::size_t{512});
  const Gate gate(quiet);
  LeavePending(cache, 400, central ? first : quiet, quiet);
  constexpr int kPairs = 400;
  Calls calls;
  for (int pair = 0; pair < kPairs; ++pair) {
    const Stream& stream = pair % 2 == 0 ? first : second;
    cache.Cycle(bytes, stream);
    stream.Synchronize();
  }
  // One for the quiet stream and one for the traded block. Moving each block to the quiet stream's queue takes one
  // more.
  CHECK(calls.counts["cudaEventQuery"] <= (central ? 4 : 3) * kPairs);
  CHECK(cache.Statistics().misses == 401);
}

TEST_CASE("Pending exact blocks of many sizes cost a miss one query", "[cost]") {
  Options options = UncappedOptions();
  options.exact_above = 1024;
  const Cache cache(Kind::kDevice, options);
  const Stream owner;
  const Stream busy;
  std::vector<void*> blocks(100);
  std::size_t bytes = 65536;
  for (void*& block : blocks) block = cache.Allocate(bytes += 16, busy);
  const Gate gate(busy);
  for (void* block : blocks) {
    REQUIRE_CUDA(cache->RecordStream(block, owner));
    cache.Free(block);
  }
  Calls calls;
  void* fresh = cache.Allocate(65536, owner);
  CHECK(calls.counts["cudaEventQuery"] == 1);
  cache.Free(fresh);
}

TEST_CASE("A busy stream costs a miss in the heap one query", "[cost]") {
  const Cache cache(Kind::kDevice, caching_allocator::HeapOptions());
  const Stream busy;
  const Stream taker;
  const Gate gate(busy);
  LeavePending(cache, 300, busy, busy);
  cache.Cycle(1024, busy);
  Calls calls;
  cache.Cycle(4 * kMiB, taker);
  CHECK(calls.counts["cudaEventQuery"] == 1);
}

TEST_CASE("A quiet stream gives up its cached blocks even while it has a live one", "[cost]") {
  const Cache cache(Kind::kDevice);
  const Stream quiet;
  const Stream active;
  std::vector<void*> live{cache.Allocate(512, quiet)};
  cache.Cycle(1024, quiet);
  quiet.Synchronize();
  for (int miss = 0; miss < 200; ++miss) live.push_back(cache.Allocate(256, active));
  cache.Cycle(1024, quiet);
  CHECK(cache.Statistics().other_stream_hits == 1);
  for (void* block : live) cache.Free(block);
}

TEST_CASE("Streams that take turns keep their blocks, although each turn brings misses", "[cost]") {
  const Cache cache(Kind::kDevice);
  const std::vector<Stream> streams(24);
  std::vector<void*> live;
  live.reserve(streams.size());
  for (const Stream& stream : streams) live.push_back(cache.Allocate(1024, stream));
  for (void* block : live) cache.Free(block);
  constexpr std::size_t kRounds = 5;
  for (std::size_t round = 0; round < kRounds; ++round) {
    for (const Stream& stream : streams) {
      cache.Cycle(1024, stream);
      stream.Synchronize();
      // Each steals the last stream's block.
      for (const std::size_t bytes : {256U, 512U, 2048U}) REQUIRE_CUDA(cache->FreeIdle(cache.Allocate(bytes, stream)));
    }
  }
  CHECK(cache.Statistics().same_stream_hits == kRounds * streams.size());
}

TEST_CASE("Trimming thousands of streams' blocks keeps exactly the newest", "[cost]") {
  const Cache cache(Kind::kDevice);
  const std::vector<Stream> streams(1500);
  std::vector<void*> live;
  live.reserve(streams.size());
  for (const Stream& stream : streams) live.push_back(cache.Allocate(256, stream));
  std::vector<void*> clock;  // A driver allocation between two frees dates them.
  for (void* block : live) {
    clock.push_back(cache.Allocate(512, nullptr));
    cache.Free(block);
  }
  REQUIRE_CUDA(cache->Trim(256));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Cycle(256, streams.front()) == live.back());
  for (void* block : clock) cache.Free(block);
}

}  // namespace allocator_test
