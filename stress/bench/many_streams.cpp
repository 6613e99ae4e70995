// Whether flushes, misses and the destructor cost the same however many streams an allocator has seen.
#include <stdexcept>

#include "stress/bench/measure.hpp"
#include "stress/bench/timed_gate.hpp"

namespace bench {
namespace {

using Streams = std::vector<cudaStream_t>;

constexpr std::size_t kFillerBytes = 256;
// Streams that keep losing a small block are given one each, and stop trading.
constexpr std::size_t kTradedBytes = std::size_t{2} << 20U;

std::vector<Block> AllocateInTurn(Allocator& allocator, std::size_t count, const Streams& streams) {
  std::vector<Block> blocks;
  blocks.reserve(count);
  while (blocks.size() < count) {
    blocks.push_back(Allocate(allocator, kFillerBytes, streams[blocks.size() % streams.size()]));
  }
  return blocks;
}

/// A new allocator, whose cache holds that many idle blocks, spread evenly over the streams.
std::unique_ptr<Allocator> MakeFilled(const Subject& subject, std::size_t blocks, const Streams& streams) {
  std::unique_ptr<Allocator> allocator = MakeAllocator(subject, Memory::kDevice, streams);
  for (const Block& block : AllocateInTurn(*allocator, blocks, streams)) Free(*allocator, block);
  Require(cudaDeviceSynchronize(), "waiting for the device");
  return allocator;
}

/// Each repeat takes a new allocator. They stop after a second, since a slow subject can take many for one.
template <typename Action>
double MedianMilliseconds(const Subject& subject, std::size_t blocks, const Streams& streams, int repeats,
                          Action action) {
  std::vector<double> times;
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  do {
    std::unique_ptr<Allocator> allocator = MakeFilled(subject, blocks, streams);
    const Clock::time_point start = Clock::now();
    action(allocator);
    times.push_back(NanosecondsSince(start) / 1e6);
  } while (--repeats > 0 && Clock::now() < deadline);
  return Median(times);
}

/// The first and the last stream take turns, so that no order of search finds both at once. Each waits for its free,
/// off the clock, so that the other can have the block.
double TimeTrades(Allocator& allocator, const Streams& streams, Seconds window, int repeats) {
  std::vector<double> times;
  while (repeats-- > 0) {
    double nanoseconds = 0;
    double pairs = 0;
    const Clock::time_point begun = Clock::now();
    do {
      for (const cudaStream_t stream : {streams.front(), streams.back()}) {
        const Clock::time_point start = Clock::now();
        Free(allocator, Allocate(allocator, kTradedBytes, stream));
        nanoseconds += NanosecondsSince(start);
        ++pairs;
        stress::Synchronize(stream);
      }
    } while (Clock::now() - begun < window);
    times.push_back(nanoseconds / pairs);
  }
  return Median(times);
}

/// Tries each candidate as the quiet stream, until one stays closed throughout.
double TimeTradesBesideQuietStream(Allocator& allocator, const Streams& streams, const Streams& candidates,
                                   Seconds window, int repeats) {
  for (const cudaStream_t quiet : candidates) {
    const std::vector<Block> pending = AllocateInTurn(allocator, kPendingBlocks, {quiet});
    // Timed, since a gate also holds back the streams that share its hardware queue.
    const TimedGate gate(quiet, (2 * repeats * window) + Seconds(2));
    for (const Block& block : pending) Free(allocator, block);
    const double pair_ns = TimeTrades(allocator, streams, window, repeats);
    if (cudaStreamQuery(quiet) == cudaErrorNotReady) return pair_ns;
  }
  throw std::runtime_error("every gated stream held the others back: raise CUDA_DEVICE_MAX_CONNECTIONS");
}

}  // namespace

StreamsCost MeasureManyStreams(const Subject& subject, std::size_t count, Seconds window, int repeats) {
  const stress::StreamSet owned(count);
  const Streams& streams = owned.Handles();
  StreamsCost cost{subject.name, count};
  cost.flush_ms = MedianMilliseconds(subject, kFlushedBlocks, streams, repeats,
                                     [](auto& allocator) { Require(allocator->FreeAllCached(), "a flush"); });
  cost.destroy_ms =
      MedianMilliseconds(subject, streams.size(), streams, repeats, [](auto& allocator) { allocator.reset(); });

  constexpr std::size_t kCandidates = 4;  // The two traders can spoil two.
  const stress::StreamSet candidates(kCandidates);
  const std::unique_ptr<Allocator> allocator = MakeFilled(subject, streams.size(), streams);
  cost.traded_pair_ns = TimeTrades(*allocator, streams, window, repeats);
  cost.beside_quiet_pair_ns = TimeTradesBesideQuietStream(*allocator, streams, candidates.Handles(), window, repeats);
  return cost;
}

}  // namespace bench
