// cudaGraphExecUpdate makes an executable use another graph's blocks, and tells the allocator nothing.
#include <utility>

#include "rig.hpp"

namespace graph_test {
namespace {

void Update(const Executable& executable, const Graph& graph) {
  cudaGraphExecUpdateResultInfo result{};
  REQUIRE_CUDA(cudaGraphExecUpdate(executable.get(), graph.get(), &result));
}

TEST_CASE("An updated executable keeps its new blocks") {
  Rig rig;
  Words old_block;
  Words new_block;
  Graph first = Capture(rig.Main(), [&] { old_block = rig.Step(rig.Main(), 1); });
  Executable executable = Instantiate(first);
  rig.CheckLaunch(executable, 1);

  Graph second = Capture(rig.Main(), [&] { new_block = rig.Step(rig.Main(), 2); });
  CHECK_FALSE(Overlap(old_block, new_block));
  Update(executable, second);
  rig.CheckKept({old_block, new_block});  // The first graph can still be instantiated.
  first.reset();
  rig.CheckLife(std::move(executable), std::move(second), {new_block}, 2);
}

TEST_CASE("A launch from before an update keeps the old blocks") {
  Rig rig;
  Words old_block;
  Words new_block;
  Executable executable = Instantiate(Capture(rig.Main(), [&] { old_block = rig.Step(rig.Main(), 1); }));
  Graph second = Capture(rig.Main(), [&] { new_block = rig.Step(rig.Main(), 2); });
  rig.CheckLaunch(executable, 1);

  Gate gate(rig.Main());
  REQUIRE_CUDA(cudaGraphLaunch(executable.get(), rig.Main()));
  Update(executable, second);
  second.reset();
  if (gate.IsShut()) {
    rig.CheckKept({old_block, new_block});
    CHECK(gate.IsShut());
  } else {
    WARN("this driver waits for the launch before it updates the executable");
  }
  gate.Open();
  rig.CheckResult(1);
  rig.CheckLaunch(executable, 2);
  executable.reset();
  rig.CheckAllReturned();
}

TEST_CASE("An executable that is updated again and again keeps only the blocks of the last graph") {
  Rig rig;
  Words block;
  Executable executable = Instantiate(Capture(rig.Main(), [&] { block = rig.Step(rig.Main(), 0); }));
  const std::size_t of_one_graph = rig.HeldBytes();
  constexpr unsigned kUpdates = 200;
  for (unsigned value = 1; value <= kUpdates; ++value) {
    Update(executable, Capture(rig.Main(), [&] { block = rig.Step(rig.Main(), value); }));
    rig.CheckLaunch(executable, value);
  }
  CHECK(Eventually([&] { return rig.HeldBytes() <= of_one_graph; }));
  rig.CheckLife(std::move(executable), nullptr, {block}, kUpdates);
}

}  // namespace
}  // namespace graph_test
