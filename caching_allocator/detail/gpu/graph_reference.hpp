// Lets the graph that a stream is capturing, and every executable and copy made from it, hold a reference to a block.
#pragma once

#include <memory>
#include <new>

#include "stream_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Each graph that uses the block has a copy.
using GraphReference = std::shared_ptr<void>;

// CUDA calls this on a thread of its own, perhaps after the allocator is gone, and allows no CUDA call in it.
inline void CUDART_CB DropGraphReference(void* reference) { delete static_cast<GraphReference*>(reference); }

inline cudaError_t GiveCopyToGraph(GraphReference& reference, cudaGraph_t graph) noexcept try {
  if (!reference) reference = std::make_shared<char>();
  auto* copy = new GraphReference(reference);
  cudaUserObject_t object = nullptr;
  cudaError_t error = cudaUserObjectCreate(&object, copy, DropGraphReference, 1, cudaUserObjectNoDestructorSync);
  if (error != cudaSuccess) {
    DropGraphReference(copy);
    return error;
  }
  error = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
  if (error != cudaSuccess) CleanUpWithRetries([object] { return cudaUserObjectRelease(object, 1); });
  return error;
} catch (const std::bad_alloc&) {
  return cudaErrorMemoryAllocation;
}

// Makes the reference if it is empty and there is a graph.
inline cudaError_t ShareWithCapture(GraphReference& reference, cudaStream_t stream) noexcept {
  // The legacy stream cannot be captured, only blocked by another stream's capture.
  if (stream == cudaStreamLegacy) return cudaSuccess;
  return InContextOf(stream, [&] {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaGraph_t graph = nullptr;
    const cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph);
    return error != cudaSuccess || status != cudaStreamCaptureStatusActive ? error : GiveCopyToGraph(reference, graph);
  });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
