// The two delays that end by the clock, on the proof's clock: the heap's pause, and a free's stepping aside.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_container_properties.hpp>
#include <chrono>
#include <functional>
#include <future>
#include <string_view>
#include <thread>
#include <utility>

#include "tests/proof/scripts.hpp"
#include "tests/support/runtime.hpp"

namespace proof {
namespace {

using std::chrono::microseconds;
using namespace std::chrono_literals;

constexpr microseconds kNap{50};

// While it lives, each sleep lasts as long as it asks to.
class Stopwatch : public Probe {
 public:
  explicit Stopwatch(Fixture& fixture) : fixture_(fixture) { fixture_.SetMeddler(this); }
  ~Stopwatch() override { fixture_.SetMeddler(nullptr); }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

  // In microseconds. Also checks that the step holds no mutex while it sleeps.
  microseconds::rep Time(const std::function<void()>& step) {
    const auto start = StageTime();
    step();
    CHECK(sleeps_with_mutex_ == 0);
    return std::chrono::duration_cast<microseconds>(StageTime() - start).count();
  }

  void AfterLock(const void* /*mutex*/) override { ++Mutexes(); }
  void AfterUnlock(const void* /*mutex*/) override { --Mutexes(); }
  void BeforeSleep() override {
    sleeps_with_mutex_ += Mutexes() != 0 ? 1 : 0;
    if (before_sleep) before_sleep();
  }

  std::function<void()> before_sleep;

 private:
  static int& Mutexes() {
    thread_local int held = 0;
    return held;
  }

  Fixture& fixture_;
  const harness::ScopedValue<std::chrono::nanoseconds> punctual_{shortest_sleep, 0ns};
  int sleeps_with_mutex_ = 0;
};

// Another thread's step, which stays in one call of the driver until End.
class StarvedCall final : public Stopwatch {
 public:
  StarvedCall(Fixture& fixture, std::string_view name, void (*step)(Fixture&)) : Stopwatch(fixture), name_(name) {
    thread_ = std::thread([this, &fixture, step] {
      fixture.RunUntilThreadExits(step);
      if (!has_begun_) GiveUp("the step did not make the call that was to be starved");
    });
    begun_.get_future().wait();
  }
  ~StarvedCall() override { End(); }
  StarvedCall(const StarvedCall&) = delete;
  StarvedCall& operator=(const StarvedCall&) = delete;

  void End() {
    if (!thread_.joinable()) return;
    ended_.set_value();
    thread_.join();
  }

  cudaError_t Before(const harness::Call& call) override {
    if (call.name != name_ || std::exchange(has_begun_, true)) return cudaSuccess;
    begun_.set_value();
    ended_.get_future().wait();
    return cudaSuccess;
  }

 private:
  const std::string_view name_;
  bool has_begun_ = false;
  std::promise<void> begun_;
  std::promise<void> ended_;
  std::thread thread_;
};

void Miss(Fixture& f) { f.Allocate(f.far, kLarge); }
void FirstFree(Fixture& f) { f.Free(f.Allocate(f.far)); }

struct Starving {
  Variant variant;
  std::string_view call;
  void (*step)(Fixture&);
};

// `x` is live on `a`, whose cache has an event to spare.
void HoldXOnA(Fixture& f) {
  IdleOnA(f);
  f.x = f.Allocate(f.a);
}

TEST_CASE("A free steps aside for 1 ms in every 4 once a driver call has taken 0.2 ms", "[delays]") {
  test::SkipUnlessSimulated();
  const Starving starving =
      GENERATE(Starving{{Memory::kDevice}, "cudaMalloc", Miss}, Starving{{Memory::kPinned}, "cudaHostAlloc", Miss},
               Starving{{Memory::kDevice, false, Source::kPages, kPageUnit}, "cuMemCreate", Miss},
               Starving{{Memory::kDevice}, "cudaEventCreateWithFlags", FirstFree});
  // A fixture starts at the beginning of a window.
  const auto [taken, sleep] =
      GENERATE(table<int, int>({{0, 0}, {199, 0}, {200, 800}, {900, 100}, {1000, 0}, {3999, 0}, {4000, 1000}}));
  CAPTURE(starving.call, taken);
  Fixture f(starving.variant, FixtureOptions());
  HoldXOnA(f);
  {
    StarvedCall starved(f, starving.call, starving.step);
    AdvanceStageTime(microseconds(taken));
    CHECK(starved.Time([&] { FreeX(f); }) == sleep);
  }
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

TEST_CASE("Who steps aside for a starved call, and until when", "[delays]") {
  test::SkipUnlessSimulated();
  Fixture f({Memory::kDevice}, FixtureOptions());
  HoldXOnA(f);
  f.Attach(f.b);
  f.y = f.Allocate(f.b);
  {
    StarvedCall starved(f, "cudaMalloc", Miss);
    AdvanceStageTime(200us);
    SECTION("not a free on an attached stream") {
      CHECK(starved.Time([&] { f.Free(f.y); }) == 0);
    }
    SECTION("not FreeIdle") {
      CHECK(starved.Time([&] { FreeXIdle(f); }) == 0);
    }
    SECTION("not an allocation") {
      CHECK(starved.Time([&] { f.Allocate(f.a); }) == 0);
    }
    SECTION("not a free after the call") {
      starved.End();
      CHECK(starved.Time([&] { FreeX(f); }) == 0);
    }
    SECTION("FreeAsync") {
      CHECK(starved.Time([&] { f.FreeAsync(f.x, f.a); }) == 800);
    }
    SECTION("a free, until the call ends") {
      starved.before_sleep = [&] { starved.End(); };
      CHECK(starved.Time([&] { FreeX(f); }) == kNap.count());
    }
    SECTION("a free, only once if it wakes in the next window") {
      starved.before_sleep = [] { AdvanceStageTime(4ms - kNap); };
      CHECK(starved.Time([&] { FreeX(f); }) == 4000);
    }
  }
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

TEST_CASE("The heap's pause lasts until memory falls free or its time is up, and is rationed", "[delays]") {
  test::SkipUnlessSimulated();
  Options options = FixtureOptions();
  options.growth_pause_us = 500;
  Fixture f({Memory::kDevice, false, Source::kPages, kPageUnit}, options);
  PendingOnA(f);
  {
    Stopwatch stopwatch(f);
    const auto miss = [&] { return stopwatch.Time([&] { f.y = f.Allocate(f.b); }); };
    SECTION("memory falls free") {
      stopwatch.before_sleep = [&] { f.Synchronize(f.a); };
      CHECK(miss() == kNap.count());
      CHECK(f.y == f.x);
    }
    SECTION("none does") {
      const auto time_of_many_misses = [&] {
        microseconds::rep total = 0;
        for (int count = 0; count < 20; ++count) total += miss();
        return total;
      };
      CHECK(time_of_many_misses() == 5 * 500);
      AdvanceStageTime(256 * 500us);
      CHECK(time_of_many_misses() == 500);
    }
  }
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

}  // namespace
}  // namespace proof
