// IF nodes whose condition is its handle's default value, and the captures of their bodies. What else these calls can
// do is not modelled, and gives cudaErrorNotSupported.
#include <algorithm>
#include <memory>
#include <utility>

#include "stress/runtime/resource_ledger.hpp"
#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {

bool HasConditionals(const Graph& graph) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(),
                     [](const Node& node) { return node.conditional != nullptr; });
}

Graph Machine::WithBodies(const Graph& graph) {
  Graph copy = graph;
  for (Node& node : copy.nodes) {
    if (node.conditional == nullptr) continue;
    Graph body = WithBodies(FindGraph(node.conditional->body));
    copy.user_objects.insert(copy.user_objects.end(), body.user_objects.begin(), body.user_objects.end());
    if (node.conditional->is_taken) node.taken_body = std::make_shared<std::vector<Node>>(std::move(body.nodes));
  }
  return copy;
}

void Machine::EraseWithBodies(cudaGraph_t handle) {
  const auto erased = graphs_.extract(handle);
  if (!erased) return;
  for (const Node& node : erased.mapped().nodes) {
    if (node.conditional != nullptr) EraseWithBodies(node.conditional->body);
  }
}

#if CUDART_VERSION >= 12030
cudaError_t Machine::GraphConditionalHandleCreate(cudaGraphConditionalHandle* handle, cudaGraph_t graph, unsigned value,
                                                  unsigned flags) {
  RefuseUnless(TheLedger().DriverVersion() >= kFirstWithConditionalNodes, cudaErrorCallRequiresNewerDriver);
  RefuseUnless(handle != nullptr);
  RefuseUnless(flags == cudaGraphCondAssignDefault, cudaErrorNotSupported);
  Graph& owner = UseGraph(graph);
  *handle = ++handles_made_;
  owner.unused_conditions.emplace(*handle, value != 0);
  return cudaSuccess;
}

cudaError_t Machine::GraphAddNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* nodes,
#if CUDART_VERSION >= 13000
                                  const cudaGraphEdgeData* edges,
#endif
                                  std::size_t count, cudaGraphNodeParams* parameters) {
#if CUDART_VERSION >= 13000
  RefuseUnless(edges == nullptr, cudaErrorNotSupported);
#endif
  RefuseUnless(node != nullptr && parameters != nullptr && (nodes != nullptr || count == 0));
  RefuseUnless(parameters->type == cudaGraphNodeTypeConditional, cudaErrorNotSupported);
  cudaConditionalNodeParams& asked = parameters->conditional;
  RefuseUnless(asked.type == cudaGraphCondTypeIf && asked.size == 1, cudaErrorNotSupported);
  Graph& parent = UseGraph(graph);
  Dependencies dependencies;
  for (std::size_t index = 0; index < count; ++index) {
    RefuseUnless(GraphOf(nodes[index]) == graph);
    dependencies.Add(nodes[index], {});
  }
  const auto condition = parent.unused_conditions.extract(asked.handle);
  RefuseUnless(!condition.empty());

  const auto conditional = std::make_shared<Conditional>(Conditional{condition.mapped(), NewHandle<cudaGraph_t>()});
  Graph& body = graphs_[conditional->body];
  body.context = parent.context;
  body.is_body = true;
  parent.nodes.push_back({std::move(dependencies), {Step{}}, conditional});
  *node = NodeHandle(graph, parent.nodes.size() - 1);
  asked.phGraph_out = &conditional->body;
  return cudaSuccess;
}

cudaError_t Machine::StreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t* /*nodes*/,
                                               const cudaGraphEdgeData* /*edges*/, std::size_t count,
                                               cudaStreamCaptureMode mode) {
  RefuseUnless(UseGraph(graph).is_body && count == 0, cudaErrorNotSupported);
  BeginCapture(stream, graph, mode);
  return cudaSuccess;
}
#endif

}  // namespace harness::simulated
