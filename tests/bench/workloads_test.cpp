#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <tuple>
#include <utility>

#include "stress/bench/measure.hpp"
#include "stress/runtime/contexts.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/allocator/fixtures.hpp"
#include "tests/bench/named.hpp"

namespace bench {
namespace {

/// Passes calls on to the driver, and notes who made them.
class Witness final : public Allocator {
 public:
  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    const std::scoped_lock lock(mutex_);
    const cudaError_t error = cudaMalloc(pointer, bytes);
    owners[*pointer] = std::this_thread::get_id();
    streams.insert(stream);
    sizes.insert(bytes);
    ++allocations;
    return error;
  }

  cudaError_t Free(int /*device*/, void* pointer) override {
    const std::scoped_lock lock(mutex_);
    if (owners.extract(pointer).mapped() == std::this_thread::get_id()) ++frees_by_owner;
    return cudaFree(pointer);
  }

  // Guarded by mutex_ while threads run.
  std::map<void*, std::thread::id> owners;
  std::set<cudaStream_t> streams;
  std::set<std::size_t> sizes;
  std::uint64_t allocations = 0;
  std::uint64_t frees_by_owner = 0;

 private:
  std::mutex mutex_;
};

/// Runs three threads, and gives the units of work that they claim.
std::uint64_t RunWitnessed(const std::string& name, Witness& witness) {
  constexpr std::size_t kThreads = 3;
  std::atomic<std::uint64_t> units{0};
  for (const Workload& workload : AllWorkloads()) {
    if (workload.name != name) continue;
    const stress::StreamSet streams(workload.count_streams(kThreads));
    const auto job = workload.make({kThreads, streams.Handles(), &witness});
    const Team::Task task = [&](Worker& worker) { return units += job->Run(worker); };
    Team(kThreads).Run(task, Seconds(0.002));
    job->Finish();
  }
  CHECK(witness.owners.empty());
  CHECK(harness::TakeViolations().empty());
  return units;
}

TEST_CASE("Workloads do the work that they claim", "[workloads]") {
  Witness witness;
  SECTION("pairs") {
    const std::uint64_t pairs = RunWitnessed("pairs", witness);
    CHECK(pairs == witness.allocations);
    CHECK(witness.streams.size() == 3);
  }
  SECTION("spaced-pairs") {
    const std::uint64_t pairs = RunWitnessed("spaced-pairs", witness);
    CHECK(pairs == witness.allocations);
    CHECK(witness.sizes.size() == kSizesInCycle);
  }
  SECTION("shared-stream") {
    const std::uint64_t pairs = RunWitnessed("shared-stream", witness);
    CHECK(pairs == witness.allocations);
    CHECK(witness.streams.size() == 1);
  }
  SECTION("steps") {
    const std::uint64_t steps = RunWitnessed("steps", witness);
    CHECK(steps * 16 == witness.allocations);
  }
  SECTION("cross-thread") {
    const std::uint64_t pairs = RunWitnessed("cross-thread", witness);
    CHECK(pairs > 0);
    CHECK(pairs <= witness.allocations);
    CHECK(witness.frees_by_owner == 0);
  }
  SECTION("over-cap") {
    const std::uint64_t pairs = RunWitnessed("over-cap", witness);
    CHECK(pairs == witness.allocations);
    CHECK(witness.sizes.size() == 13);
    CHECK(*witness.sizes.begin() == 512);
    CHECK(*witness.sizes.rbegin() == std::size_t{2} << 20U);
  }
  SECTION("pixel") {
    const std::uint64_t events = RunWitnessed(GENERATE("pixel", "pixel-blocking"), witness);
    CHECK(events * 37 == witness.allocations);
    CHECK(witness.frees_by_owner < witness.allocations);
  }
}

TEST_CASE("A case gives each subject its repeats, and leaves nothing behind", "[workloads]") {
  const std::vector<Subject> subjects = subjects::Measured();
  CasePlan plan{&AllWorkloads().front(), kDeviceOnly, 1};
  for (const Subject& subject : subjects) {
    if (subject.name == subjects::kAttached || subject.name == subjects::kCub) plan.subjects.push_back(&subject);
  }
  const Case result = MeasureCase(plan, Seconds(0.001), 3);
  REQUIRE(result.subjects.size() == 2);
  for (const Measurement& measurement : result.subjects) {
    CHECK(measurement.rates.size() == 3);
    CHECK(measurement.peak_bytes == (std::size_t{1} << 20U) - 256);  // One block of each size.
  }
  CHECK(harness::OutstandingResources().device_blocks == 0);
}

/// What a subject is asked in a case of one thread. It gives out no memory.
struct Requests {
  Requests(const std::string& name, bool has_free_idle) {
    struct Listener final : Allocator {
      explicit Listener(Requests& target) : heard(target) {}
      cudaError_t Allocate(void** /*pointer*/, std::size_t /*bytes*/, cudaStream_t stream) override {
        heard.streams.insert(stream);
        return cudaSuccess;
      }
      cudaError_t Free(int /*device*/, void* /*pointer*/) override { return Hear("Free"); }
      cudaError_t FreeIdle(void* /*pointer*/) override { return Hear("FreeIdle"); }
      cudaError_t Hear(const char* call) {
        heard.frees.insert(call);
        return cudaSuccess;
      }
      Requests& heard;
    };
    Subject subject;
    subject.has_free_idle = has_free_idle;
    subject.make = [this](Memory, const Config& given) {
      config = given;
      return std::make_unique<Listener>(*this);
    };
    const Workload workload = Named(AllWorkloads(), name);
    MeasureCase({&workload, kDeviceOnly, 1, {&subject}}, Seconds(0.001), 1);
  }

  Config config;
  std::set<cudaStream_t> streams;
  std::set<std::string> frees;
};

TEST_CASE("Workloads use the streams, frees and settings that they claim", "[workloads]") {
  CHECK(Requests("legacy-stream", false).streams == std::set<cudaStream_t>{nullptr});
  for (const char* name : {"per-thread", "per-thread-ring"}) {
    CHECK(Requests(name, false).streams == std::set<cudaStream_t>{cudaStreamPerThread});
  }
  CHECK(Requests("idle-pairs", true).frees == std::set<std::string>{"FreeIdle"});
  CHECK(Requests("idle-pairs", false).frees == std::set<std::string>{"Free"});
  CHECK(Requests("pairs", true).frees == std::set<std::string>{"Free"});

  const auto settings = [](const auto& of) {
    return std::tuple(of.bin_growth, of.min_bin, of.max_bin, of.max_cached_bytes);
  };
  CHECK(settings(Requests("over-cap", false).config) == settings(caching_allocator::Options{}));
}

/// Gives out no memory, and takes no time but for its very first allocation.
class SlowStarter final : public Allocator {
 public:
  explicit SlowStarter(std::chrono::microseconds first) : delay_(first) {}
  cudaError_t Allocate(void** /*pointer*/, std::size_t /*bytes*/, cudaStream_t /*stream*/) override {
    if (delay_.count() != 0) WorkFor(std::exchange(delay_, {}));
    return cudaSuccess;
  }
  cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaSuccess; }

 private:
  std::chrono::microseconds delay_;
};

Measurement MeasureSlowStarter(const std::string& name, std::chrono::microseconds first) {
  Subject subject;
  subject.make = [first](Memory, const Config&) { return std::make_unique<SlowStarter>(first); };
  const Workload workload = Named(AllWorkloads(), name);
  return MeasureCase({&workload, kDeviceOnly, 1, {&subject}}, Seconds(0.001), 3).subjects.at(0);
}

// A busy machine only lengthens times, so these two hold on any.
TEST_CASE("The longest call covers a thread's first allocation", "[workloads]") {
  const Measurement row = MeasureSlowStarter("pairs", std::chrono::milliseconds(50));
  CHECK(row.longest_ns >= 49e6);
  CHECK(row.longest_ns >= row.longest_warm_ns);
  CHECK(row.longest_warm_ns >= row.p999_ns);
  CHECK(row.p999_ns >= row.p99_ns);
}

TEST_CASE("spaced-pairs works for 20 microseconds after each pair", "[workloads]") {
  for (const double rate : MeasureSlowStarter("spaced-pairs", {}).rates) CHECK(rate <= 50'000);
}

TEST_CASE("CPU time is counted for each unit, and that of waiting apart", "[workloads]") {
  const auto burn = [] {
    const auto until = CpuTime(CLOCK_THREAD_CPUTIME_ID) + std::chrono::milliseconds(4);
    while (CpuTime(CLOCK_THREAD_CPUTIME_ID) < until) {
    }
    return cudaSuccess;
  };
  const Team::Task task = [&burn](Worker& worker) -> std::uint64_t {
    burn();
    worker.WaitForGpu(burn);
    return 4;
  };
  const auto before = CpuTime(CLOCK_PROCESS_CPUTIME_ID);
  const Window window = Team(2).Run(task, Seconds(0));
  CHECK(window.waiting_cpu_ns >= 1e6);
  CHECK(window.cpu_ns - window.waiting_cpu_ns > 0.5e6);
  CHECK(window.cpu_ns * 8 <= static_cast<double>((CpuTime(CLOCK_PROCESS_CPUTIME_ID) - before).count()));
}

TEST_CASE("Only the waiting subject takes a busy block instead of growing", "[workloads]") {
  using allocator_test::Calls;
  const std::string name = GENERATE(subjects::kHardened, subjects::kWaiting);
  const auto allocator = Named(subjects::Measured(), name).make(Memory::kDevice, Config{});
  const std::array<test::Stream, 2> streams;
  harness::Gate gate(streams[0]);
  const Calls calls(Calls::Once("cudaEventSynchronize", [&] { gate.Open(); }));
  for (const cudaStream_t stream : streams) Free(*allocator, Allocate(*allocator, 256, stream));
  CHECK(allocator->Measure().peak == (name == subjects::kWaiting ? 256 : 512));
}

TEST_CASE("Workers have a context before their first call", "[workloads]") {
  std::atomic<int> with_context{0};
  const Team::Task task = [&](Worker& /*worker*/) -> std::uint64_t {
    if (harness::CurrentContext() != nullptr) ++with_context;
    return 1;
  };
  Team(3).Run(task, Seconds(0.001));
  CHECK(with_context == 3);
}

TEST_CASE("A failure on a worker reaches the caller", "[workloads]") {
  const Team::Task task = [](Worker& worker) -> std::uint64_t {
    Require(worker.Index() == 1 ? cudaErrorMemoryAllocation : cudaSuccess, "an allocation");
    return 1;
  };
  CHECK_THROWS_WITH(Team(2).Run(task, Seconds(0.001)), "an allocation failed: cudaErrorMemoryAllocation");
}

}  // namespace
}  // namespace bench
