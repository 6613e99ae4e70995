#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <set>
#include <utility>

#include "stress/bench/measure.hpp"
#include "stress/common/random.hpp"
#include "stress/runtime/runtime.hpp"
#include "stress/subjects/hardened.hpp"
#include "tests/bench/named.hpp"

namespace bench {
namespace {

/// Passes calls on, and notes which worker made them, and on which stream. One thread plays all the workers.
class TurnsLedger final : public Allocator {
 public:
  static constexpr std::size_t kOncePerEvent = 3'600'000;

  explicit TurnsLedger(Allocator& inner) : inner_(inner) {}

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    const cudaError_t error = inner_.Allocate(pointer, bytes, stream);
    owners[*pointer] = worker;
    peak_bytes = std::max(peak_bytes, live_bytes_ += bytes);
    ++allocations;
    if (bytes == kOncePerEvent) {
      ++events;
      ++events_by_stream[stream];
      if (!main_streams_.insert(stream).second) ++events_on_a_lent_stream;
    }
    return error;
  }

  cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaErrorNotSupported; }
  cudaError_t FreeBlock(const Block& block) override {
    if (owners.extract(block.pointer).mapped() != worker) ++frees_by_others;
    live_bytes_ -= block.bytes;
    if (block.bytes == kOncePerEvent) main_streams_.erase(block.stream);
    return inner_.FreeBlock(block);
  }

  std::size_t worker = 0;
  std::map<void*, std::size_t> owners;
  std::map<cudaStream_t, std::size_t> events_by_stream;
  std::size_t events = 0;
  std::size_t events_on_a_lent_stream = 0;
  std::size_t allocations = 0;
  std::size_t frees_by_others = 0;
  std::size_t peak_bytes = 0;

 private:
  Allocator& inner_;
  std::set<cudaStream_t> main_streams_;
  std::size_t live_bytes_ = 0;
};

TEST_CASE("pixel-turns has the real program's shape", "[workloads]") {
  constexpr std::size_t kWorkers = 16;
  constexpr std::size_t kTurns = 600;
  const Workload workload = Named(AllWorkloads(), "pixel-turns");
  const stress::StreamSet streams(workload.count_streams(kWorkers));
  const auto bins = Named(subjects::Measured(), subjects::kHardened).make(Memory::kDevice, Config{});
  TurnsLedger ledger(*bins);
  const auto job = workload.make({kWorkers, streams.Handles(), &ledger});

  // A worker that is stopped takes one turn. So the seed, and not the scheduler, decides whose turn it is.
  const std::atomic<bool> stopped{true};
  stress::Random random(1);
  std::size_t claimed = 0;
  for (std::size_t turn = 0; turn < kTurns; ++turn) {
    ledger.worker = random.Below(kWorkers);
    Worker worker(ledger.worker, stopped, nullptr);
    claimed += job->Run(worker);
  }
  job->Finish();

  CHECK(ledger.owners.empty());
  CHECK(harness::TakeViolations().empty());
  CHECK(ledger.allocations == ledger.events * 37);
  CHECK(std::clamp(claimed, ledger.events * 9 / 10, ledger.events * 11 / 10) == claimed);
  CHECK(job->PeakRequested() == ledger.peak_bytes);

  // In the program, each of 39 streams is some events' main one, and other threads free 58% of the device blocks.
  CHECK(ledger.events_by_stream.size() == 41);
  CHECK(ledger.events_on_a_lent_stream == 0);
  const std::size_t percent_by_others = 100 * ledger.frees_by_others / ledger.allocations;
  CHECK(percent_by_others >= 55);
  CHECK(percent_by_others <= 61);

  // Its own stream's cache serves 9 to 15% of its allocations. The bound leaves room for changes to the allocator.
  CHECK(subjects::StatisticsOf(*bins).devices.at(0).same_stream_hits < ledger.allocations / 5);
}

TEST_CASE("A case gives the peak requested, and the own-stream hits of our allocators", "[workloads]") {
  /// Each window begins with an empty cache, and so misses once. The first then hits 103 times, and the others 3.
  struct Misser final : Job {
    explicit Misser(Stage given) : stage(std::move(given)) {}
    std::uint64_t Run(Worker& worker) override {
      Require(stage.device->FreeAllCached(), "a flush");
      for (int left = std::exchange(pairs, 4); left > 0; --left) {
        worker.Free(*stage.device, worker.Allocate(*stage.device, 1000, stage.streams[0]));
      }
      return 1;
    }
    [[nodiscard]] std::optional<std::size_t> PeakRequested() const override { return 1000; }
    const Stage stage;
    int pairs = 104;
  };
  Workload workload;
  workload.make = [](const Stage& stage) -> std::unique_ptr<Job> { return std::make_unique<Misser>(stage); };
  const Subject ours = Named(subjects::Measured(), subjects::kHardened);
  const Subject cub = Named(subjects::Measured(), subjects::kCub);
  const Case result = MeasureCase({&workload, kDeviceOnly, 1, {&ours, &cub}}, Seconds(0.001), 2);
  CHECK(result.subjects.at(0).own_stream_share == 0.75);
  CHECK_FALSE(result.subjects.at(1).own_stream_share.has_value());
  for (const Measurement& row : result.subjects) CHECK(row.peak_requested_bytes == 1000);
}

}  // namespace
}  // namespace bench
