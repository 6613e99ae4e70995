// Learns from CUDA when a capture's graph has ended: it and all its copies are destroyed, and no launch is running.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "../base/loader.hpp"
#include "graph_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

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
