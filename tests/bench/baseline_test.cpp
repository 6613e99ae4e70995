#include "stress/bench/baseline.hpp"

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>

#include "stress/bench/measure.hpp"

namespace bench {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("A share pairs each window with its neighbour", "[baseline]") {
  // The machine's speed changes a hundredfold, and one window of ours is disturbed.
  const Share share = ShareOf({"hardened", {9, 90, 100}}, {"baseline", {10, 100, 1000}});
  CHECK(share.median == 0.9);
  CHECK(share.low == 0.1);
  CHECK(share.high == 0.9);
  CHECK_THROWS_WITH(ShareOf({"hardened", {1, 2}}, {"baseline", {1}}), ContainsSubstring("same number of rates"));
}

TEST_CASE("A share's interval has the ranks of the sign test", "[baseline]") {
  const auto [windows, rank] =
      GENERATE(table<std::size_t, double>({{1, 1}, {5, 1}, {8, 1}, {9, 2}, {15, 4}, {40, 14}, {100, 40}, {2000, 956}}));
  Measurement ours{"hardened", std::vector<double>(windows)};
  std::iota(ours.rates.rbegin(), ours.rates.rend(), 1);
  const Share share = ShareOf(ours, {"baseline", std::vector<double>(windows, 1)});
  CHECK(share.low == rank);
  CHECK(share.high == static_cast<double>(windows) + 1 - rank);
}

TEST_CASE("The summary marks slow and doubtful shares, and names the lowest first", "[baseline]") {
  Results results;
  results.cases.push_back({"pairs", "device", "pairs", 1, 0.05, {{"hardened", {90, 104}}, {"baseline", {100, 100}}}});
  results.cases.push_back({"steps", "pinned", "steps", 8, 0.05});
  results.cases[1].subjects = {{"hardened", {50, 50}},
                               {"baseline", {50, 50}},
                               {"hardened-attached", {80, 90}},
                               {"baseline-attached", {100, 100}}};
  CHECK_THAT(FormatSummary(results),
             ContainsSubstring("0.970    0.900  1.040        2  in doubt\n") &&
                 ContainsSubstring("1.000    1.000  1.000        2\n") &&
                 ContainsSubstring("0.850    0.800  0.900        2  SLOWER\n") &&
                 ContainsSubstring("1 of 3 medians are below 0.95") &&
                 ContainsSubstring("again:\n  0.850  --baseline --workload steps --memory pinned --threads 8 "
                                   "--allocator hardened-attached"));
}

/// Claims the units that its allocator dictates. They differ so widely that no clock can change a verdict.
class ClaimingJob final : public Job {
 public:
  explicit ClaimingJob(const Stage& stage) : allocator_(stage.Only()) {}
  std::uint64_t Run(Worker& /*worker*/) override { return allocator_.Measure().live; }

 private:
  Allocator& allocator_;
};

/// Gives the two claims in turn, one to each window.
class Claimant final : public Allocator {
 public:
  Claimant(std::size_t first, std::size_t second) : claims_{first, second} {}
  cudaError_t Allocate(void** /*pointer*/, std::size_t /*bytes*/, cudaStream_t /*stream*/) override {
    return cudaErrorNotSupported;
  }
  cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaErrorNotSupported; }
  subjects::Footprint Measure() override { return {claims_[turn_++ % 2]}; }

 private:
  std::array<std::size_t, 2> claims_;
  std::size_t turn_ = 0;
};

TEST_CASE("Only a pair whose share is in doubt gets more windows", "[baseline]") {
  constexpr std::size_t kUsual = 1'000'000'000;
  const auto claiming = [](const char* name, std::size_t first, std::size_t second) {
    Subject subject;
    subject.name = name;
    subject.make = [=](Memory, const Config&) { return std::make_unique<Claimant>(first, second); };
    return subject;
  };
  const std::array entrants{claiming("hardened", 1, kUsual * kUsual), claiming("baseline", kUsual, kUsual),
                            claiming("hardened-fine", 1, 1), claiming("baseline-fine", kUsual, kUsual),
                            claiming("cub", 1, kUsual)};
  Workload workload = AllWorkloads().front();
  workload.make = [](const Stage& stage) -> std::unique_ptr<Job> { return std::make_unique<ClaimingJob>(stage); };
  CasePlan plan{&workload, kDeviceOnly, 1};
  for (const Subject& subject : entrants) plan.subjects.push_back(&subject);

  std::vector<std::size_t> windows;
  for (const Measurement& row : MeasureCase(plan, Seconds(0.001), 2).subjects) windows.push_back(row.rates.size());
  CHECK(windows == std::vector<std::size_t>{6, 6, 2, 2, 2});
}

}  // namespace
}  // namespace bench
