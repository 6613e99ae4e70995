// Where CUB is safe and succeeds, so must the overlay. safety.hpp says what that means.
//
// A failure names its seed, and `differential-tests --rng-seed SEED` begins with that program.
// CACHING_ALLOCATOR_PROOF_EFFORT=2 runs ten times as many programs as usual, and 3 a hundred times.
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "tests/differential/comparison.hpp"
#include "tests/differential/generator.hpp"
#include "tests/differential/safety.hpp"
#include "tests/proof/effort.hpp"
#include "tests/support/runtime.hpp"

namespace differential {
namespace {

std::uint32_t ProgramCount() {
  std::uint32_t count = 60;
  for (int effort = proof::Effort(); effort > 0 && count <= UINT32_MAX / 10; --effort) count *= 10;
  return count;
}

// The hard cases that a program really met in its run with CUB.
std::set<std::string> CasesIn(const Program& program, const Outcome& with_cub) {
  std::set<std::string> cases;
  std::map<int, Step> allocations;
  std::set<int> destroyed;
  std::set<int> exited;
  std::size_t gates = 0;
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    const StepRecord& record = with_cub.steps[index];
    const bool waited = index > 0 && record.open != with_cub.steps[index - 1].open;
    if (step.action == Action::kGate) ++gates;
    if (step.action == Action::kDestroy) destroyed.insert(step.stream);
    if (step.action == Action::kExit) exited.insert(step.thread);
    if (step.action == Action::kAllocate) allocations[step.block] = step;
    if (record.reused && record.open.count() < gates) cases.insert("reuse beside gated work");
    if (step.action == Action::kFlush && waited) cases.insert("a flush that waits");
    if (step.action != Action::kFree) continue;
    const Step& allocation = allocations.at(step.block);
    const bool per_thread = Resolved(program.settings, allocation.stream) == kPerThreadStream;
    if (waited) cases.insert("a free that waits");
    if (per_thread && allocation.thread != step.thread) cases.insert("a free of another thread's per-thread block");
    if (exited.count(allocation.thread) != 0) cases.insert("a block that outlives its thread");
    if (destroyed.count(allocation.stream) != 0) cases.insert("a block that outlives its stream");
    if (step.device_is == DeviceIs::kOnlyNamed) cases.insert("a free on another device");
  }
  return cases;
}

// Whether the overlay cached a block of a created stream with no event.
bool SharesAFence(const Program& program) {
  const auto repeats = [](const Step& step) { return step.action == Action::kRepeat; };
  if (std::none_of(program.steps.begin(), program.steps.end(), repeats)) return false;
  const Outcome outcome = Execute(program, Overlay(/*heap=*/false));
  std::map<int, int> streams;  // By block.
  for (std::size_t index = 0; index < outcome.steps.size(); ++index) {
    const Step& step = program.steps[index];
    if (step.action == Action::kAllocate) streams[step.block] = step.stream;
    const bool is_silent = !outcome.steps[index].recorded && !outcome.steps[index].released;
    if (step.action == Action::kFree && streams.at(step.block) >= 0 && is_silent) return true;
  }
  return false;
}

// One fault shows in many programs, and must not bury the others. So only the first of each shape is reported.
class Reports {
 public:
  void Add(const Difference& difference, const Subject& subject) {
    if (++counts_[{subject.heap, difference.fault.harm}] > kShrunkPerHarm) return;
    const Difference shrunk = Shrink(difference, subject);
    std::multiset<Action> shape;
    for (const Step& step : shrunk.program.steps) shape.insert(step.action);
    if (!shapes_.emplace(subject.heap, shrunk.fault.harm, shape).second) return;
    const char* const with_cub = MayConfuseCub(shrunk.program) ? "safe with CUB by luck" : "safe with CUB";
    FAIL_CHECK(with_cub << ", but not with " << subject.name << ":\n" << Describe(shrunk));
  }

 private:
  static constexpr std::size_t kShrunkPerHarm = 10;

  std::map<std::pair<bool, Harm>, std::size_t> counts_;
  std::set<std::tuple<bool, Harm, std::multiset<Action>>> shapes_;
};

TEST_CASE("Programs that are safe with CUB are safe with the overlay", "[differential]") {
  test::SkipUnlessSimulated();
  const std::uint32_t count = ProgramCount();
  std::uint32_t safe = 0;
  std::map<std::string, std::uint32_t> cases;
  Reports reports;
  for (std::uint32_t number = 0; number < count; ++number) {
    const std::uint32_t seed = Catch::getSeed() + number;
    INFO("seed " << seed << ", program " << number + 1 << " of this run");
    const Program program = Generate(seed);
    if (!KeepsTheRules(program)) FAIL("this breaks the rules:\n" << Describe(program));
    const std::optional<Outcome> with_cub = CleanRunWithCub(program);
    if (!with_cub) continue;
    if (!MayConfuseCub(program)) ++safe;
    for (const std::string& name : CasesIn(program, *with_cub)) ++cases[name];
    if (SharesAFence(program)) ++cases["a free that shares a fence"];
    for (const Subject& subject : {Overlay(/*heap=*/false), Overlay(/*heap=*/true)}) {
      const std::optional<Fault> fault = FindDifference(program, *with_cub, subject);
      if (fault) reports.Add({program, *fault}, subject);
    }
  }
  CHECK(safe >= count / 4 * 3);
  CHECK(cases.size() == 8);
  for (const auto& [name, programs] : cases) {
    INFO(name);
    CHECK(programs >= count / 30);
  }
}

TEST_CASE("A seed gives the same program and the same run", "[differential]") {
  test::SkipUnlessSimulated();
  const auto transcript = [](std::uint32_t seed, bool heap) {
    const Program program = Generate(seed);
    std::string text = Describe(program);
    for (const StepRecord& step : Execute(program, Overlay(heap)).steps) {
      text += fmt::format("{} {} {}\n", step.open.count(), step.released, step.reused);
    }
    return text;
  };
  const bool heap = GENERATE(false, true);
  for (std::uint32_t seed = 0; seed < 5; ++seed) CHECK(transcript(seed, heap) == transcript(seed, heap));
}

// CUB with one mistake, which does that harm.
class Mistaken final : public Allocator {
 public:
  Mistaken(const Settings& settings, Harm harm) : cub_(Cub().make(settings)), harm_(harm) {}

  cudaError_t Allocate(std::optional<int> device, void** block, std::size_t bytes, cudaStream_t stream) override {
    if (harm_ == Harm::kWait) cudaStreamSynchronize(stream);
    const cudaError_t error = cub_->Allocate(device, block, bytes, harm_ == Harm::kWrongData ? nullptr : stream);
    streams_[*block] = stream;
    return error;
  }

  cudaError_t Free(std::optional<int> device, void* block) override {
    if (harm_ == Harm::kDeadStream) cudaStreamQuery(streams_.at(block));
    return harm_ == Harm::kLeak ? cudaSuccess : cub_->Free(device, block);
  }

  cudaError_t Flush() override {
    if (harm_ == Harm::kReleasedMemory && !streams_.empty()) cudaFree(streams_.begin()->first);
    return harm_ == Harm::kError ? cudaErrorUnknown : cub_->Flush();
  }

  cudaError_t SetCap(std::size_t bytes) override { return cub_->SetCap(bytes); }

 private:
  std::unique_ptr<Allocator> cub_;
  Harm harm_;
  std::map<void*, cudaStream_t> streams_;
};

TEST_CASE("Each kind of harm is found in a mistaken allocator, and shrunk to a few steps", "[differential]") {
  test::SkipUnlessSimulated();
  if (proof::Effort() == 0) SKIP("only CUB and the test's own code would run");
  const Harm harm =
      GENERATE(Harm::kWrongData, Harm::kReleasedMemory, Harm::kDeadStream, Harm::kError, Harm::kLeak, Harm::kWait);
  const Subject subject{"", [&](const Settings& settings) { return std::make_unique<Mistaken>(settings, harm); }};
  for (std::uint32_t seed = 0; seed < 100; ++seed) {
    const Program program = Generate(seed);
    const std::optional<Outcome> with_cub = CleanRunWithCub(program);
    const std::optional<Fault> fault = with_cub ? FindDifference(program, *with_cub, subject) : std::nullopt;
    if (!fault || fault->harm != harm) continue;
    const Difference shrunk = Shrink({program, *fault}, subject);
    INFO(Describe(shrunk));
    CHECK(shrunk.program.steps.size() <= 12);
    return;
  }
  FAIL("no program showed harm " << static_cast<int>(harm));
}

}  // namespace
}  // namespace differential
