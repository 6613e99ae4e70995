// Whether a call costs the same however many blocks and pages an allocator has cached.
#include <fmt/format.h>

#include "stress/bench/bytes.hpp"
#include "stress/bench/call_times.hpp"
#include "stress/bench/kernel.hpp"
#include "stress/bench/probe.hpp"
#include "stress/common/random.hpp"

namespace bench {
namespace {

using Blocks = std::vector<Block>;

/// A new allocator, which times each call.
class TimedAllocator {
 public:
  TimedAllocator(const Subject& subject, const std::vector<cudaStream_t>& streams, std::size_t cap = SIZE_MAX) {
    Config config;
    config.max_cached_bytes = cap;
    allocator_ = MakeAllocator(subject, Memory::kDevice, streams, config);
  }

  /// Adds them to `blocks`.
  void Allocate(std::size_t count, std::size_t bytes, cudaStream_t stream, Blocks& blocks) {
    for (; count > 0; --count) {
      Block& block = blocks.emplace_back(Block{nullptr, bytes, stream});
      Require(allocations_.Time([&] { return allocator_->Allocate(&block.pointer, bytes, stream); }), "an allocation");
    }
  }

  /// In the order of their allocation. It leaves `blocks` empty.
  void Free(Blocks& blocks) {
    for (const Block& block : blocks) Require(frees_.Time([&] { return allocator_->FreeBlock(block); }), "a free");
    blocks.clear();
  }

  void Cycle(std::size_t count, std::size_t bytes, cudaStream_t stream) {
    Blocks blocks;
    Allocate(count, bytes, stream, blocks);
    Free(blocks);
  }

  /// Forgets the calls so far, and lets their events finish.
  void StartOver() {
    Require(cudaDeviceSynchronize(), "waiting for the device");
    allocations_ = frees_ = {};
  }

  /// The figures of the calls since StartOver, with names that end in @ and the label.
  template <typename Label>
  [[nodiscard]] Readings Report(const Label& label) const {
    Readings readings;
    allocations_.Report("allocate", fmt::format("@{}", label), readings);
    frees_.Report("free", fmt::format("@{}", label), readings);
    return readings;
  }

 private:
  std::unique_ptr<Allocator> allocator_;
  CallTimes allocations_;
  CallTimes frees_;
};

/// The simulator's times say little, so it gets a fraction of the work.
std::size_t ForRuntime(std::size_t count) { return IsSimulated() ? count / 20 : count; }

constexpr std::size_t kManyRepeated = 4000;

Readings RepeatTwoSizes(const Subject& subject, const std::vector<cudaStream_t>& streams, std::size_t count) {
  TimedAllocator allocator(subject, streams);
  Blocks blocks;
  const auto repeat = [&](std::size_t rounds) {
    for (; rounds > 0; --rounds) {
      allocator.Allocate(count, kMiB, streams[0], blocks);
      allocator.Allocate(count, 2 * kMiB, streams[0], blocks);
      allocator.Free(blocks);
    }
  };
  repeat(2);
  allocator.StartOver();
  repeat(3 * ForRuntime(kManyRepeated) / count);  // Both sizes get as many calls, so their longest can be compared.
  return allocator.Report(count);
}

Readings MissBesideIdlePages(const Subject& subject, const std::vector<cudaStream_t>& streams, std::size_t pages) {
  constexpr std::size_t kPageBytes = 32 * kMiB;
  constexpr std::size_t kUnreachedCap = 1024 * kGiB;
  TimedAllocator allocator(subject, streams, kUnreachedCap);
  allocator.Cycle(pages, kPageBytes, streams[0]);
  // A miss of a size that no cached block has makes the heap take the stream's blocks back, so their pages fall idle.
  for (std::size_t eighths = 40; eighths < 50; ++eighths) allocator.Cycle(1, eighths * kMiB / 8, streams[0]);
  allocator.StartOver();
  Blocks blocks;
  allocator.Allocate(200, 768 * kKiB, streams[0], blocks);  // They fit in half of the fewest pages.
  allocator.Free(blocks);
  return allocator.Report(pages);
}

Readings PairAmongIslands(const Subject& subject, const std::vector<cudaStream_t>& streams, std::size_t count) {
  TimedAllocator allocator(subject, streams, 64 * kMiB);
  Blocks islands;
  Blocks between;
  while (islands.size() < count) {
    allocator.Allocate(1, kMiB, streams[0], islands);
    allocator.Allocate(1, 7 * kMiB, streams[0], between);
  }
  allocator.Free(between);
  allocator.StartOver();
  stress::Random random(1);  // A size that repeated would stay in the stream's cache, and never reach the heap.
  for (std::size_t pair = 0; pair < ForRuntime(1000); ++pair) {
    allocator.Cycle(1, kMiB + random.Below(5 * kMiB), streams[0]);
  }
  const Readings readings = allocator.Report(count);
  allocator.Free(islands);
  return readings;
}

template <auto kMeasure, std::size_t kFew, std::size_t kMany>
Readings AtBothSizes(const Subject& subject, const std::vector<cudaStream_t>& streams) {
  Readings readings = kMeasure(subject, streams, kFew);
  readings.merge(kMeasure(subject, streams, ForRuntime(kMany)));
  return readings;
}

Readings MissBesideFullCache(const Subject& subject, const std::vector<cudaStream_t>& streams) {
  constexpr std::size_t kCachedBytes = 512;
  constexpr std::size_t kLargeBytes = 64 * kMiB;
  // With bins each block is a cudaMalloc.
  const std::size_t count = (subject.has_bins ? 200'000 : 1'000'000) / (IsSimulated() ? 400 : 1);
  TimedAllocator allocator(subject, streams);
  allocator.Cycle(count, kCachedBytes, streams[0]);
  Readings readings = allocator.Report("fill");
  readings["blocks"] = static_cast<double>(count);

  allocator.StartOver();
  Blocks blocks;
  allocator.Allocate(1, kLargeBytes, streams[0], blocks);  // First, since a run of misses may empty the cache.
  allocator.Allocate(100, 4 * kKiB, streams[1], blocks);
  allocator.Allocate(100, kCachedBytes, streams[1], blocks);
  allocator.Allocate(1, kLargeBytes, streams[1], blocks);
  allocator.Free(blocks);
  readings.merge(allocator.Report("full"));
  return readings;
}

}  // namespace

std::vector<Probe> ManyBlocksProbes() {
  return {{"two-sizes", "hits of a stream that repeats n blocks of 1 MiB and n of 2 MiB, for n of 100 and 4,000",
           IsCache, AtBothSizes<RepeatTwoSizes, 100, kManyRepeated>},
          {"idle-pages", "misses under a cap that is never reached, with 10 and 1,000 idle pages of 32 MiB", IsCache,
           AtBothSizes<MissBesideIdlePages, 10, 1000>},
          {"sparse-heap", "pairs under a cap of 64 MiB, with 40 and 4,000 live blocks that lie 7 MiB apart", IsCache,
           AtBothSizes<PairAmongIslands, 40, 4000>},
          {"full-cache", "caching a million blocks (200,000 with bins), then large blocks and another stream's",
           IsCache, MissBesideFullCache}};
}

}  // namespace bench
