#include "stress/runtime/if_bodies.hpp"

#include <cstddef>
#include <vector>

#include "stress/runtime/accounted_calls.hpp"
#include "stress/runtime/thread_state.hpp"
#include "stress/runtime/work.hpp"

namespace harness {
namespace {

constexpr std::uint64_t kBeforeBody = 1;
constexpr std::uint64_t kAfterBody = 2;

/// CUDA 12.3 has the nodes, but tests/graphs captures their bodies only from 12.4 on.
bool DriverCapturesBodies() {
  const InsideScope inside;
  int version = 0;
  return AccountedCalls().CuDriverGetVersion(&version) == CUDA_SUCCESS && version >= 12040;
}

/// Gives a graph even on failure, if CUDA does.
bool CaptureProbe(cudaStream_t parent, cudaStream_t stream, std::uint64_t* word, cudaGraph_t* graph) {
  if (cudaStreamBeginCapture(parent, cudaStreamCaptureModeGlobal) != cudaSuccess) return false;
  cudaGraph_t body = nullptr;
  bool is_whole = Stamp(parent, word, sizeof(*word), kBeforeBody) == cudaSuccess &&
                  BeginIfBody(parent, stream, /*is_taken=*/true, &body) == cudaSuccess;
  if (is_whole) {
    const bool has_work = Stamp(stream, word, sizeof(*word), kAfterBody) == cudaSuccess;
    is_whole = cudaStreamEndCapture(stream, &body) == cudaSuccess && has_work;
  }
  return cudaStreamEndCapture(parent, graph) == cudaSuccess && is_whole;
}

bool RunProbe(cudaGraph_t graph, cudaStream_t stream, const std::uint64_t* word) {
  cudaGraphExec_t executable = nullptr;
  if (cudaGraphInstantiate(&executable, graph, 0) != cudaSuccess) return false;
  std::uint64_t found = 0;
  const bool ran = cudaGraphLaunch(executable, stream) == cudaSuccess &&
                   cudaMemcpyAsync(&found, word, sizeof(found), cudaMemcpyDeviceToHost, stream) == cudaSuccess &&
                   cudaStreamSynchronize(stream) == cudaSuccess;
  return cudaGraphExecDestroy(executable) == cudaSuccess && ran && found == kAfterBody;
}

#if CUDART_VERSION >= 12030
cudaError_t ReadCapturePoint(cudaStream_t capturing, cudaGraph_t* graph, std::vector<cudaGraphNode_t>& last) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 13000
  const cudaError_t error = cudaStreamGetCaptureInfo(capturing, &status, nullptr, graph, &nodes, nullptr, &count);
#else
  const cudaError_t error = cudaStreamGetCaptureInfo(capturing, &status, nullptr, graph, &nodes, &count);
#endif
  if (error != cudaSuccess) return error;
  if (status != cudaStreamCaptureStatusActive) return cudaErrorIllegalState;
  last.assign(nodes, nodes + count);
  return cudaSuccess;
}

cudaError_t AppendNode(cudaStream_t capturing, cudaGraph_t graph, const std::vector<cudaGraphNode_t>& last,
                       cudaGraphNodeParams& parameters) {
  cudaGraphNode_t node = nullptr;
#if CUDART_VERSION >= 13000
  const cudaError_t error = cudaGraphAddNode(&node, graph, last.data(), nullptr, last.size(), &parameters);
  if (error != cudaSuccess) return error;
  return cudaStreamUpdateCaptureDependencies(capturing, &node, nullptr, 1, cudaStreamSetCaptureDependencies);
#else
  const cudaError_t error = cudaGraphAddNode(&node, graph, last.data(), last.size(), &parameters);
  if (error != cudaSuccess) return error;
  return cudaStreamUpdateCaptureDependencies(capturing, &node, 1, cudaStreamSetCaptureDependencies);
#endif
}
#endif

}  // namespace

#if CUDART_VERSION >= 12030
// The condition is its handle's default value, and no kernel sets it. The layer has CUDA load every kernel when a
// context starts, so one that called cudaGraphSetConditional would be put before older drivers too.
cudaError_t BeginIfBody(cudaStream_t parent, cudaStream_t stream, bool is_taken, cudaGraph_t* body) {
  cudaGraph_t graph = nullptr;
  std::vector<cudaGraphNode_t> last;
  if (const cudaError_t error = ReadCapturePoint(parent, &graph, last); error != cudaSuccess) return error;
  cudaGraphNodeParams node = {};
  node.type = cudaGraphNodeTypeConditional;
  node.conditional.type = cudaGraphCondTypeIf;
  node.conditional.size = 1;
  cudaError_t error =
      cudaGraphConditionalHandleCreate(&node.conditional.handle, graph, is_taken ? 1 : 0, cudaGraphCondAssignDefault);
  if (error == cudaSuccess) error = AppendNode(parent, graph, last, node);
  if (error != cudaSuccess) return error;
  *body = node.conditional.phGraph_out[0];
  return cudaStreamBeginCaptureToGraph(stream, *body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal);
}
#else
cudaError_t BeginIfBody(cudaStream_t /*parent*/, cudaStream_t /*stream*/, bool /*is_taken*/, cudaGraph_t* /*body*/) {
  return cudaErrorNotSupported;
}
#endif

bool CanRunIfBodies(cudaStream_t parent, cudaStream_t stream, std::uint64_t* word) {
  if (!DriverCapturesBodies()) return false;
  cudaGraph_t graph = nullptr;
  const bool ran = CaptureProbe(parent, stream, word, &graph) && RunProbe(graph, parent, word);
  if (graph != nullptr) static_cast<void>(cudaGraphDestroy(graph));
  if (!ran) static_cast<void>(cudaGetLastError());
  return ran;
}

}  // namespace harness
