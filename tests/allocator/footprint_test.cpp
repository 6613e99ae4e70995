// Memory follows the work in flight, however long the program runs.
#include <array>
#include <deque>
#include <random>

#include "tests/allocator/heap_fixtures.hpp"

namespace allocator_test {
namespace {

// Keeps a stream exactly `depth` steps behind the CPU.
class TrailingStream {
 public:
  explicit TrailingStream(std::size_t depth) : depth_(depth) {}

  operator cudaStream_t() const { return stream_; }

  // Comes before the step's free, as its kernel would.
  void QueueStep() {
    if (gates_.size() == depth_) {
      gates_.pop_front();
      REQUIRE_CUDA(cudaEventSynchronize(ends_.front()));
      ends_.pop_front();
    }
    if (!gates_.empty()) ends_.push_back(runtime_test::RecordedOn(stream_));
    gates_.emplace_back(stream_);
  }

 private:
  const std::size_t depth_;
  const Stream stream_;
  std::deque<runtime_test::Event> ends_;  // Of each step but the last.
  std::deque<Gate> gates_;
};

enum class Route { kPlain, kFreeAsync, kRecordStream };

void Step(const Cache& cache, Route route, std::size_t bytes, cudaStream_t source, TrailingStream& trailing) {
  void* block = cache.Allocate(bytes, route == Route::kPlain ? trailing : source);
  trailing.QueueStep();
  if (route == Route::kRecordStream) REQUIRE_CUDA(cache->RecordStream(block, trailing));
  REQUIRE_CUDA(route == Route::kFreeAsync ? cache->FreeAsync(block, trailing) : cache.TryFree(block));
}

}  // namespace

TEST_CASE("A stream that trails the CPU needs a small multiple of its blocks in flight, for ever", "[footprint]") {
  const Cache cache(EACH_KIND);
  const Route route = GENERATE(Route::kPlain, Route::kFreeAsync, Route::kRecordStream);
  // A large block is worth an event of its own.
  const auto [bytes, depth, most] =
      GENERATE(table<std::size_t, std::size_t, std::size_t>({{256, 8, 20}, {kMiB, 2, 5}}));
  const Stream source;
  TrailingStream trailing(depth);
  const caching_allocator::StreamAttachment attachment(*cache, trailing);
  for (int step = 0; step < 400; ++step) Step(cache, route, bytes, source, trailing);
  CHECK(cache->cached_blocks.size() <= most);
}

TEST_CASE("Blocks do not pile up on an attached stream that nobody has had to ask", "[footprint]") {
  test::SkipUnlessSimulated();  // A GPU may put both gated streams on one hardware queue.
  const Cache cache(Kind::kDevice);
  const Stream source;
  std::array<TrailingStream, 2> sinks{TrailingStream(8), TrailingStream(8)};
  const caching_allocator::StreamAttachment first(*cache, sinks[0]);
  const caching_allocator::StreamAttachment second(*cache, sinks[1]);
  // Each phase moves every block to one sink, while the other supplies them.
  for (std::size_t phase = 0; phase < 40; ++phase) {
    for (std::size_t left = cache->cached_blocks.size() + 8; left > 0; --left) {
      sinks.at((phase + 1) % 2).QueueStep();
      Step(cache, Route::kFreeAsync, 256, source, sinks.at(phase % 2));
    }
  }
  CHECK(cache->cached_blocks.size() <= 32);
}

TEST_CASE("Results that outlast a training step do not cut up the heap", "[footprint][heap]") {
  Options options = caching_allocator::HeapOptions();
  options.track_peaks = true;
  const Cache cache(Kind::kDevice, options);
  TrailingStream stream(4);
  std::mt19937 random(GENERATE(1U, 2U));
  std::array<void*, 50> results{};
  for (std::size_t step = 0; step < 400; ++step) {
    stream.QueueStep();
    const std::size_t batch = 64 + random() % 960;
    std::vector<void*> activations;
    for (std::size_t layer = 0; layer < 24; ++layer) {
      const std::size_t bytes = batch * (64 + layer * layer * layer * 7 % 30000);
      void* scratch = cache.Allocate(2 * bytes, stream);
      activations.push_back(cache.Allocate(bytes, stream));
      cache.Free(scratch);
    }
    cache.Free(std::exchange(results[step % results.size()], cache.Allocate(batch * kKiB, stream)));
    FreeAll(cache, activations);
  }
  const auto memory = cache.Statistics();
  CHECK(2 * memory.peak_reserved_bytes <= 3 * memory.peak_requested_bytes);
  for (void* result : results) cache.Free(result);
}

TEST_CASE("Tiny blocks do not pile up on a stream that only frees them", "[footprint][heap]") {
  const Cache cache(Kind::kDevice, caching_allocator::HeapOptions());
  const Stream source;
  TrailingStream sink(2);
  std::mt19937 random(GENERATE(1U, 2U));
  for (int step = 0; step < 500; ++step) {
    sink.QueueStep();
    for (int block = 0; block < 32; ++block) {
      const std::size_t least = std::size_t{256} << (random() % 11);
      REQUIRE_CUDA(cache->FreeAsync(cache.Allocate(least + random() % least, source), sink));
    }
  }
  CHECK(cache.Statistics().cached_blocks < 1000);
}

TEST_CASE("What many busy streams keep for themselves has a bound in all", "[footprint][heap][long]") {
  test::SkipUnlessSimulated();
  const Cache cache(Kind::kDevice, HeapOptions());
  const std::vector<Stream> streams(160);
  std::minstd_rand random(1);               // NOLINT(bugprone-random-generator-seed): the same sizes in every run.
  std::vector<void*> live(streams.size());  // 40 MiB on average.
  for (std::size_t step = 0; step < 500 * streams.size(); ++step) {
    const std::size_t turn = step % streams.size();
    cache.Free(std::exchange(live[turn], cache.Allocate(kKiB * (1 + (random() % 512)), streams[turn])));
    streams[turn].Synchronize();
  }
  FreeAll(cache, live);
  CHECK(cache.Statistics().peak_reserved_bytes <= (256 + 192) * kMiB);
}

TEST_CASE("Idle streams take nothing from what a busy one may keep", "[footprint][heap][long]") {
  test::SkipUnlessSimulated();
  const auto own_hits_beside = [](std::size_t idle_streams) {
    const Cache cache(Kind::kDevice, HeapOptions());
    const std::vector<Stream> idle(idle_streams);
    std::vector<void*> live;
    live.reserve(idle.size());
    for (const Stream& stream : idle) live.push_back(cache.Allocate(512, stream));
    const Stream busy;
    std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): the same sizes in every run.
    std::vector<void*> blocks(32);
    for (int round = 0; round < 1000; ++round) {
      for (void*& block : blocks) block = cache.Allocate(512 * (1 + (random() % 1000)), busy);
      FreeAll(cache, blocks);
      busy.Synchronize();
    }
    FreeAll(cache, live);
    return cache.Statistics().same_stream_hits;
  };
  CHECK(own_hits_beside(1000) * 100 >= own_hits_beside(0) * 95);
}

TEST_CASE("Hundreds of cached blocks of many sizes are found, carved and counted", "[heap][footprint]") {
  const Cache cache(Kind::kDevice, caching_allocator::HeapOptions());
  const Stream stream;
  const Gate gate(stream);
  std::map<char*, std::size_t> live;
  std::size_t first_reserved = 0;
  for (std::size_t round = 0; round < 10; ++round) {
    for (std::size_t index = 0; index < 200; ++index) {
      const std::size_t bytes = kMiB + ((index * 7 + round) % 23 * 100 * kKiB);
      live.emplace(static_cast<char*>(cache.Allocate(bytes, stream)), bytes);
    }
    const auto overlap = [](const auto& below, const auto& above) { return below.first + below.second > above.first; };
    REQUIRE((live.size() == 200 && std::adjacent_find(live.begin(), live.end(), overlap) == live.end()));
    for (const auto& [block, bytes] : std::exchange(live, {})) cache.Free(block);
    if (round == 0) first_reserved = cache.Statistics().reserved_bytes;
  }
  CHECK(cache.Statistics().reserved_bytes < first_reserved + first_reserved / 4);
}

TEST_CASE("Steps of blocks of several GiB keep the heap within a tenth of the request", "[footprint][heap]") {
  test::SkipUnlessSimulated();
  Options options = HeapOptions();
  options.track_peaks = true;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  std::minstd_rand random(GENERATE(1U, 2U, 3U));
  std::vector<void*> lasting;
  for (int step = 0; step < 60; ++step) {
    const std::size_t unit = (64 + (random() % 448)) * kMiB;
    void* input = cache.Allocate(unit, stream);
    void* narrow = cache.Allocate(2 * unit, stream);
    void* wide = cache.Allocate((3 + (random() % 4)) * unit, stream);
    cache.Free(narrow);
    lasting.push_back(cache.Allocate(unit / 16, stream));
    FreeAll(cache, {wide, input});
  }
  CHECK(cache.Statistics().peak_reserved_bytes <= cache.Statistics().peak_requested_bytes / 10 * 11);
  FreeAll(cache, lasting);
}

}  // namespace allocator_test
