// Memory that is taken ahead of need, and a heap of plain allocations.
#include <random>

#include "tests/allocator/callback_fixtures.hpp"

namespace allocator_test {
namespace {

// Keeps about `live_bytes` in blocks of 256 B to 32 MiB, on that many streams, and keeps replacing them.
void UseManySizes(const Cache& cache, std::size_t live_bytes, std::size_t stream_count = 2, std::size_t steps = 3000) {
  const std::vector<Stream> streams(stream_count);
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): the same sizes in every run.
  std::vector<std::pair<void*, std::size_t>> live;
  for (std::size_t step = 0, bytes = 0; step < steps; ++step) {
    const std::size_t least = std::size_t{256} << (random() % 17);
    const std::size_t size = least + (random() % least);
    for (bytes += size; bytes > live_bytes; live.pop_back()) {
      std::swap(live[random() % live.size()], live.back());
      cache.Free(live.back().first);
      bytes -= live.back().second;
    }
    REQUIRE_CUDA(cudaDeviceSynchronize());
    live.emplace_back(cache.Allocate(size, streams[step % stream_count]), size);
  }
  for (const auto& block : live) cache.Free(block.first);
}

}  // namespace

TEST_CASE("After Reserve, half of the memory serves many sizes with no driver call", "[reserve]") {
  Options options = HeapOptions();
  options.segments = GENERATE(false, true);
  if (GENERATE(false, true)) options.max_cached_bytes = 6 * kMiB;
  const Cache cache(EACH_KIND, options);
  REQUIRE_CUDA(cache->Reserve(1024 * kMiB));
  const caching_allocator::MemoryStatistics before = cache.Statistics();
  CHECK(before.reserved_bytes == 1024 * kMiB);
  CHECK(before.kept_bytes == 1024 * kMiB);
  UseManySizes(cache, 512 * kMiB);
  CHECK(cache.Statistics().driver_allocations == before.driver_allocations);
  CHECK(cache.Statistics().driver_frees == 0);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("What many streams have cached does not make a reserved heap grow", "[reserve][long]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  REQUIRE_CUDA(cache->Reserve(1024 * kMiB));
  UseManySizes(cache, 512 * kMiB, GENERATE(10U, 100U), 100000);
  CHECK(cache.Statistics().peak_reserved_bytes == 1024 * kMiB);
}

TEST_CASE("A stream keeps its small blocks while a reservation is mostly free", "[reserve]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream stream;
  REQUIRE_CUDA(cache->Reserve(64 * kMiB));
  for (int round = 0; round < 10; ++round) {
    for (std::size_t bytes = kKiB; bytes <= 512 * kKiB; bytes *= 2)
      FreeAll(cache, AllocateMany(cache, 8, bytes, stream));
    stream.Synchronize();
  }
  CHECK(cache.Statistics().same_stream_hits == 9 * 10 * 8);
}

TEST_CASE("Reserve adds only what is missing, and its memory outlasts decay and a lower cap", "[reserve]") {
  const StoppedClock clock;
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream stream;
  REQUIRE_CUDA(cache->Reserve(16 * kMiB, stream));
  REQUIRE_CUDA(cache->Reserve(64 * kMiB, stream));
  REQUIRE_CUDA(cache->Reserve(kMiB, stream));
  REQUIRE_CUDA(cache->Reserve(0, stream));
  for (int second = 0; second < 60; ++second) {
    cache.CycleInOrder(kKiB, stream);
    StoppedClock::Advance(std::chrono::milliseconds(1000));
  }
  REQUIRE_CUDA(cache->SetMaxCachedBytes(0));
  CHECK(cache.Statistics().reserved_bytes == 64 * kMiB);
  REQUIRE_CUDA(cache->Trim(0));
  CHECK(cache.Statistics().reserved_bytes == 0);
  CHECK(cache.Statistics().kept_bytes == 0);
}

TEST_CASE("A Reserve waits for the memory that another one is telling an observer of", "[reserve]") {
  Options options = HeapOptions();
  options.segments = GENERATE(false, true);
  const Cache cache(Kind::kDevice, options);
  const auto observer = std::make_shared<AtNextReserve>();
  REQUIRE_CUDA(cache->AddObserver(observer));
  void* block = nullptr;
  std::future<bool> second;
  observer->action = [&] {
    second = StartPatiently([&] {
      return cache->Reserve(64 * kMiB) == cudaSuccess && cache.TryAllocate(&block, 32 * kMiB, nullptr) == cudaSuccess;
    });
  };
  REQUIRE_CUDA(cache->Reserve(64 * kMiB));
  REQUIRE(second.get());
  CHECK(cache.Statistics().reserved_bytes == 64 * kMiB);
  cache.Free(block);
}

TEST_CASE("A Reserve that an observer makes or waits for adds only what is missing", "[reserve]") {
  Options options = HeapOptions();
  options.segments = GENERATE(false, true);
  const Cache cache(Kind::kDevice, options);
  const auto observer = std::make_shared<AtNextReserve>();
  REQUIRE_CUDA(cache->AddObserver(observer));
  const bool on_this_thread = GENERATE(false, true);
  const auto reserve_more = [&cache] { return cache->Reserve(96 * kMiB); };
  cudaError_t error = cudaErrorUnknown;
  observer->action = [&] { error = on_this_thread ? reserve_more() : OnAnotherThread(reserve_more); };
  REQUIRE_CUDA(cache->Reserve(64 * kMiB));
  CHECK(error == cudaSuccess);
  CHECK(cache.Statistics().reserved_bytes == 96 * kMiB);
  CHECK(cache.Statistics().kept_bytes == 96 * kMiB);
}

TEST_CASE("A Reserve that cannot be had fails, and changes nothing", "[reserve]") {
  enum class Obstacle { kHardLimit, kDriver, kAbsurdSize };
  const Obstacle obstacle = GENERATE(Obstacle::kHardLimit, Obstacle::kDriver, Obstacle::kAbsurdSize);
  Options options = HeapOptions();
  options.segments = GENERATE(false, true);
  if (obstacle == Obstacle::kHardLimit) options.max_total_bytes = 128 * kMiB;
  const Cache cache(EACH_KIND, options);
  REQUIRE_CUDA(cache->Reserve(16 * kMiB));
  cache.Cycle(32 * kMiB, nullptr);
  const caching_allocator::MemoryStatistics before = cache.Statistics();
  const MemoryLimit limit(obstacle == Obstacle::kDriver ? 200 * kMiB : 1024 * kMiB);
  CHECK(cache->Reserve(obstacle == Obstacle::kAbsurdSize ? SIZE_MAX : 256 * kMiB) == cudaErrorMemoryAllocation);
  static_cast<void>(cudaGetLastError());
  CHECK(cache.Statistics().reserved_bytes == before.reserved_bytes);
  CHECK(cache.Statistics().kept_bytes == 16 * kMiB);
  CHECK(cache.Statistics().cached_blocks == 1);
  REQUIRE_CUDA(cache->Reserve(48 * kMiB));
  CHECK(cache.Statistics().kept_bytes == 48 * kMiB);
}

TEST_CASE("Bins refuse a reservation", "[reserve]") {
  const Cache cache(EACH_KIND);
  CHECK(cache->Reserve(kMiB) == cudaErrorNotSupported);
  CHECK(cache.Statistics().reserved_bytes == 0);
  Options options = UncappedOptions();
  options.reserve_bytes = kMiB;
  CHECK(CachingDeviceAllocator(options).ConfigurationError() != nullptr);
}

TEST_CASE("The first allocation makes the options' reservation, or logs why it cannot", "[reserve]") {
  Options options = HeapOptions();
  options.reserve_bytes = 64 * kMiB;
  std::vector<std::string> lines;
  options.log = [&lines](const char* line) { lines.emplace_back(line); };
  const Cache cache(EACH_KIND, options);
  const bool fits = GENERATE(false, true);
  const MemoryLimit limit(fits ? 64 * kMiB : 8 * kMiB);
  cache.Cycle(kKiB, nullptr);
  cache.Cycle(kMiB, nullptr);
  CHECK(cache.Statistics().kept_bytes == (fits ? 64 * kMiB : 0));
  CHECK(lines.size() == (fits ? 0 : 1));
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("With the option segments, the heap maps nothing and reserves no addresses", "[heap]") {
  Options options = HeapOptions();
  options.segments = true;
  const Cache cache(EACH_KIND, options);
  const std::size_t before = harness::OutstandingResources().reservations;
  UseManySizes(cache, 64 * kMiB);
  CHECK(cache.Statistics().mapped_bytes == 0);
  CHECK(harness::OutstandingResources().reservations == before);
}

TEST_CASE("With the option segments, a reservation is one plain allocation that serves every block", "[reserve]") {
  Options options = HeapOptions();
  options.segments = true;
  const Cache cache(EACH_KIND, options);
  REQUIRE_CUDA(cache->Reserve(512 * kMiB));
  UseManySizes(cache, 128 * kMiB);
  CHECK(cache.Statistics().driver_allocations == 1);
  CHECK(cache.Statistics().reserved_bytes == 512 * kMiB);
  CHECK(cache.Statistics().mapped_bytes == 0);
}

}  // namespace allocator_test
