// With programmatic dependent launch, a kernel starts while the one before it runs. A fresh block is the kernel's own
// only from its cudaGridDependencySynchronize.
#include <utility>

#include "rig.hpp"

namespace graph_test {
namespace {

enum class Mode { kPlain, kAttached, kCaptured };

void NeedEarlyLaunch() {
  NeedDriver(12030);
  if (!CanLaunchEarly()) SKIP("needs compute capability 9.0, and code that is compiled for it");
}

Mode EachMode() { return GENERATE(Mode::kPlain, Mode::kAttached, Mode::kCaptured); }

// Runs the work on the main stream, and waits for it.
template <typename Work>
void Run(Rig& rig, Mode mode, Work work) {
  if (mode == Mode::kAttached) REQUIRE_CUDA(rig.Allocator().AttachStream(rig.Main()));
  if (mode == Mode::kCaptured) {
    REQUIRE_CUDA(cudaGraphLaunch(Instantiate(Capture(rig.Main(), work)).get(), rig.Main()));
  } else {
    work();
  }
  REQUIRE_CUDA(cudaStreamSynchronize(rig.Main()));
  if (mode == Mode::kAttached) REQUIRE_CUDA(rig.Allocator().DetachStream(rig.Main()));
}

// Adds a block of ones with a kernel that lets the next one start, and frees the block.
Words AddOnesLate(Rig& rig, Meeting* meeting, cudaEvent_t trigger = nullptr) {
  const Words ones = rig.Allocate(rig.Main());
  REQUIRE_CUDA(Fill(rig.Main(), ones, 1));
  REQUIRE_CUDA(AddLateTo(rig.Main(), rig.Sum(), ones, meeting, trigger));
  rig.Free(ones);
  return ones;
}

// Fills the block with tens in a kernel that is launched early, adds it, and frees it.
void AddTensEarly(Rig& rig, Words block, Meeting* meeting, Writes writes) {
  REQUIRE_CUDA(FillEarly(rig.Main(), block, 10, meeting, writes));
  REQUIRE_CUDA(AddTo(rig.Main(), rig.Sum(), block));
  rig.Free(block);
}

void AddBothInOneBlock(Rig& rig, Meeting* meeting, Writes writes) {
  const Words ones = AddOnesLate(rig, meeting);
  const Words fresh = rig.Allocate(rig.Main());
  CHECK(fresh.data == ones.data);
  AddTensEarly(rig, fresh, meeting, writes);
}

TEST_CASE("A kernel that is launched early may write a fresh block once it has waited") {
  NeedEarlyLaunch();
  Rig rig;
  const auto meeting = NewOnDevice<Meeting>();
  const Mode mode = EachMode();
  CAPTURE(mode);
  Run(rig, mode, [&] { AddBothInOneBlock(rig, meeting.get(), Writes::kAfterItWaits); });
  rig.CheckResult(11);
  rig.CheckAllReturned();
}

TEST_CASE("A kernel that is launched early may at once write a block from before the last ordinary launch") {
  NeedEarlyLaunch();
  Rig rig;
  const auto meeting = NewOnDevice<Meeting>();
  const Mode mode = EachMode();
  CAPTURE(mode);
  Run(rig, mode, [&] {
    const Words used_before = rig.Step(rig.Main(), 100);
    const Words block = rig.Allocate(rig.Main());
    CHECK(block.data == used_before.data);
    AddOnesLate(rig, meeting.get());
    AddTensEarly(rig, block, meeting.get(), Writes::kBeforeItWaits);
  });
  rig.CheckResult(111);
  rig.CheckAllReturned();
}

// Shows that the rule is needed, and that the two tests above would see a write that came too soon.
TEST_CASE("A kernel that writes a fresh block before it waits spoils the kernel that it overlaps") {
  NeedEarlyLaunch();
  Rig rig;
  const auto meeting = NewOnDevice<Meeting>();
  const Mode mode = EachMode();
  CAPTURE(mode);
  Run(rig, mode, [&] { AddBothInOneBlock(rig, meeting.get(), Writes::kBeforeItWaits); });
  if (ReadAfter(rig.Main(), meeting.get()).overlapped != 0) {
    rig.CheckResult(20);
  } else {
    WARN("the kernels did not overlap, which CUDA never promises");
  }
}

TEST_CASE("A branch that follows a programmatic event does not get the blocks of the kernel that triggers it") {
  NeedEarlyLaunch();
  Rig rig;
  const auto meeting = NewOnDevice<Meeting>();
  const Event trigger = NewEvent();
  const Event joined = NewEvent();
  Words ones;
  Words fresh;
  Graph graph = Capture(rig.Main(), [&] {
    ones = AddOnesLate(rig, meeting.get(), trigger.get());
    REQUIRE_CUDA(cudaStreamWaitEvent(rig.Side(), trigger.get(), 0));
    fresh = rig.Allocate(rig.Side());
    REQUIRE_CUDA(FillEarly(rig.Side(), fresh, 10, meeting.get(), Writes::kBeforeItWaits, Follows::kAnEvent));
    REQUIRE_CUDA(AddTo(rig.Side(), rig.Sum(), fresh));
    rig.Free(fresh);
    REQUIRE_CUDA(cudaEventRecord(joined.get(), rig.Side()));
    REQUIRE_CUDA(cudaStreamWaitEvent(rig.Main(), joined.get(), 0));
  });
  CHECK_FALSE(Overlap(ones, fresh));
  Executable executable = Instantiate(graph);
  rig.CheckLife(std::move(executable), std::move(graph), {ones, fresh}, 11);
}

}  // namespace
}  // namespace graph_test
