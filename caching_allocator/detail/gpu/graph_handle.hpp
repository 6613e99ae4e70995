// Questions about a capture and its graph, by handle, and the news of that graph's end.
// Each free function may throw std::bad_alloc.
#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "../base/lifetimes.hpp"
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

// Learns from CUDA when a capture's graph has ended: it and all its copies are destroyed, and no launch is running.
class GraphWatch {
 public:
  // A graph may outlive the dlclose of this code's library, and CUDA then still calls it. The caller holds no mutex: a
  // library's initialiser may be allocating, under the dynamic loader's lock.
  // Hidden, since GCC would otherwise give all libraries one flag.
  [[gnu::visibility("hidden")]] static void KeepCodeLoaded() {
    static std::atomic<bool> is_kept{false};
    if (is_kept.load()) return;
    KeepLoaded(DeleteObject<Notice>);
    is_kept.store(true);
  }

  // `stream` is in that capture. May throw std::bad_alloc.
  cudaError_t Watch(cudaStream_t stream, const CaptureInfo& capture) {
    auto notice = std::make_unique<Notice>(inbox_, capture.id);
    const std::shared_ptr<std::atomic<bool>> armed = notice->armed;
    const cudaError_t error = GiveToGraph(std::move(notice), stream, capture.graph);
    armed->store(error == cudaSuccess);
    return error;
  }

  // Takes no lock.
  [[nodiscard]] bool HasNews() const { return inbox_->has_news.load(); }

  std::list<CaptureId> TakeEnded() {
    const std::scoped_lock lock(inbox_->mutex);
    inbox_->has_news.store(false);
    return std::exchange(inbox_->ended, {});
  }

 private:
  // Shared with the graphs, which may outlive the allocator.
  struct Inbox {
    std::mutex mutex;
    std::list<CaptureId> ended;         // Guarded by mutex.
    std::atomic<bool> has_news{false};  // Written under mutex.
  };

  // A graph owns it. It has all the host memory that it needs to report.
  struct Notice {
    Notice(std::shared_ptr<Inbox> its_inbox, CaptureId id) : inbox(std::move(its_inbox)), entry{id} {}
    Notice(const Notice&) = delete;
    Notice& operator=(const Notice&) = delete;

    ~Notice() {
      if (!armed->load()) return;
      const std::scoped_lock lock(inbox->mutex);
      inbox->ended.splice(inbox->ended.end(), entry);
      inbox->has_news.store(true);
    }

    const std::shared_ptr<Inbox> inbox;
    std::list<CaptureId> entry;
    // One that never reached its graph must say nothing, since the graph lives and may be watched again.
    const std::shared_ptr<std::atomic<bool>> armed = std::make_shared<std::atomic<bool>>(false);
  };

  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
