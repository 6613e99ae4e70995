// The nodes of captured graphs, and the calls that name them.
#include <algorithm>
#include <type_traits>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {
namespace {

constexpr int kIndexBits = 24;
constexpr std::uintptr_t kIndexMask = (std::uintptr_t{1} << kIndexBits) - 1;
constexpr std::uintptr_t kScramble = 0x555555;  // The order of the driver's handles says nothing either.

void RefuseIfLossy(const Dependencies& dependencies) {
  RefuseUnless(std::all_of(dependencies.edges.begin(), dependencies.edges.end(), IsDefault), kLossyQuery);
}

}  // namespace

cudaGraphNode_t NodeHandle(cudaGraph_t graph, std::size_t index) {
  return reinterpret_cast<cudaGraphNode_t>(reinterpret_cast<std::uintptr_t>(graph) << kIndexBits | (index ^ kScramble));
}

cudaGraph_t GraphOf(cudaGraphNode_t node) {
  return reinterpret_cast<cudaGraph_t>(reinterpret_cast<std::uintptr_t>(node) >> kIndexBits);
}

std::size_t IndexOf(cudaGraphNode_t node) { return (reinterpret_cast<std::uintptr_t>(node) & kIndexMask) ^ kScramble; }

void Dependencies::Add(cudaGraphNode_t node, const EdgeData& edge) {
  if (std::find(nodes.begin(), nodes.end(), node) != nodes.end()) return;
  nodes.push_back(node);
  edges.push_back(edge);
}

void Dependencies::Add(const Dependencies& others) {
  for (std::size_t index = 0; index < others.nodes.size(); ++index) Add(others.nodes[index], others.edges[index]);
}

CUresult Machine::CuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                         const CUgraphNode** nodes, const EdgeData** edges, std::size_t* count) {
  RefuseUnless(edges == nullptr || nodes != nullptr);
  const Capture* capture = FindStream(stream)->capture;
  if (capture != nullptr && (graph != nullptr || nodes != nullptr)) CheckForOverlap(capture->graph);
  CuStreamIsCapturing(stream, status);
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  const StreamPtr found = FindStream(stream);
  if (nodes != nullptr && edges == nullptr) RefuseIfLossy(found->dependencies);
  if (id != nullptr) *id = found->capture->id;
  if (graph != nullptr) *graph = found->capture->graph;
  if (nodes != nullptr) *nodes = found->dependencies.nodes.data();
  if (edges != nullptr) *edges = found->dependencies.edges.data();
  if (count != nullptr) *count = found->dependencies.nodes.size();
  return CUDA_SUCCESS;
}

CUresult Machine::CuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                         const CUgraphNode** nodes, std::size_t* count) {
  return CuStreamGetCaptureInfo(stream, status, id, graph, nodes, nullptr, count);
}

CUresult Machine::CuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, const EdgeData* edges,
                                                    std::size_t count, unsigned flags) {
  const bool replaces = flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES;
  RefuseUnless((replaces || flags == CU_STREAM_ADD_CAPTURE_DEPENDENCIES) && (nodes != nullptr || count == 0));
  const StreamPtr found = UseStream(stream);
  RefuseUnless(found->capture != nullptr, cudaErrorIllegalState);
  Dependencies updated = replaces ? Dependencies{} : found->dependencies;
  for (std::size_t index = 0; index < count; ++index) {
    RefuseUnless(GraphOf(nodes[index]) == found->capture->graph);
    updated.Add(nodes[index], edges != nullptr ? edges[index] : EdgeData{});
  }
  found->dependencies = updated;
  return CUDA_SUCCESS;
}

CUresult Machine::CuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* nodes, EdgeData* edges,
                                             std::size_t* count) {
  RefuseUnless(node != nullptr && count != nullptr && (edges == nullptr || nodes != nullptr));
  const Dependencies& found = UseGraph(GraphOf(node)).nodes.at(IndexOf(node)).dependencies;
  if (nodes == nullptr) {
    *count = found.nodes.size();
    return CUDA_SUCCESS;
  }
  RefuseUnless(*count != 0);
  if (edges == nullptr) RefuseIfLossy(found);
  std::fill_n(nodes, *count, nullptr);
  *count = std::min(*count, found.nodes.size());
  std::copy_n(found.nodes.begin(), *count, nodes);
  if (edges != nullptr) std::copy_n(found.edges.begin(), *count, edges);
  return CUDA_SUCCESS;
}

CUresult Machine::CuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* nodes, std::size_t* count) {
  return CuGraphNodeGetDependencies(node, nodes, nullptr, count);
}

// The runtime's two calls gained edge data in CUDA 13. Its types have the layout of the driver's.
cudaError_t Machine::StreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                          cudaGraph_t* graph, const cudaGraphNode_t** nodes,
#if CUDART_VERSION >= 13000
                                          const cudaGraphEdgeData** edges,
#endif
                                          std::size_t* count) {
#if CUDART_VERSION < 13000
  const EdgeData** edges = nullptr;
#endif
  RefuseUnless(status != nullptr);
  CUstreamCaptureStatus same_number{};
  cuuint64_t capture_id = 0;
  const EdgeData* edge_data = nullptr;
  CuStreamGetCaptureInfo(stream, &same_number, &capture_id, graph, nodes, edges != nullptr ? &edge_data : nullptr,
                         count);
  *status = static_cast<cudaStreamCaptureStatus>(same_number);
  if (*status != cudaStreamCaptureStatusActive) return cudaSuccess;
  if (id != nullptr) *id = capture_id;
  if (edges != nullptr) *edges = reinterpret_cast<std::remove_pointer_t<decltype(edges)>>(edge_data);
  return cudaSuccess;
}

cudaError_t Machine::StreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes,
#if CUDART_VERSION >= 13000
                                                     const cudaGraphEdgeData* edges,
#endif
                                                     std::size_t count, unsigned flags) {
#if CUDART_VERSION < 13000
  const void* edges = nullptr;
#endif
  return AsRuntimeError(
      CuStreamUpdateCaptureDependencies(stream, nodes, reinterpret_cast<const EdgeData*>(edges), count, flags));
}

}  // namespace harness::simulated
