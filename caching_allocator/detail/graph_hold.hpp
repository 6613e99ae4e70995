// Ties a block to the graph that a stream is capturing, and to every executable and copy made from that graph.
#pragma once

#include <memory>
#include <new>

#include "block.hpp"
#include "cuda_guards.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

using GraphToken = std::shared_ptr<void>;

// CUDA calls this on a thread of its own, perhaps after the allocator is gone, and allows no CUDA call in it.
inline void CUDART_CB DropGraphToken(void* token) { delete static_cast<GraphToken*>(token); }

inline cudaError_t GiveTokenToGraph(const GraphToken& token, cudaGraph_t graph) {
  auto* copy = new GraphToken(token);
  cudaUserObject_t object = nullptr;
  cudaError_t error = cudaUserObjectCreate(&object, copy, DropGraphToken, 1, cudaUserObjectNoDestructorSync);
  if (error != cudaSuccess) {
    DropGraphToken(copy);
    return error;
  }
  error = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
  if (error != cudaSuccess) Insist([object] { return cudaUserObjectRelease(object, 1); });
  return error;
}

inline cudaError_t HoldForGraph(Block& block, cudaStream_t stream) noexcept {
  // The legacy stream cannot be captured, only blocked by another stream's capture.
  if (stream == cudaStreamLegacy) return cudaSuccess;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  const cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph);
  if (error != cudaSuccess || status != cudaStreamCaptureStatusActive) return error;
  try {
    if (!block.graphs) block.graphs = std::make_shared<char>();
    return GiveTokenToGraph(block.graphs, graph);
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
