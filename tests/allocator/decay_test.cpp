// The heap gives back what has not been needed for a while.
#include <random>

#include "tests/allocator/clock.hpp"
#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {
namespace {

using std::chrono::milliseconds;

constexpr std::size_t kSpikeBlock = 32 * kMiB;

// The clock that would end a pause is stopped.
Options DecayingHeap() {
  Options options = HeapOptions();
  options.growth_pause_us = 0;
  return options;
}

void Spike(const Cache& cache, cudaStream_t stream, std::size_t bytes = 256 * kMiB) {
  FreeAll(cache, AllocateMany(cache, bytes / kSpikeBlock, kSpikeBlock, stream));
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
}

// Small pairs that the stream's own cache serves, in a burst every 100 ms.
void TickOver(const Cache& cache, cudaStream_t stream, int seconds, int burst = 20) {
  for (int tick = 0; tick < 10 * seconds; ++tick) {
    for (int pair = 0; pair < burst; ++pair) cache.CycleInOrder(kKiB, stream);
    StoppedClock::Advance(milliseconds(100));
  }
}

std::size_t Reserved(const Cache& cache) { return cache.Statistics().reserved_bytes; }

}  // namespace

TEST_CASE("A spike goes back about ten seconds later, driven by warm calls alone", "[decay]") {
  const StoppedClock clock;
  const Cache cache(EACH_KIND, DecayingHeap());
  const Stream steady;
  const Stream quiet;
  const int burst = GENERATE(1, 2, 200);
  if (GENERATE(false, true)) REQUIRE_CUDA(cache->AttachStream(steady));
  Spike(cache, GENERATE(false, true) ? steady : quiet);
  TickOver(cache, steady, 7, burst);
  CHECK(Reserved(cache) >= 256 * kMiB);
  TickOver(cache, steady, 7, burst);
  CHECK(Reserved(cache) == 2 * kMiB);
}

TEST_CASE("A load that returns every few seconds keeps its memory", "[decay]") {
  const StoppedClock clock;
  const Cache cache(Kind::kDevice, DecayingHeap());
  const Stream stream;
  const bool is_silent_between = GENERATE(false, true);
  const int period = GENERATE(1, 4, 7);
  for (int load = 0; load < 12; ++load) {
    Spike(cache, stream);
    is_silent_between ? StoppedClock::Advance(milliseconds(1000 * period)) : TickOver(cache, stream, period);
  }
  CHECK(cache.Statistics().driver_frees == 0);
}

TEST_CASE("Half a minute after a spike of 8 GiB, little more than the steady 500 MiB is reserved", "[decay]") {
  test::SkipUnlessSimulated();
  const StoppedClock clock;
  const Cache cache(Kind::kDevice, DecayingHeap());
  const Stream stream;
  std::minstd_rand random(GENERATE(1U, 2U, 3U));
  std::vector<void*> steady(100);
  const auto replace_one = [&] {
    void*& block = steady[random() % steady.size()];
    cache.Free(block);
    block = cache.Allocate(kMiB + (random() % (8 * kMiB)), stream);
  };
  for (int step = 0; step < 1000; ++step) replace_one();
  std::vector<void*> spike;
  while (spike.size() < 256) {  // The steady blocks get strewn among the spike's.
    spike.push_back(cache.Allocate(kSpikeBlock, stream));
    replace_one();
  }
  FreeAll(cache, spike);
  REQUIRE(Reserved(cache) > 8192 * kMiB);
  for (int tick = 0; tick < 3000; ++tick) {
    replace_one();
    stream.Synchronize();
    StoppedClock::Advance(milliseconds(10));
  }
  CHECK(Reserved(cache) <= 750 * kMiB);
  FreeAll(cache, steady);
}

TEST_CASE("Blocks that FreeIdle keeps reusing do not hide a spike from decay", "[decay]") {
  const StoppedClock clock;
  const Cache cache(Kind::kDevice, DecayingHeap());
  const Stream stream;
  const auto cycle_idle = [&](std::size_t bytes) { REQUIRE_CUDA(cache->FreeIdle(cache.Allocate(bytes, stream))); };
  void* small = cache.Allocate(kMiB, stream);
  void* larger = cache.Allocate(2 * kMiB, stream);
  Spike(cache, stream);
  for (void* block : {small, larger}) REQUIRE_CUDA(cache->FreeIdle(block));
  for (int second = 0; second < 20; ++second) {
    for (const std::size_t bytes : {kMiB, 2 * kMiB}) cycle_idle(bytes);
    StoppedClock::Advance(milliseconds(1000));
  }
  CHECK(Reserved(cache) <= 4 * kMiB);
}

TEST_CASE("A destroyed graph's memory decays while every allocation hits", "[decay][graph]") {
  test::SkipUnlessSimulated();  // A GPU reports the graph's end late.
  const StoppedClock clock;
  const Cache cache(Kind::kDevice, DecayingHeap());
  const Stream stream;
  Capture capture(stream);
  UseTemporary(cache, 256 * kMiB, stream);
  std::optional<runtime_test::Executable> executable = Instantiate(capture);
  TickOver(cache, stream, 1);
  executable.reset();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  const std::size_t with_graph = harness::OutstandingResources().mappings;  // Statistics would collect the graph.
  TickOver(cache, stream, 20);
  CHECK(with_graph > 1);
  CHECK(harness::OutstandingResources().mappings == 1);
}

TEST_CASE("Decay releases a little at each call", "[decay]") {
  const StoppedClock clock;
  const Cache cache(Kind::kDevice, DecayingHeap());
  const Stream stream;
  Spike(cache, stream, 1024 * kMiB);
  for (int call = 0; call < 200; ++call) {
    const std::size_t before = Reserved(cache);
    cache.Cycle(kKiB, stream);
    CHECK(Reserved(cache) + (256 * kMiB) >= before);
    StoppedClock::Advance(milliseconds(1000));
  }
  CHECK(Reserved(cache) == 2 * kMiB);
}

TEST_CASE("Decay never waits for the GPU, and leaves what a stream may still use", "[decay][no wait]") {
  const StoppedClock clock;
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const Cache cache(Kind::kDevice, DecayingHeap());
  const Stream steady;
  const Stream busy;
  void* pending = cache.Allocate(kSpikeBlock, busy);
  Spike(cache, steady);
  const std::size_t before = Reserved(cache);
  const Gate gate(busy);
  cache.Free(pending);
  TickOver(cache, steady, 30);
  CHECK(cache.Statistics().pending_bytes >= kSpikeBlock);
  // Releasing a segment would wait for the device.
  CHECK((mapping.Works() ? Reserved(cache) == kSpikeBlock + (2 * kMiB) : Reserved(cache) >= before));
}

TEST_CASE("The time of decay is an option, and bins have none", "[decay]") {
  const StoppedClock clock;
  Options options = DecayingHeap();
  const int choice = GENERATE(0, 1, 2);
  options.decay_ms = choice == 0 ? 500 : caching_allocator::kNever;
  const Cache cache(Kind::kDevice, choice == 2 ? UncappedOptions() : options);
  const Stream stream;
  Spike(cache, stream);
  TickOver(cache, stream, choice == 0 ? 2 : 60, 100);
  CHECK((Reserved(cache) < 256 * kMiB) == (choice == 0));
}

}  // namespace allocator_test
