#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <map>
#include <thread>

#include "stress/bench/measure.hpp"
#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/bench/named.hpp"

namespace bench {
namespace {

using Action = Script::Action;

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

Sequence SequenceNamed(const std::string& name) { return Named(AllSequences(), name); }

/// What the first thread of a sequence does.
struct Tally {
  explicit Tally(const std::string& name) {
    const Sequence sequence = SequenceNamed(name);
    for (const Script::Step& step : sequence.write(1, sequence.threads).steps) {
      ++counts[step.action];
      if (step.action == Action::kFree) Free(step);
      if (step.action == Action::kAllocate) Allocate(step);
    }
  }

  void Allocate(const Script::Step& step) {
    if (!live.emplace(step.slot, step.bytes).second) FAIL("a live slot is overwritten");
    smallest = std::min(smallest, step.bytes);
    largest = std::max(largest, step.bytes);
    peak = std::max(peak, live_bytes += step.bytes);
  }

  void Free(const Script::Step& step) {
    if (live.at(step.slot) != step.bytes) FAIL("a free names another size");
    live.erase(step.slot);
    live_bytes -= step.bytes;
  }

  /// Whether its sizes stay in that range, and come within 5% of both ends.
  [[nodiscard]] bool Spans(std::size_t low, std::size_t high) const {
    return smallest >= low && smallest < low + (low / 20) && largest <= high && largest > high - (high / 20);
  }

  std::map<Action, std::size_t> counts;
  std::map<std::size_t, std::size_t> live;  // Bytes, by slot.
  std::size_t live_bytes = 0;
  std::size_t peak = 0;
  std::size_t smallest = SIZE_MAX;
  std::size_t largest = 0;
};

TEST_CASE("Sequences are what the manual says", "[sequences]") {
  SECTION("random") {
    Tally tally("random");
    CHECK(tally.live.size() == 200);
    CHECK(tally.counts[Action::kFree] == 20'000);
    CHECK(tally.counts[Action::kLaunch] == 20'200 / 8);
    CHECK(tally.counts[Action::kWait] == (20'200 / 64) + 1);
    CHECK(tally.Spans(1024, 64 * kMebibyte));
  }
  SECTION("random-8") {
    Tally tally("random-8");
    CHECK(tally.live.size() == 200 / 8);
    CHECK(tally.counts[Action::kFree] == 20'000 / 8);
  }
  SECTION("growing") {
    Tally tally("growing");
    CHECK(tally.counts[Action::kAllocate] == 697);  // 1.01 to the power of 697 is just over 1,024.
    CHECK(tally.Spans(kMebibyte, 1024 * kMebibyte));
    CHECK(tally.peak > tally.largest / 100 * 199);
  }
  SECTION("phases") {
    Tally tally("phases");
    CHECK(tally.Spans(kMebibyte / 64, 256 * kMebibyte));
    // Blocks of 143 KiB and of 3.4 MiB on average fill 1 GiB, and a hundredth of them survive.
    CHECK(tally.live.size() >= 70);
    CHECK(tally.live.size() <= 82);
    CHECK(tally.peak > 1024 * kMebibyte);
    CHECK(tally.peak <= (1024 * kMebibyte) + tally.live_bytes);
  }
  SECTION("pixel-8") {
    Tally tally("pixel-8");
    CHECK(tally.counts[Action::kAllocate] == std::size_t{200} * 37);
    CHECK(tally.counts[Action::kLaunch] == std::size_t{200} * 14);
    CHECK(tally.counts[Action::kWait] == 200 + 1);
    CHECK(tally.live.empty());
  }
  SECTION("cold-start") {
    const Tally tally(kColdStart);
    CHECK(tally.live.size() == 2000);
    CHECK(tally.Spans(256, kMebibyte));
  }
}

/// It gives out no memory, and calls `on_allocate` with the size of each request.
Subject Stub(const std::function<void(std::size_t)>& on_allocate) {
  class Hook final : public Allocator {
   public:
    explicit Hook(std::function<void(std::size_t)> call) : call_(std::move(call)) {}
    cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t /*stream*/) override {
      call_(bytes);
      *pointer = this;
      return cudaSuccess;
    }
    cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaSuccess; }

   private:
    std::function<void(std::size_t)> call_;
  };
  Subject subject;
  subject.make = [on_allocate](Memory, const Config&) { return std::make_unique<Hook>(on_allocate); };
  return subject;
}

TEST_CASE("The peak requested is what all threads held at one time", "[sequences]") {
  // The threads hold 100 and 200 bytes in turn, never together, and both keep 1 and then 2 bytes to the end.
  const auto write = [](std::uint64_t seed, std::size_t /*threads*/) {
    return Script{{{Action::kAllocate, 0, 1},
                   {Action::kAllocate, 1, seed * 100},
                   {Action::kFree, 1, seed * 100},
                   {Action::kAllocate, 1, 2}},
                  2};
  };
  std::atomic<bool> second_began{false};
  std::atomic<bool> first_is_done{false};
  const Subject subject = Stub([&](std::size_t bytes) {
    if (bytes == 200) second_began = true;
    if (bytes == 2) first_is_done = true;
    while ((bytes == 100 && !second_began) || (bytes == 200 && !first_is_done)) std::this_thread::yield();
  });
  const SequenceCase result = MeasureSequence({"turns", "", {}, 2, write}, kDeviceOnly, {&subject}, 1);
  CHECK(result.subjects.at(0).runs.at(0).peak_requested_bytes >= 202);
  CHECK(result.subjects.at(0).runs.at(0).peak_requested_bytes <= 204);
}

TEST_CASE("Subjects get the same requests, which differ from run to run", "[sequences]") {
  std::vector<std::size_t> first;
  std::vector<std::size_t> second;
  const Subject one = Stub([&](std::size_t bytes) { first.push_back(bytes); });
  const Subject other = Stub([&](std::size_t bytes) { second.push_back(bytes); });
  MeasureSequence(SequenceNamed(kColdStart), kDeviceOnly, {&one, &other}, 2);
  REQUIRE(first.size() == 4000);
  CHECK(first == second);
  CHECK_FALSE(std::equal(first.begin(), first.begin() + 2000, first.begin() + 2000));
}

TEST_CASE("Each run of a sequence has a new allocator, and leaves nothing behind", "[sequences]") {
  int made = 0;
  Subject subject = subjects::Cub();
  subject.make = [&made, make = subject.make](Memory memory, const Config& config) {
    ++made;
    return make(memory, config);
  };
  const SequenceCase result = MeasureSequence(SequenceNamed("growing"), kDeviceOnly, {&subject}, 2);
  CHECK(made == 2);
  REQUIRE(result.subjects.at(0).runs.size() == 2);
  for (const SequenceRun& run : result.subjects[0].runs) {
    CHECK(run.peak_requested_bytes == Tally("growing").peak);
    CHECK(run.peak_reserved_bytes == (1 + (2 * 2046)) * kMebibyte);  // One block of 1 MiB, and two of each bin above.
  }
  CHECK(harness::OutstandingResources().device_blocks == 0);
}

TEST_CASE("A record that a pinned miss holds up is timed", "[sequences]") {
  struct Stall final : harness::Interceptor {
    cudaError_t Before(const harness::Call& call) override {
      while (call.name == "cudaEventRecord" && missing) {
        caught = true;
        std::this_thread::yield();
      }
      return cudaSuccess;
    }
    std::atomic<bool> missing{false};
    std::atomic<bool> caught{false};
  } stall;
  const harness::ScopedInterceptor scope(stall, harness::ScopedInterceptor::Scope::kAllThreads);
  const Subject subject = Stub([&stall](std::size_t bytes) {
    if (bytes != 1024 * kMebibyte) return;
    stall.missing = true;
    while (!stall.caught) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // What is to be measured: the checks are lower bounds.
    stall.missing = false;
  });
  const MissRun run = MeasurePinnedMiss({&subject}, 1).at(0).runs.at(0);
  CHECK(run.miss_ms >= 20);
  CHECK(run.longest_record_ms >= 20);
}

}  // namespace
}  // namespace bench
