// Keeps alpaka's queues alive after their blocks are freed.
//
// A queue's destructor waits for its work. A free that dropped the last reference would therefore wait too, and inside
// one of that queue's host tasks it would wait for ever.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <list>
#include <memory>
#include <mutex>
#include <new>

#include "../../detail/base/brief_mutex.hpp"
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

  // Takes over the caller's reference. Each new queue lets the abandoned ones go, which bounds their number.
  void Keep(QueueRef queue) noexcept try {
    if (LetGoIfKept(queue)) return;
    DropIf([](const QueueRef& kept) { return !HasUsers(kept) && !IsBusy(kept); });
    Kept kept{queue};
    if (FindContextHandle(queue.stream, kNoDevice, kept.context) == cudaSuccess) {
      (void)ReadContextKey(kept.context, kept.context_key);
    }
    const std::scoped_lock lock(mutex_);
    if (!is_kept_.Find(KeyOf(queue.owner.get()))) {
      is_kept_.ReserveOne();
      queues_.push_back(kept);
      is_kept_.Insert(KeyOf(queue.owner.get()), true);
    }
    kept = {};
    queue = {};
  } catch (const std::bad_alloc&) {
    return;  // At worst the free waits.
  }

  // Drops every reference that can go without a wait. The next free on a queue brings it back.
  void DropSpare() noexcept {
    DropIf([](const QueueRef& kept) { return HasUsers(kept) || !IsBusy(kept); });
  }

 private:
  struct Kept {
    QueueRef queue;
    ContextHandle context = nullptr;  // alpaka uses only primaries, whose handles outlive a reset.
    ContextKey context_key = 0;       // Zero if unknown.

    [[nodiscard]] bool HasBeenReset() const {
      ContextKey now = 0;
      return context_key != 0 && ReadContextKey(context, now) == cudaSuccess && now != context_key;
    }
  };

  struct alignas(kCacheLine) Stripe {
    BriefMutex mutex;
  };

  BriefMutex& MutexOf(const QueueRef& queue) { return stripes_[KeyOf(queue.owner.get()) % stripes_.size()].mutex; }

  // In one step, or TakeIf could take the caller's reference for a user's, and leave it to be the last.
  bool LetGoIfKept(QueueRef& queue) {
    const std::scoped_lock lock(MutexOf(queue));
    const bool is_kept = is_kept_.Find(KeyOf(queue.owner.get()));
    if (is_kept) queue = {};
    return is_kept;
  }

  static bool HasUsers(const QueueRef& queue) { return queue.owner.use_count() > 1; }

  static bool IsBusy(const QueueRef& queue) {
    const auto query = [&queue] { return cudaStreamQuery(queue.stream); };
    const cudaError_t status = InContextOf(queue.stream, [&query] { return InRelaxedCaptureMode(query); });
    ClearLastError(status);
    return status == cudaErrorNotReady;
  }

  template <typename Predicate>
  void DropIf(Predicate is_due) noexcept {
    for (Kept& kept : TakeIf(is_due)) {
      // Even the wait for an idle stream would invalidate another thread's capture.
      const auto drop = [&kept] { return InRelaxedCaptureMode([&kept] { return kept.queue = {}, cudaSuccess; }); };
      // The queue's destructor calls the runtime, which would start a device for a thread that has no context.
      SucceededElseClear(InContextOf(kept.queue.stream, drop));
    }
  }

  template <typename Predicate>
  std::list<Kept> TakeIf(Predicate is_due) {
    std::list<Kept> due;
    const std::scoped_lock lock(mutex_);
    for (auto next = queues_.begin(); next != queues_.end();) {
      const auto kept = next++;
      const std::scoped_lock stripe(MutexOf(kept->queue));
      const bool is_dead = kept->HasBeenReset();
      if (!is_dead && !is_due(kept->queue)) continue;
      is_kept_.Erase(KeyOf(kept->queue.owner.get()));
      std::list<Kept>& to = is_dead ? dead_ : due;
      to.splice(to.end(), queues_, kept);
    }
    return due;
  }

  LookupTable<bool> is_kept_;  // Written under mutex_.
  std::mutex mutex_;
  std::list<Kept> queues_;  // Guarded by mutex_.
  // Guarded by mutex_. Never destroyed, since their handles may by now be other streams'.
  std::list<Kept> dead_;
  std::array<Stripe, 251> stripes_;  // Each comes after mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
