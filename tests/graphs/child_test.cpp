// A child graph node holds a copy of a captured graph, which the allocator never sees.
#include <utility>

#include "rig.hpp"

namespace graph_test {
namespace {

cudaGraphNode_t AddChild(const Graph& parent, const Graph& child) {
  cudaGraphNode_t node = nullptr;
  REQUIRE_CUDA(cudaGraphAddChildGraphNode(&node, parent.get(), nullptr, 0, child.get()));
  return node;
}

TEST_CASE("A parent keeps the blocks of children whose originals are destroyed") {
  Rig rig;
  Blocks blocks;
  Graph parent = NewGraph();
  for (const unsigned value : {1U, 10U}) {
    AddChild(parent, Capture(rig.Main(), [&] { blocks.push_back(rig.Step(rig.Main(), value)); }));
    rig.CheckKept(blocks);
  }
  CHECK_FALSE(Overlap(blocks[0], blocks[1]));  // The children run side by side.
  Executable executable = Instantiate(parent);
  rig.CheckLife(std::move(executable), std::move(parent), blocks, 11);
}

TEST_CASE("The clone of a grandparent keeps the blocks") {
  Rig rig;
  Words block;
  Graph graph = Capture(rig.Main(), [&] { block = rig.Step(rig.Main(), 3); });
  for (int generation = 0; generation < 2; ++generation) {
    Graph parent = NewGraph();
    AddChild(parent, graph);
    graph = std::move(parent);
  }
  cudaGraph_t clone = nullptr;
  REQUIRE_CUDA(cudaGraphClone(&clone, graph.get()));
  graph.reset(clone);
  Executable executable = Instantiate(graph);
  rig.CheckLife(std::move(executable), std::move(graph), {block}, 3);
}

TEST_CASE("The original of a child keeps its blocks when the parent is gone") {
  Rig rig;
  Words block;
  Graph child = Capture(rig.Main(), [&] { block = rig.Step(rig.Main(), 4); });
  Graph parent = NewGraph();
  AddChild(parent, child);
  rig.CheckLaunch(Instantiate(parent), 4);
  parent.reset();
  Executable executable = Instantiate(child);
  rig.CheckLife(std::move(executable), std::move(child), {block}, 4);
}

TEST_CASE("An executable keeps the blocks of a child that replaces another") {
  Rig rig;
  Graph parent = NewGraph();
  cudaGraphNode_t node = AddChild(parent, Capture(rig.Main(), [&] { rig.Step(rig.Main(), 1); }));
  Executable executable = Instantiate(parent);
  rig.CheckLaunch(executable, 1);

  Words block;
  Graph replacement = Capture(rig.Main(), [&] { block = rig.Step(rig.Main(), 2); });
  REQUIRE_CUDA(cudaGraphExecChildGraphNodeSetParams(executable.get(), node, replacement.get()));
  parent.reset();
  rig.CheckLife(std::move(executable), std::move(replacement), {block}, 2);
}

}  // namespace
}  // namespace graph_test
