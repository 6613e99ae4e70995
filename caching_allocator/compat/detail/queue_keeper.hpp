// Keeps alpaka's queues alive after their blocks are freed.
//
// A queue's destructor waits for its work. A free that dropped the last reference would therefore wait too, and inside
// one of that queue's host tasks it would wait for ever.
#pragma once

#include <cuda_runtime_api.h>

#include <list>
#include <memory>
#include <mutex>
#include <new>

#include "../../detail/base/lookup_table.hpp"
#include "../../detail/gpu/stream_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct QueueRef {
  std::shared_ptr<void> owner;
  cudaStream_t stream = nullptr;
};

class QueueKeeper {
 public:
  // There is one for the process: two keepers would each take the other's reference for a user's.
  __attribute__((visibility("default"))) static QueueKeeper& Instance() {
    static auto* const keeper = new QueueKeeper;
    return *keeper;
  }

  // Takes no lock for a queue that is kept already. Each new one lets the abandoned ones go, which bounds their number.
  void Keep(const QueueRef& queue) noexcept try {
    if (is_kept_.Find(KeyOf(queue.owner.get()))) return;
    DropIf([](const QueueRef& kept) { return !HasUsers(kept) && !IsBusy(kept); });
    const std::scoped_lock lock(mutex_);
    if (is_kept_.Find(KeyOf(queue.owner.get()))) return;
    is_kept_.ReserveOne();
    queues_.push_back(queue);
    is_kept_.Insert(KeyOf(queue.owner.get()), true);
  } catch (const std::bad_alloc&) {
    return;  // At worst the free waits.
  }

  // Drops every reference that can go without a wait. The next free on a queue brings it back.
  void DropSpare() noexcept {
    DropIf([](const QueueRef& kept) { return HasUsers(kept) || !IsBusy(kept); });
  }

 private:
  static bool HasUsers(const QueueRef& queue) { return queue.owner.use_count() > 1; }

  static bool IsBusy(const QueueRef& queue) {
    const auto query = [&queue] { return cudaStreamQuery(queue.stream); };
    const cudaError_t status = InContextOf(queue.stream, [&query] { return InRelaxedCaptureMode(query); });
    ClearLastError(status);
    return status == cudaErrorNotReady;
  }

  template <typename Predicate>
  void DropIf(Predicate is_due) noexcept {
    std::list<QueueRef> due = TakeIf(is_due);
    if (due.empty()) return;
    // Even the wait for an idle stream would invalidate another thread's capture.
    SucceededElseClear(InRelaxedCaptureMode([&due] { return due.clear(), cudaSuccess; }));
  }

  template <typename Predicate>
  std::list<QueueRef> TakeIf(Predicate is_due) {
    std::list<QueueRef> due;
    const std::scoped_lock lock(mutex_);
    for (auto next = queues_.begin(); next != queues_.end();) {
      const auto queue = next++;
      if (!is_due(*queue)) continue;
      is_kept_.Erase(KeyOf(queue->owner.get()));
      due.splice(due.end(), queues_, queue);
    }
    return due;
  }

  LookupTable<bool> is_kept_;  // Written under mutex_.
  std::mutex mutex_;
  std::list<QueueRef> queues_;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
