// With cudaStreamBeginCaptureToGraph, several captures share a graph, and one stream's work need not be in order.
#include <utility>

#include "rig.hpp"

#if CUDART_VERSION >= 12030

namespace graph_test {
namespace {

// Captures two steps, which add twice the value and share the temporary that is appended to `blocks`.
Nodes CaptureSteps(Rig& rig, const Graph& graph, const Nodes& after, unsigned value, Blocks& blocks) {
  return CaptureInto(graph.get(), after, rig.Main(), [&] {
    blocks.push_back(rig.Step(rig.Main(), value));
    CHECK(rig.Step(rig.Main(), value).data == blocks.back().data);
  });
}

TEST_CASE("Captures into one graph with no dependencies share no block") {
  NeedDriver(12030);
  Rig rig;
  Graph graph = NewGraph();
  Blocks blocks;
  for (const unsigned value : {1U, 10U, 100U}) CaptureSteps(rig, graph, {}, value, blocks);
  CHECK_FALSE(Overlap(blocks[0], blocks[1]));
  CHECK_FALSE(Overlap(blocks[0], blocks[2]));
  CHECK_FALSE(Overlap(blocks[1], blocks[2]));
  Executable executable = Instantiate(graph);
  rig.CheckLife(std::move(executable), std::move(graph), blocks, 222);
}

TEST_CASE("Captures into one graph that follow the same capture share no block") {
  NeedDriver(12030);
  Rig rig;
  Graph graph = NewGraph();
  Blocks blocks;
  const Nodes root = CaptureSteps(rig, graph, {}, 1, blocks);
  const Nodes left = CaptureSteps(rig, graph, root, 10, blocks);
  const Nodes right = CaptureSteps(rig, graph, root, 100, blocks);
  CaptureSteps(rig, graph, {left.at(0), right.at(0)}, 1000, blocks);
  CHECK_FALSE(Overlap(blocks[1], blocks[2]));
  Executable executable = Instantiate(graph);
  rig.CheckLife(std::move(executable), std::move(graph), blocks, 2222);
}

TEST_CASE("A block carries data from one capture to a later one in the same graph") {
  NeedDriver(12030);
  Rig rig;
  Graph graph = NewGraph();
  Words carried;
  const Nodes writer = CaptureInto(graph.get(), {}, rig.Main(), [&] {
    carried = rig.Allocate(rig.Main());
    REQUIRE_CUDA(Fill(rig.Main(), carried, 1));
  });
  CaptureInto(graph.get(), writer, rig.Main(), [&] {
    REQUIRE_CUDA(AddTo(rig.Main(), rig.Sum(), carried));
    rig.Free(carried);
  });
  Blocks blocks = {carried};
  CaptureSteps(rig, graph, writer, 10, blocks);  // Beside the reader.
  CHECK_FALSE(Overlap(carried, blocks.back()));
  Executable executable = Instantiate(graph);
  rig.CheckLife(std::move(executable), std::move(graph), blocks, 21);
}

}  // namespace
}  // namespace graph_test

#endif
