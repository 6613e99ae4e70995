// Memory in transit: a thread has taken it out of sight, on its way to the driver, from the driver or to another cache.
// An allocation must not give up while such memory could serve it. No block's safety depends on anything in here.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <utility>

#include "os.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline constexpr std::chrono::milliseconds kCallbackPatience{1000};

class Trip;

// The trips that are under way, in the order in which they began.
class Transit {
  friend class Trip;

  std::mutex mutex_;         // Held only to look at the trips, and with no other.
  Trip* newest_ = nullptr;   // Guarded by mutex_. The others follow through Trip::older_.
  std::uint64_t begun_ = 0;  // Guarded by mutex_.
};

// A scope in which this thread may have memory in transit. It holds no lock, so it may last through a wait for the
// device or a user's callback, and it delays only the threads that ask to wait for it.
class Trip {
 public:
  explicit Trip(Transit& transit) : transit_(transit) {
    const std::scoped_lock lock(transit_.mutex_);
    number_ = transit_.begun_++;
    older_ = std::exchange(transit_.newest_, this);
  }

  Trip(const Trip&) = delete;
  Trip& operator=(const Trip&) = delete;

  ~Trip() {
    const std::scoped_lock lock(transit_.mutex_);
    Trip** link = &transit_.newest_;
    while (*link != this) link = &(*link)->older_;
    *link = older_;
    for (Trip* other = transit_.newest_; other != nullptr; other = other->older_) {
      other->has_news_ = other->has_news_ || !IsSameThread(*other);
    }
  }

  // Waits for the trips of other threads that are under way now. Trips that wait for each other go on oldest first,
  // so threads take turns. True if another thread's trip has ended since this one began or last waited.
  //
  // A user's callback may be waiting for this very thread. So a trip that is in one is waited for only so long, and
  // from within a callback not at all.
  bool AwaitOthers(std::chrono::milliseconds patience_with_callbacks = {}) {
    const std::chrono::milliseconds patience = IsInCallback() ? std::chrono::milliseconds{} : patience_with_callbacks;
    std::unique_lock lock(transit_.mutex_);
    const std::uint64_t end = transit_.begun_;
    is_waiting_ = true;
    for (Deadline deadline = After(patience); IsBehindAny(end, /*counts_callbacks=*/!HasPassed(deadline));) {
      if (IsBehindAny(end, /*counts_callbacks=*/false)) deadline = After(patience);
      lock.unlock();
      Nap();
      lock.lock();
    }
    is_waiting_ = false;
    return std::exchange(has_news_, false);
  }

  // Whether no other thread has been on a trip since this one began.
  [[nodiscard]] bool HasBeenAlone() const {
    const std::scoped_lock lock(transit_.mutex_);
    const Trip* other = transit_.newest_;
    while (other != nullptr && IsSameThread(*other)) other = other->older_;
    return other == nullptr && !has_news_;
  }

  // `callback` is the user's, and must not throw.
  template <typename Callback>
  void RunCallback(Callback callback) {
    ++callbacks_;
    callback();
    --callbacks_;
  }

 private:
  static std::atomic<int>& CallbacksOnThisThread() {
    thread_local std::atomic<int> count{0};
    return count;
  }

  [[nodiscard]] bool IsSameThread(const Trip& other) const { return &other.callbacks_ == &callbacks_; }
  [[nodiscard]] bool IsInCallback() const { return callbacks_.load() != 0; }

  // Of the trips that are numbered below `end`.
  [[nodiscard]] bool IsBehindAny(std::uint64_t end, bool counts_callbacks) const {
    for (const Trip* other = transit_.newest_; other != nullptr; other = other->older_) {
      if (other->number_ >= end || IsSameThread(*other) || (other->IsInCallback() && !counts_callbacks)) continue;
      // An older trip that waits may be waiting for the callback that this thread is in.
      if (!other->is_waiting_ || (other->number_ < number_ && !IsInCallback())) return true;
    }
    return false;
  }

  Transit& transit_;
  std::atomic<int>& callbacks_ = CallbacksOnThisThread();  // Its address also tells the threads apart.
  // These are guarded by the mutex of transit_.
  Trip* older_ = nullptr;
  std::uint64_t number_ = 0;
  bool is_waiting_ = false;
  bool has_news_ = false;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
