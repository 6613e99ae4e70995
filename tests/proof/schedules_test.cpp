// Every order in which the threads of each race case can take turns, up to a bound on preemptions.
#include <algorithm>
#include <catch2/catch_get_random_seed.hpp>
#include <iostream>
#include <map>
#include <optional>

#include "tests/proof/effort.hpp"
#include "tests/proof/explorer.hpp"
#include "tests/proof/race_cases.hpp"
#include "tests/support/runtime.hpp"

namespace proof {
namespace {

constexpr int kUnbounded = 1000;

struct Findings {
  std::size_t schedules = 0;
  std::map<std::string, std::string> problems;  // Each with the first schedule that shows it.
};

// With no subject, of this project's allocators.
Findings Explore(const RaceCase& race, const Variant& variant, Bound bound, const subjects::Subject* other = nullptr) {
  Options options = FixtureOptions();
  if (race.configure != nullptr) race.configure(options);
  const subjects::Config config{options.bin_growth, options.min_bin, options.max_bin, options.max_cached_bytes};
  Findings findings;
  Explorer explorer(bound);
  do {
    std::optional<Fixture> fixture;
    other != nullptr ? fixture.emplace(variant, other->make(variant.memory, config))
                     : fixture.emplace(variant, options);
    race.prepare(*fixture);
    std::vector<std::function<void()>> threads;
    threads.reserve(race.threads.size());
    for (const auto script : race.threads)
      threads.emplace_back([script, &fixture] { fixture->RunUntilThreadExits(script); });
    fixture->SetMeddler(&explorer);
    explorer.Run(threads);
    for (const std::string& problem : fixture->Conclude()) findings.problems.emplace(problem, explorer.Schedule());
    ++findings.schedules;
  } while (explorer.Advance());
  return findings;
}

// Effort                                   0     1     2
// Two threads, at CUDA calls               1     2     3
// Three threads, at CUDA calls             0     1     2
// Two threads, at CUDA calls and locks     -     1     2
// Three threads, at CUDA calls and locks   -     -     1
std::vector<Bound> BoundsFor(const RaceCase& race) {
  const int preemptions = Effort() + (race.threads.size() == 2 ? 1 : 0);
  if (preemptions < 2) return {{preemptions, false}};
  return {{preemptions, false}, {preemptions - 1, true}};
}

std::size_t CheckAllSchedules(const RaceCase& race, const std::vector<Variant>& variants,
                              const std::vector<Bound>& bounds) {
  std::size_t schedules = 0;
  for (const Variant& variant : variants) {
    INFO(race.name << " (" << variant.Name() << ")");
    for (const Bound& bound : bounds) {
      const Findings findings = Explore(race, variant, bound);
      for (const auto& [problem, schedule] : findings.problems) FAIL_CHECK(schedule << problem);
      CHECK(findings.schedules >= race.threads.size());
      schedules += findings.schedules;
    }
  }
  return schedules;
}

TEST_CASE("No schedule at all breaks a free that races an allocation, a migration or a flush", "[schedules]") {
  test::SkipUnlessSimulated();
  std::size_t schedules = 0;
  std::size_t turn = Catch::getSeed();
  for (const RaceCase& race : {FreeAgainstAllocate(), FreeAgainstMigration(), FreeAgainstFlush()}) {
    schedules += CheckAllSchedules(race, BinVariants(), {{kUnbounded, /*at_locks=*/Effort() > 0}});
    // The heap takes so many more locks that their orders are beyond counting.
    schedules += CheckAllSchedules(race, SampleOfHeapVariants(race.suits, turn++), {{kUnbounded, /*at_locks=*/false}});
  }
  std::cout << "Ran all " << schedules << " schedules of the three core races\n";
}

TEST_CASE("No schedule within the preemption bound breaks an invariant", "[schedules]") {
  test::SkipUnlessSimulated();
  std::size_t schedules = 0;
  std::size_t turn = Catch::getSeed();
  for (const RaceCase& race : RaceCases()) {
    schedules += CheckAllSchedules(race, BinVariants(race.suits), BoundsFor(race));
    schedules += CheckAllSchedules(race, SampleOfHeapVariants(race.suits, turn++), BoundsFor(race));
  }
  std::cout << "Ran " << schedules << " schedules of " << RaceCases().size() << " races at effort " << Effort() << '\n';
}

// A thread that blocked in a mutex which the explorer cannot see would never give up its turn.
TEST_CASE("The probe sees the mutexes of the warm path", "[explorer]") {
  struct Counter final : Probe {
    void BeforeLock(const void* /*mutex*/) override { ++awaited; }
    void AfterLock(const void* /*mutex*/) override { ++locked; }
    void AfterUnlock(const void* /*mutex*/) override { ++unlocked; }
    int awaited = 0;
    int locked = 0;
    int unlocked = 0;
  } counter;
  Fixture fixture({Memory::kDevice, /*attached=*/true}, FixtureOptions());
  fixture.LeaveIdle(fixture.a);
  fixture.SetMeddler(&counter);
  fixture.LeaveIdle(fixture.a);
  fixture.SetMeddler(nullptr);
  CHECK(counter.awaited >= 2);
  CHECK(counter.locked == counter.awaited);
  CHECK(counter.unlocked == counter.awaited);
  CHECK(fixture.Conclude().empty());
}

TEST_CASE("The explorer runs each interleaving once", "[explorer]") {
  const auto orders = [](std::size_t threads, int steps, int preemptions) {
    std::vector<std::string> seen;
    Explorer explorer({preemptions, false});
    do {
      std::string order;
      std::vector<std::function<void()>> bodies;
      for (char name = 'a'; bodies.size() < threads; ++name) {
        bodies.emplace_back([&, name] {
          for (int step = 0; step < steps; ++step) {
            explorer.BeforeStep();
            order += name;
          }
        });
      }
      explorer.Run(bodies);
      seen.push_back(order);
    } while (explorer.Advance());
    CHECK(std::set<std::string>(seen.begin(), seen.end()).size() == seen.size());
    return seen.size();
  };
  CHECK(orders(2, 4, kUnbounded) == 70);  // 8! / (4! 4!)
  CHECK(orders(3, 2, kUnbounded) == 90);  // 6! / (2! 2! 2!)
  CHECK(orders(3, 2, 0) == 6);            // 3!
  CHECK(orders(2, 4, 1) == 8);            // Either starts, and gives way after one to four steps.
}

TEST_CASE("One preemption exposes an unlock before the record", "[explorer]") {
  test::SkipUnlessSimulated();
  const auto finds = [](const subjects::Subject& subject, const RaceCase& race, Memory memory, int preemptions,
                        std::string_view problem) {
    const Findings findings = Explore(race, {memory, false}, {preemptions, false}, &subject);
    return std::any_of(findings.problems.begin(), findings.problems.end(),
                       [problem](const auto& found) { return found.first == problem; });
  };
  constexpr std::string_view kEventDestroyed = "cudaEventRecord on a destroyed event";

  SECTION("in the reference pair") {
    CHECK(finds(subjects::SingleLockRacy(), FreeAgainstAllocate(), Memory::kDevice, 1, kOfferedInUse));
    CHECK_FALSE(finds(subjects::SingleLockRacy(), FreeAgainstAllocate(), Memory::kDevice, 0, kOfferedInUse));
    CHECK_FALSE(finds(subjects::SingleLock(), FreeAgainstAllocate(), Memory::kDevice, kUnbounded, kOfferedInUse));
    CHECK(finds(subjects::SingleLockRacy(), FreeAgainstMigration(), Memory::kPinned, 1, kEventDestroyed));
    CHECK_FALSE(finds(subjects::SingleLock(), FreeAgainstMigration(), Memory::kPinned, kUnbounded, kEventDestroyed));
    // Its flush holds its one mutex.
    CHECK(finds(subjects::SingleLock(), FreeAgainstFlush(), Memory::kDevice, 0, kSlowUnderLock));
  }
  SECTION("in CUB") {
    const subjects::Subject patched = subjects::CubPatched();
    if (!patched.unavailable.empty()) SKIP(patched.unavailable);
    CHECK(finds(subjects::Cub(), FreeAgainstAllocate(), Memory::kDevice, 1, kOfferedInUse));
    CHECK_FALSE(finds(subjects::Cub(), FreeAgainstAllocate(), Memory::kDevice, 0, kOfferedInUse));
    CHECK_FALSE(finds(patched, FreeAgainstAllocate(), Memory::kDevice, kUnbounded, kOfferedInUse));
  }
}

}  // namespace
}  // namespace proof
