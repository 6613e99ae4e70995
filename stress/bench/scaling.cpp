// Whether time and bookkeeping stay flat as live blocks, streams and threads pile up.
#include <algorithm>
#include <future>

#include "stress/bench/heap_meter.hpp"
#include "stress/bench/measure.hpp"
#include "stress/common/random.hpp"

namespace bench {
namespace {

constexpr std::size_t kSmallBlock = 256;

template <typename Pair>
double MedianPairTime(Seconds window, int repeats, Pair pair) {
  constexpr int kPairsBetweenReadings = 100;
  std::vector<double> times;
  while (repeats-- > 0) {
    const Clock::time_point start = Clock::now();
    double pairs = 0;
    do {
      for (int count = 0; count < kPairsBetweenReadings; ++count) pair();
      pairs += kPairsBetweenReadings;
    } while (Clock::now() - start < window);
    times.push_back(NanosecondsSince(start) / pairs);
  }
  return Median(times);
}

/// Nanoseconds a pair, first uses of the streams included.
double LiveBriefly(Allocator& allocator) {
  Require(stress::UseFirstDevice(), "cudaSetDevice");
  const stress::OwnedStream own = stress::NewStream();
  const Clock::time_point start = Clock::now();
  for (std::size_t turn = 0; turn < kSizesInCycle; ++turn) {
    Free(allocator, Allocate(allocator, CycledSize(turn), turn % 2 == 0 ? own.get() : cudaStreamPerThread));
  }
  return NanosecondsSince(start) / kSizesInCycle;
}

}  // namespace

std::vector<LiveBlocksCost> MeasureLiveBlocks(const Subject& subject, std::size_t most, Seconds window, int repeats) {
  const stress::OwnedStream stream = stress::NewStream();
  std::vector<LiveBlocksCost> costs{{subject.name, most / 100}, {subject.name, most / 10}, {subject.name, most}};
  std::vector<Block> live;
  live.reserve(most);
  stress::Random random(1);

  const auto allocator = MakeAllocator(subject, Memory::kDevice, {stream.get()});
  const auto allocate = [&] { return Allocate(*allocator, kSmallBlock, stream.get()); };
  std::size_t bookkeeping = 0;
  for (LiveBlocksCost& cost : costs) {
    {
      const HeapMeter meter;  // Off while calls are timed, since it slows those that use the heap.
      while (live.size() < cost.live_blocks) live.push_back(allocate());
      bookkeeping += meter.Bytes();
    }
    cost.bookkeeping_bytes_per_block = static_cast<double>(bookkeeping) / static_cast<double>(live.size());
    cost.pair_ns = MedianPairTime(window, repeats, [&] { Free(*allocator, allocate()); });
    cost.random_pair_ns = MedianPairTime(window, repeats, [&] {
      Block& block = live[random.Below(live.size())];
      Free(*allocator, block);
      block = allocate();
    });
  }
  for (const Block& block : live) Free(*allocator, block);
  return costs;
}

std::vector<ChurnCost> MeasureChurn(const Subject& subject, std::size_t threads) {
  const std::size_t tenth = threads / 10;
  std::vector<ChurnCost> costs{{subject.name, tenth}, {subject.name, threads}};
  std::vector<double> times;
  times.reserve(threads);

  const HeapMeter meter;
  const auto allocator = subject.make(Memory::kDevice, Config{});
  for (ChurnCost& cost : costs) {
    while (times.size() < cost.threads_so_far) {
      times.push_back(std::async(std::launch::async, LiveBriefly, std::ref(*allocator)).get());
    }
    cost.bookkeeping_bytes = meter.Bytes();
    cost.held_bytes = allocator->Measure().reserved;
    cost.pair_ns = Median({times.end() - static_cast<std::ptrdiff_t>(tenth), times.end()});
  }
  return costs;
}

}  // namespace bench
