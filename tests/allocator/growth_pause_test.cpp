// The heap's pause before it grows. Each thread has its own ration, so each case allocates on a new one.
#include <limits>

#include "tests/allocator/heap_fixtures.hpp"

namespace allocator_test {
namespace {

constexpr std::size_t kLarge = 8 * kMiB;

// A pause that begins then ends only when it finds memory.
Options WithEndlessPause() {
  Options options = HeapOptions();
  options.growth_pause_us = std::numeric_limits<unsigned>::max();
  return options;
}

// The queries that an allocation makes, which are many if it pauses.
int QueriesToAllocate(const Cache& cache, std::size_t bytes, cudaStream_t stream, std::vector<void*>& blocks) {
  Calls calls;
  return cache.TryAllocate(&blocks.emplace_back(), bytes, stream) == cudaSuccess ? calls.counts["cudaEventQuery"] : -1;
}

}  // namespace

TEST_CASE("A large miss takes memory that falls free during its pause", "[pause]") {
  const Cache cache(EACH_KIND, WithEndlessPause());
  const Stream busy;
  const Stream taker;
  Gate gate(busy);
  void* pending = cache.Cycle(kLarge, busy);
  const std::size_t reserved = cache.Statistics().reserved_bytes;
  void* block = nullptr;
  REQUIRE_CUDA(OnAnotherThread([&] {
    const Calls calls([&, queries = 0](const harness::Call& call) mutable {
      if (call.name == "cudaEventQuery" && ++queries == 20) gate.Open();
      return cudaSuccess;
    });
    return cache.TryAllocate(&block, kLarge, taker);
  }));
  CHECK(block == pending);
  CHECK(cache.Statistics().reserved_bytes == reserved);
  cache.Free(block);
}

TEST_CASE("There is no pause where it could not help, or is turned off", "[pause][no wait]") {
  enum class Reason { kSmallRequest, kTooLittleIsPending, kAllIsLive, kTurnedOff };
  const Reason reason =
      GENERATE(Reason::kSmallRequest, Reason::kTooLittleIsPending, Reason::kAllIsLive, Reason::kTurnedOff);
  Options options = WithEndlessPause();
  if (reason == Reason::kTurnedOff) options.growth_pause_us = 0;
  const Cache cache(EACH_KIND, options);
  const Stream busy;
  const Stream taker;
  const Gate gate(busy);
  std::vector<void*> blocks{cache.Allocate(kLarge, busy)};
  if (reason != Reason::kAllIsLive) FreeAll(cache, std::exchange(blocks, {}));
  std::size_t bytes = reason == Reason::kTooLittleIsPending ? 2 * kLarge : kLarge;
  if (reason == Reason::kSmallRequest) bytes = 512 * kKiB;
  const int queries = OnAnotherThread([&] { return QueriesToAllocate(cache, bytes, taker, blocks); });
  CHECK(queries >= 0);
  CHECK(queries <= 2);
  FreeAll(cache, blocks);
}

TEST_CASE("The clock ends a pause, and a thread whose pauses keep failing stops making them", "[pause][no wait]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream busy;
  const Stream taker;
  const Gate gate(busy);
  cache.Cycle(kLarge, busy);
  std::vector<void*> blocks;
  const auto start = std::chrono::steady_clock::now();
  const int pauses = OnAnotherThread([&] {
    int count = 0;
    for (int miss = 0; miss < 100; ++miss) count += QueriesToAllocate(cache, kLarge, taker, blocks) > 2 ? 1 : 0;
    return count;
  });
  // A failed pause of 2 ms is repaid in 512, so this bound holds however slow the machine is.
  const auto repaid = (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(512);
  CHECK(pauses >= 1);
  CHECK(pauses <= 5 + repaid);
  FreeAll(cache, blocks);
}

}  // namespace allocator_test
