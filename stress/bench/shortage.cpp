// Whether threads that are short of memory take turns.
#include "stress/bench/bytes.hpp"
#include "stress/bench/call_times.hpp"
#include "stress/bench/kernel.hpp"
#include "stress/bench/probe.hpp"
#include "stress/bench/team.hpp"
#include "stress/common/random.hpp"
#include "stress/runtime/work.hpp"

namespace bench {
namespace {

constexpr std::size_t kShortThreads = 16;
constexpr std::size_t kBytesLeft = 512 * kMiB;
// A thread has one live block at a time, so the live blocks need at most half of what is left.
constexpr std::size_t kLargestRequest = kBytesLeft / 2 / kShortThreads;
// A stream may reuse a block that its own kernel still has, so only more streams can ask for more memory. Together
// these ask for about twice what is left.
constexpr std::size_t kStreamsOfThread = 8;

using Ballast = std::unique_ptr<void, cudaError_t (*)(void*)>;

Ballast TakeAllButBytesLeft() {
  std::size_t free = 0;
  std::size_t total = 0;
  Require(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  if (free < kBytesLeft) throw std::runtime_error("shortage needs 512 MiB of free device memory");
  void* pointer = nullptr;
  Require(cudaMalloc(&pointer, free - kBytesLeft), "taking most of the device's memory");
  return {pointer, cudaFree};
}

struct alignas(kCacheLine) ShortageTally {
  CallTimes allocations;
  CallTimes frees;
  double failures = 0;

  void UseBlock(Allocator& allocator, Block block) {
    const cudaError_t error =
        allocations.Time([&] { return allocator.Allocate(&block.pointer, block.bytes, block.stream); });
    if (RanOutOfMemory(error)) {
      ++failures;
      return;
    }
    LaunchKernel(block.stream, std::chrono::milliseconds(1));
    Require(frees.Time([&] { return allocator.FreeBlock(block); }), "a free");
  }
};

Readings Summarize(const std::vector<ShortageTally>& tallies) {
  ShortageTally all;
  for (const ShortageTally& tally : tallies) {
    all.allocations += tally.allocations;
    all.frees += tally.frees;
    all.failures += tally.failures;
  }
  Readings readings{{"allocations", all.allocations.calls}, {"failures", all.failures}};
  all.allocations.Report("allocate", "", readings);
  all.frees.Report("free", "", readings);
  return readings;
}

Readings RunShortage(const Subject& subject, const std::vector<cudaStream_t>& /*streams*/) {
  harness::SimulateLag(/*seed=*/1);  // A simulated kernel otherwise ends at once.
  const stress::StreamSet streams(kShortThreads * kStreamsOfThread);
  WarmStreams(streams.Handles());
  const Ballast ballast = TakeAllButBytesLeft();
  const std::unique_ptr<Allocator> allocator = MakeAllocator(subject, Memory::kDevice, streams.Handles());
  std::vector<ShortageTally> tallies(kShortThreads);
  const auto work = [&](Worker& worker) {
    stress::Random random(worker.Index() + 1);
    std::uint64_t steps = 0;
    do {
      const cudaStream_t stream = streams.Handles()[(worker.Index() * kStreamsOfThread) + (steps % kStreamsOfThread)];
      stress::Synchronize(stream);  // So a stream never has more than one kernel queued.
      tallies[worker.Index()].UseBlock(*allocator, {nullptr, kMiB + random.Below(kLargestRequest - kMiB), stream});
    } while (++steps < kStreamsOfThread || worker.Running());
    return steps;
  };
  Team(kShortThreads).Run(work, Seconds(IsSimulated() ? 0.05 : 1));
  Require(cudaDeviceSynchronize(), "waiting for the device");
  return Summarize(tallies);
}

// CUB's race would end the run: one thread's flush destroys an event that another thread's free is about to record.
bool SurvivesShortage(const Subject& subject) { return IsCache(subject) && subject.name != subjects::kCub; }

}  // namespace

Probe ShortageProbe() {
  return {"shortage", "16 threads whose queued kernels need twice the 512 MiB that are left", SurvivesShortage,
          RunShortage};
}

}  // namespace bench
