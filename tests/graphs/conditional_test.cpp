// The body of a conditional node is a capture of its own, inside another. It may run any number of times.
#include <utility>

#include "rig.hpp"

#if CUDART_VERSION >= 12030

namespace graph_test {
namespace {

// Captures a node on the main stream whose body, which is captured on the side stream, runs `trips` times.
template <typename Body>
void CaptureConditional(Rig& rig, cudaGraphConditionalNodeType type, unsigned* counter, unsigned trips, Body body) {
  cudaGraphConditionalHandle condition{};
  REQUIRE_CUDA(cudaGraphConditionalHandleCreate(&condition, PointOf(rig.Main()).graph, 0, 0));
  REQUIRE_CUDA(Fill(rig.Main(), {counter, 1}, trips));
  REQUIRE_CUDA(CountDown(rig.Main(), condition, counter));

  cudaGraphNodeParams node = {};
  node.type = cudaGraphNodeTypeConditional;
  node.conditional.handle = condition;
  node.conditional.type = type;
  node.conditional.size = 1;
  AppendNode(rig.Main(), node);
  CaptureInto(node.conditional.phGraph_out[0], {}, rig.Side(), [&] {
    body();
    if (type == cudaGraphCondTypeWhile) REQUIRE_CUDA(CountDown(rig.Side(), condition, counter));
  });
}

void CheckBodyThatAllocates(cudaGraphConditionalNodeType type, unsigned trips) {
  NeedDriver(12040);
  CAPTURE(trips);
  Rig rig;
  const auto counter = NewOnDevice<unsigned>();
  Words across;
  Words in_body;
  Words after;
  Graph graph = Capture(rig.Main(), [&] {
    across = rig.Allocate(rig.Main());
    REQUIRE_CUDA(Fill(rig.Main(), across, 1));
    CaptureConditional(rig, type, counter.get(), trips, [&] {
      in_body = rig.Step(rig.Side(), 10);
      CHECK(rig.Step(rig.Side(), 100).data == in_body.data);
    });
    after = rig.Step(rig.Main(), 1000);
    REQUIRE_CUDA(AddTo(rig.Main(), rig.Sum(), across));
    rig.Free(across);
  });
  Executable executable = Instantiate(graph);
  rig.CheckLife(std::move(executable), std::move(graph), {across, in_body, after}, 1001 + 110 * trips,
                Destroying::kWaits);
}

TEST_CASE("The body of an IF node may allocate") { CheckBodyThatAllocates(cudaGraphCondTypeIf, GENERATE(0U, 1U)); }

TEST_CASE("The body of a WHILE node may allocate") { CheckBodyThatAllocates(cudaGraphCondTypeWhile, GENERATE(0U, 7U)); }

TEST_CASE("A block that a loop frees keeps its contents for the next trip") {
  NeedDriver(12040);
  Rig rig;
  const auto counter = NewOnDevice<unsigned>();
  Words input;
  Words temporary;
  Graph graph = Capture(rig.Main(), [&] {
    input = rig.Allocate(rig.Main());
    REQUIRE_CUDA(Fill(rig.Main(), input, 1));
    CaptureConditional(rig, cudaGraphCondTypeWhile, counter.get(), 5, [&] {
      REQUIRE_CUDA(AddTo(rig.Side(), rig.Sum(), input));
      REQUIRE_CUDA(rig.Allocator().FreeAsync(input.data, rig.Side()));
      temporary = rig.Step(rig.Side(), 10);
    });
  });
  CHECK_FALSE(Overlap(input, temporary));
  Executable executable = Instantiate(graph);
  graph.reset();
  rig.CheckKept({input, temporary});
  rig.CheckLaunch(executable, 55);
  executable.reset();
  // A block that two captures have used is not cached again, but waits for a flush.
  CHECK(Eventually([&rig] { return rig.Allocator().FreeAllCached() == cudaSuccess && rig.HeldBytes() == 0; }));
}

}  // namespace
}  // namespace graph_test

#endif
