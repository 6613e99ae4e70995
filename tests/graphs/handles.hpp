// Owners of CUDA's objects, and the calls whose form depends on the toolkit's version.
#pragma once

#include <cuda_runtime_api.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#define REQUIRE_CUDA(...) REQUIRE(std::string(cudaGetErrorName(__VA_ARGS__)) == "cudaSuccess")

namespace graph_test {

template <auto Destroy>
struct Destroyer {
  template <typename Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

template <typename Handle, auto Destroy>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Stream = Owner<cudaStream_t, cudaStreamDestroy>;
using Event = Owner<cudaEvent_t, cudaEventDestroy>;
using Graph = Owner<cudaGraph_t, cudaGraphDestroy>;
using Executable = Owner<cudaGraphExec_t, cudaGraphExecDestroy>;
using Nodes = std::vector<cudaGraphNode_t>;

/// Skips the test without a GPU, or with a driver older than this.
inline void NeedDriver(int version = 12000) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) SKIP("no usable GPU");
  int installed = 0;
  REQUIRE_CUDA(cudaDriverGetVersion(&installed));
  if (installed < version) SKIP("the driver is too old");
}

inline Stream NewStream() {
  cudaStream_t stream = nullptr;
  REQUIRE_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

inline Event NewEvent() {
  cudaEvent_t event = nullptr;
  REQUIRE_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return Event(event);
}

inline Graph NewGraph() {
  cudaGraph_t graph = nullptr;
  REQUIRE_CUDA(cudaGraphCreate(&graph, 0));
  return Graph(graph);
}

inline Executable Instantiate(const Graph& graph) {
  cudaGraphExec_t executable = nullptr;
  REQUIRE_CUDA(cudaGraphInstantiate(&executable, graph.get(), 0));
  return Executable(executable);
}

/// Zeroed device memory that is not the allocator's.
template <typename Value>
Owner<Value*, cudaFree> NewOnDevice() {
  void* memory = nullptr;
  REQUIRE_CUDA(cudaMalloc(&memory, sizeof(Value)));
  REQUIRE_CUDA(cudaMemset(memory, 0, sizeof(Value)));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  return Owner<Value*, cudaFree>(static_cast<Value*>(memory));
}

template <typename Value>
Value ReadAfter(cudaStream_t stream, const Value* on_device) {
  Value value{};
  REQUIRE_CUDA(cudaMemcpyAsync(&value, on_device, sizeof(Value), cudaMemcpyDeviceToHost, stream));
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  return value;
}

/// Runs the work in a capture that has begun, and ends that even if an assertion fails, so that it fails no later test.
template <typename Work>
cudaGraph_t FinishCapture(cudaStream_t stream, Work work) {
  cudaGraph_t graph = nullptr;
  try {
    work();
  } catch (...) {
    cudaStreamEndCapture(stream, &graph);
    throw;
  }
  REQUIRE_CUDA(cudaStreamEndCapture(stream, &graph));
  return graph;
}

template <typename Work>
Graph Capture(cudaStream_t stream, Work work) {
  REQUIRE_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  return Graph(FinishCapture(stream, work));
}

#if CUDART_VERSION >= 12030

struct CapturePoint {
  cudaGraph_t graph = nullptr;
  Nodes last;
};

inline CapturePoint PointOf(cudaStream_t capturing) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 13000
  REQUIRE_CUDA(cudaStreamGetCaptureInfo(capturing, &status, nullptr, &graph, &nodes, nullptr, &count));
#else
  REQUIRE_CUDA(cudaStreamGetCaptureInfo(capturing, &status, nullptr, &graph, &nodes, &count));
#endif
  return {graph, Nodes(nodes, nodes + count)};
}

/// Adds the work to a graph, after these nodes. Returns its last nodes.
template <typename Work>
Nodes CaptureInto(cudaGraph_t graph, const Nodes& after, cudaStream_t stream, Work work) {
  REQUIRE_CUDA(
      cudaStreamBeginCaptureToGraph(stream, graph, after.data(), nullptr, after.size(), cudaStreamCaptureModeGlobal));
  Nodes last;
  FinishCapture(stream, [&] {
    work();
    last = PointOf(stream).last;
  });
  return last;
}

/// Adds a node to the stream's capture, as a launch would.
inline void AppendNode(cudaStream_t capturing, cudaGraphNodeParams& parameters) {
  const CapturePoint point = PointOf(capturing);
  cudaGraphNode_t node = nullptr;
#if CUDART_VERSION >= 13000
  REQUIRE_CUDA(cudaGraphAddNode(&node, point.graph, point.last.data(), nullptr, point.last.size(), &parameters));
  REQUIRE_CUDA(cudaStreamUpdateCaptureDependencies(capturing, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
#else
  REQUIRE_CUDA(cudaGraphAddNode(&node, point.graph, point.last.data(), point.last.size(), &parameters));
  REQUIRE_CUDA(cudaStreamUpdateCaptureDependencies(capturing, &node, 1, cudaStreamSetCaptureDependencies));
#endif
}

#endif

}  // namespace graph_test
