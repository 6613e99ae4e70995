// Questions about a capture and its graph, by handle. Each function may throw std::bad_alloc.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "stream_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// CUDA does not synchronise calls on one graph, and the threads that capture its branches may use several allocators.
// So each call below is made under this one mutex. Exported, so that all shared libraries have the same.
[[gnu::visibility("default")]] inline std::mutex& GraphMutex() {
  static std::mutex mutex;
  return mutex;
}

// What a node, or a stream's next node, waits for.
struct Dependencies {
  std::vector<cudaGraphNode_t> nodes;
  std::vector<EdgeData> edges;  // One for each node.
};

using CaptureId = unsigned long long;

struct CaptureInfo {
  cudaGraph_t graph = nullptr;  // Null unless the stream is capturing, and its capture is still valid.
  CaptureId id = 0;
  Dependencies next;
};

inline cudaError_t ReadCapture(cudaStream_t stream, CaptureInfo& info) {
  info.graph = nullptr;
  // The legacy stream cannot be captured, only blocked by another stream's capture.
  if (stream == cudaStreamLegacy) return cudaSuccess;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* nodes = nullptr;
  const EdgeData* edges = nullptr;
  std::size_t count = 0;
  const std::scoped_lock lock(GraphMutex());
  cudaError_t error = driver::get_capture_info(stream, &status, &info.id, &graph, &nodes, &edges, &count);
  if (error == cudaErrorCallRequiresNewerDriver) {
    error = driver::get_plain_capture_info(stream, &status, &info.id, &graph, &nodes, &count);
  }
  if (error != cudaSuccess || status != cudaStreamCaptureStatusActive) return error;
  info.next.nodes.assign(nodes, nodes + count);
  edges != nullptr ? info.next.edges.assign(edges, edges + count) : info.next.edges.assign(count, {});
  info.graph = graph;
  return cudaSuccess;
}

inline cudaError_t ReadDependencies(cudaGraphNode_t node, Dependencies& found) {
  const std::scoped_lock lock(GraphMutex());
  for (std::size_t room = 4;; room *= 4) {
    found.nodes.resize(room);
    found.edges.assign(room, {});
    std::size_t count = room;
    cudaError_t error = driver::get_dependencies(node, found.nodes.data(), found.edges.data(), &count);
    if (error == cudaErrorCallRequiresNewerDriver) {
      error = driver::get_plain_dependencies(node, found.nodes.data(), &count);
    }
    if (error == cudaSuccess && count >= room) continue;
    found.nodes.resize(count);
    return error;
  }
}

template <typename Object>
void DeleteObject(void* object) {
  delete static_cast<Object*>(object);
}

// CUDA destroys the object once the graph, its clones and its executables are gone, and their launches have ended.
// It does so on a thread of its own, perhaps after the allocator's end, and allows no CUDA call there.
// On failure the object is destroyed too.
template <typename Object>
cudaError_t GiveToGraph(std::unique_ptr<Object> object, cudaStream_t capturing, cudaGraph_t graph) {
  return InContextOf(capturing, [&] {
    cudaUserObject_t handle = nullptr;
    Object* given = object.release();
    cudaError_t error = cudaUserObjectCreate(&handle, given, DeleteObject<Object>, 1, cudaUserObjectNoDestructorSync);
    if (error != cudaSuccess) {
      delete given;
      return error;
    }
    const std::scoped_lock lock(GraphMutex());
    error = cudaGraphRetainUserObject(graph, handle, 1, cudaGraphUserObjectMove);
    if (error != cudaSuccess) CleanUpWithRetries([handle] { return cudaUserObjectRelease(handle, 1); });
    return error;
  });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
