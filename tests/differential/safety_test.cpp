// The rules at their edges: each program that they admit, beside one that CUB could get right only by luck.
#include "tests/differential/safety.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <vector>

namespace differential {
namespace {

constexpr std::size_t kInABin = 1000;
constexpr std::size_t kAboveTheTopBin = (std::size_t{2} << 20U) + 1;
constexpr int kMine = 0;
constexpr int kOther = 1;

Step On(Action action, int stream, int thread = 0) { return {action, thread, /*device=*/0, /*block=*/0, stream}; }
Step FreeBy(int thread) { return {Action::kFree, thread}; }

Step Sized(Step step, std::size_t bytes) {
  step.bytes = bytes;
  return step;
}

Step AllocateOn(int stream, std::size_t bytes = kInABin) { return Sized(On(Action::kAllocate, stream), bytes); }
Step CapAt(std::size_t bytes) { return Sized({Action::kSetCap}, bytes); }

// With CUB's default constructor, and two non-blocking streams.
bool IsSafe(std::vector<Step> steps) {
  steps.insert(steps.begin(), {On(Action::kCreateNonBlocking, kMine), On(Action::kCreateNonBlocking, kOther)});
  return KeepsTheRules({{}, steps});
}

TEST_CASE("Only a block that cannot come from the cache is ready for every stream", "[differential]") {
  const Step busy = On(Action::kGate, kMine);
  const Step use = On(Action::kUse, kOther);
  Step order = On(Action::kOrder, kOther);
  order.earlier = kMine;
  CHECK_FALSE(IsSafe({busy, AllocateOn(kMine), use, FreeBy(0)}));
  CHECK_FALSE(IsSafe({CapAt(0), busy, AllocateOn(kMine), use, FreeBy(0)}));
  CHECK(IsSafe({busy, AllocateOn(kMine), order, use, FreeBy(0)}));
  CHECK(IsSafe({busy, AllocateOn(kMine, kAboveTheTopBin), use, FreeBy(0)}));
}

TEST_CASE("Only an uncacheable block may outlive its stream", "[differential]") {
  const Step destroy = On(Action::kDestroy, kMine);
  CHECK_FALSE(IsSafe({AllocateOn(kMine), destroy, FreeBy(0)}));
  CHECK_FALSE(IsSafe({AllocateOn(kMine), destroy, CapAt(4096), FreeBy(0)}));
  CHECK(IsSafe({AllocateOn(kMine), destroy, CapAt(4095), FreeBy(0)}));
  CHECK(IsSafe({AllocateOn(kMine, kAboveTheTopBin), destroy, FreeBy(0)}));
}

TEST_CASE("A use that no event covers must be waited for before the next allocation", "[differential]") {
  const Step use = On(Action::kUse, kOther);
  const Step next = AllocateOn(kMine);
  CHECK_FALSE(IsSafe({AllocateOn(kMine), use, FreeBy(0), next, FreeBy(0)}));
  CHECK_FALSE(IsSafe({AllocateOn(kMine), use, {Action::kFlush}, FreeBy(0), next, FreeBy(0)}));
  CHECK(IsSafe({AllocateOn(kMine), use, FreeBy(0), {Action::kFlush}, next, FreeBy(0)}));
  CHECK(IsSafe({AllocateOn(kMine), use, FreeBy(0), On(Action::kSynchronize, kOther), next, FreeBy(0)}));
  CHECK(IsSafe({AllocateOn(kMine, kAboveTheTopBin), use, FreeBy(0), next, FreeBy(0)}));
}

TEST_CASE("The event of a default stream is the freeing thread's", "[differential]") {
  const Step use = On(Action::kUse, kPerThreadStream, /*thread=*/1);
  const Step next = AllocateOn(kMine);
  CHECK_FALSE(IsSafe({AllocateOn(kPerThreadStream), use, FreeBy(0), next, FreeBy(0)}));
  CHECK(IsSafe({AllocateOn(kPerThreadStream), use, FreeBy(1), next, FreeBy(0)}));
  CHECK(IsSafe({AllocateOn(kLegacyStream), use, FreeBy(0), next, FreeBy(0)}));
}

TEST_CASE("A busy block may confuse CUB if another stream has its stream's handle", "[differential]") {
  const auto next_by = [](int thread, std::size_t bytes) {
    const Step next = Sized(On(Action::kAllocate, kPerThreadStream, thread), bytes);
    return Program{{}, {AllocateOn(kPerThreadStream), On(Action::kUse, kPerThreadStream), FreeBy(0), next}};
  };
  CHECK(MayConfuseCub(next_by(1, kInABin)));
  CHECK_FALSE(MayConfuseCub(next_by(0, kInABin)));
  CHECK_FALSE(MayConfuseCub(next_by(1, 8 * kInABin)));
}

}  // namespace
}  // namespace differential
