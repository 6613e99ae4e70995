#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "stress/bench/bytes.hpp"
#include "stress/bench/call_times.hpp"
#include "stress/bench/probe.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/bench/named.hpp"

namespace bench::costs_test {

/// What one allocator was asked to do.
struct Requests {
  std::size_t cap = 0;
  std::size_t free_at_start = 0;
  std::map<std::size_t, std::size_t> by_size;
  std::map<cudaStream_t, std::size_t> by_stream;
  std::size_t first_bytes = 0;  // Of each stream's first request, together.
  std::size_t live_bytes = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t refused = 0;
};

/// It refuses requests above `largest`, and passes the others on.
class Witness final : public Allocator {
 public:
  Witness(std::unique_ptr<Allocator> inner, Requests& requests, std::size_t largest)
      : inner_(std::move(inner)), largest_(largest), requests_(requests) {}

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    const cudaError_t error = bytes > largest_ ? cudaErrorMemoryAllocation : inner_->Allocate(pointer, bytes, stream);
    const std::scoped_lock lock(mutex_);
    ++requests_.by_size[bytes];
    if (++requests_.by_stream[stream] == 1) requests_.first_bytes += bytes;
    if (error != cudaSuccess) ++requests_.refused;
    if (error == cudaSuccess) requests_.live_bytes += bytes;
    requests_.peak_live_bytes = std::max(requests_.peak_live_bytes, requests_.live_bytes);
    return error;
  }
  cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaErrorNotSupported; }
  cudaError_t FreeBlock(const Block& block) override {
    const cudaError_t error = inner_->FreeBlock(block);
    const std::scoped_lock lock(mutex_);
    requests_.live_bytes -= block.bytes;
    return error;
  }

 private:
  const std::unique_ptr<Allocator> inner_;
  const std::size_t largest_;
  std::mutex mutex_;  // Guards requests_.
  Requests& requests_;
};

struct Witnessed {
  Readings readings;
  std::deque<Requests> allocators;
};

/// It also checks that the probe gives everything back.
Witnessed RunWitnessed(const std::string& probe, const std::string& name, std::size_t largest = SIZE_MAX) {
  Witnessed run;
  Subject subject = Named(subjects::Measured(), name);
  REQUIRE(Named(AllProbes(), probe).admits(subject));
  subject.make = [&run, largest, make = subject.make](Memory memory, const Config& config) {
    Requests& requests = run.allocators.emplace_back();
    requests.cap = config.max_cached_bytes;
    std::size_t total = 0;
    Require(cudaMemGetInfo(&requests.free_at_start, &total), "cudaMemGetInfo");
    return std::make_unique<Witness>(make(memory, config), requests, largest);
  };
  run.readings = Named(AllProbes(), probe).run(subject, stress::StreamSet(2).Handles());
  for (const Requests& requests : run.allocators) CHECK(requests.live_bytes == 0);
  CHECK(harness::OutstandingResources().device_blocks == 0);
  CHECK(harness::TakeViolations().empty());
  return run;
}

void CheckTimes(const Readings& readings, std::initializer_list<std::string> suffixes) {
  for (const std::string& suffix : suffixes) {
    CAPTURE(suffix);
    CHECK(readings.at("allocate_us" + suffix) <= readings.at("allocate_max_us" + suffix));
    CHECK(readings.at("free_us" + suffix) <= readings.at("free_max_us" + suffix));
  }
}

using Sizes = std::map<std::size_t, std::size_t>;

TEST_CASE("The times of calls give their mean and their longest", "[probes]") {
  CallTimes times;
  Readings readings;
  times.Report("free", "@7", readings);
  CHECK(readings.empty());
  times += {3, 30, 20};
  times += {1, 2, 2};
  times.Report("free", "@7", readings);
  CHECK(readings == Readings{{"free_us@7", 8}, {"free_max_us@7", 20}});
  CHECK(times.Time([] { return cudaErrorNotReady; }) == cudaErrorNotReady);
  CHECK(times.calls == 5);
}

TEST_CASE("two-sizes has all its blocks live at once, and times as many calls at each size", "[probes]") {
  const Witnessed run = RunWitnessed("two-sizes", subjects::kHeap);
  CheckTimes(run.readings, {"@100", "@200"});
  REQUIRE(run.allocators.size() == 2);
  CHECK(run.allocators[0].peak_live_bytes == 300 * kMiB);
  CHECK(run.allocators[1].peak_live_bytes == 600 * kMiB);
  CHECK(run.allocators[0].by_size == Sizes{{kMiB, 200 + 600}, {2 * kMiB, 200 + 600}});
  CHECK(run.allocators[1].by_size == Sizes{{kMiB, 400 + 600}, {2 * kMiB, 400 + 600}});
}

TEST_CASE("idle-pages misses under a cap that it never reaches", "[probes]") {
  const Witnessed run = RunWitnessed("idle-pages", subjects::kHeap);
  CheckTimes(run.readings, {"@10", "@50"});
  const Requests& many = run.allocators.at(1);
  CHECK(many.peak_live_bytes == 1600 * kMiB);
  CHECK(many.cap == 1024 * kGiB);
  CHECK(many.by_size.at(768 * kKiB) == 200);
}

TEST_CASE("sparse-heap makes pairs whose sizes do not repeat, under a small cap", "[probes]") {
  const Witnessed run = RunWitnessed("sparse-heap", subjects::kHeap);
  CheckTimes(run.readings, {"@40", "@200"});
  const Requests& many = run.allocators.at(1);
  CHECK(many.peak_live_bytes == 1600 * kMiB);
  CHECK(many.cap == 64 * kMiB);
  CHECK(many.by_size.size() == 2 + 50);
}

TEST_CASE("full-cache fills one stream's cache, and then uses both streams", "[probes]") {
  const auto [name, blocks] = GENERATE(std::pair{subjects::kHeap, 2500U}, std::pair{subjects::kHardened, 500U});
  const Witnessed run = RunWitnessed("full-cache", name);
  CheckTimes(run.readings, {"@fill", "@full"});
  CHECK(run.readings.at("blocks") == blocks);
  CHECK(run.allocators.at(0).by_size == Sizes{{512, blocks + 100}, {4 * kKiB, 100}, {64 * kMiB, 2}});
  std::set<std::size_t> by_stream;
  for (const auto& [stream, count] : run.allocators.at(0).by_stream) by_stream.insert(count);
  CHECK(by_stream == std::set<std::size_t>{201, blocks + 1});
}

TEST_CASE("shortage asks for more than is left, although its live blocks fit", "[probes]") {
  const Witnessed run = RunWitnessed("shortage", GENERATE(subjects::kHardened, subjects::kHeap, subjects::kCubPatched));
  CheckTimes(run.readings, {""});
  const Requests& requests = run.allocators.at(0);
  CHECK(requests.cap == SIZE_MAX);
  CHECK(requests.free_at_start == 512 * kMiB);
  CHECK(requests.by_stream.size() == 128);
  CHECK(requests.first_bytes > 900 * kMiB);
  CHECK(requests.by_size.rbegin()->first <= 16 * kMiB);
  CHECK(requests.peak_live_bytes <= 256 * kMiB);
}

TEST_CASE("shortage counts each allocation that fails, and goes on", "[probes]") {
  const Witnessed run = RunWitnessed("shortage", subjects::kHardened, 4 * kMiB);
  const Requests& requests = run.allocators.at(0);
  std::size_t allocations = 0;
  for (const auto& [bytes, count] : requests.by_size) allocations += count;
  CHECK(requests.refused > 0);
  CHECK(run.readings.at("failures") == static_cast<double>(requests.refused));
  CHECK(run.readings.at("allocations") == static_cast<double>(allocations));
}

}  // namespace bench::costs_test
