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

// Lists the trips that are under way.
class Transit {
 public:
  // Waits for the trips that other threads have under way now. A user's callback may be waiting for this very thread,
  // so trips that are in one get only that much patience. A callback that is itself on one of these trips has none.
  void AwaitTrips(std::chrono::milliseconds patience_with_callbacks = {}) {
    std::unique_lock lock(mutex_);
    Await(lock, /*place=*/0, patience_with_callbacks);
  }

  // `callback` is the user's, and must not throw. Meanwhile, other threads may pass over this thread's trips.
  template <typename Callback>
  static void RunCallback(Callback callback) {
    ++CallbacksOnThisThread();
    callback();
    --CallbacksOnThisThread();
  }

 private:
  friend class Trip;
  friend class Turn;

  enum class State : std::uint8_t {
    kMoving,   // It may have memory in transit.
    kQueued,   // It holds up only younger turns.
    kHasTurn,  // It may have memory in transit, and holds up every other turn.
    kAside,    // It holds nobody up.
  };

  struct Entry {
    State state;
    bool is_news;  // The trip's end may bring other threads memory. Only the trip's own thread uses this.
    std::uint64_t number = 0;
    Entry* older = nullptr;
    bool has_news = false;  // Another thread's memory may have arrived.
    std::atomic<int>& callbacks = CallbacksOnThisThread();
    int callbacks_at_start = callbacks.load();  // A trip that a callback begins is not in that callback.

    [[nodiscard]] bool IsInCallback() const { return callbacks.load() > callbacks_at_start; }
    [[nodiscard]] bool IsThisThreads() const { return &callbacks == &CallbacksOnThisThread(); }
  };

  // Exported, since one shared library's code may take a turn in another's allocator, and run its callbacks.
  [[gnu::visibility("default")]] static std::atomic<int>& CallbacksOnThisThread() {
    thread_local std::atomic<int> count{0};
    return count;
  }

  void Begin(Entry& entry) {
    const std::scoped_lock lock(mutex_);
    entry.number = begun_++;
    entry.older = std::exchange(newest_, &entry);
  }

  void End(const Entry& entry) {
    const std::scoped_lock lock(mutex_);
    Entry** link = &newest_;
    while (*link != &entry) link = &(*link)->older;
    *link = entry.older;
    if (entry.is_news && entry.state != State::kQueued) TellOtherThreads();
  }

  void TellOtherThreads() {
    for (Entry* other = newest_; other != nullptr; other = other->older) {
      other->has_news = other->has_news || !other->IsThisThreads();
    }
  }

  template <typename Predicate>
  [[nodiscard]] bool Any(Predicate accepts) const {
    const Entry* entry = newest_;
    while (entry != nullptr && !accepts(*entry)) entry = entry->older;
    return entry != nullptr;
  }

  // Whether the entry has the turn, or is queued before `place`.
  static bool GoesFirst(const Entry& entry, std::uint64_t place) {
    return entry.state == State::kHasTurn || (entry.state == State::kQueued && entry.number < place);
  }

  void Await(std::unique_lock<std::mutex>& lock, std::uint64_t place, std::chrono::milliseconds patience) const {
    if (Any([](const Entry& entry) { return entry.IsThisThreads() && entry.IsInCallback(); })) patience = {};
    const auto is_held_up = [&, end = begun_](bool by_callbacks) {
      return Any([&](const Entry& other) {
        if (other.IsThisThreads() || (other.IsInCallback() && !by_callbacks)) return false;
        return other.number < end && (other.state == State::kMoving || GoesFirst(other, place));
      });
    };
    for (Deadline deadline = After(patience); is_held_up(/*by_callbacks=*/!HasPassed(deadline));) {
      if (is_held_up(/*by_callbacks=*/false)) deadline = After(patience);
      lock.unlock();
      Nap();
      lock.lock();
    }
  }

  std::mutex mutex_;         // Guards the entries too. No other mutex is taken under it.
  Entry* newest_ = nullptr;  // Guarded by mutex_.
  std::uint64_t begun_ = 0;  // Guarded by mutex_.
};

// How long to wait for memory that a user's observer is being told of.
inline constexpr std::chrono::milliseconds kCallbackPatience{1000};

// A scope in which this thread may have memory in transit. It holds no lock and waits for nobody, so it may last
// through a wait for the device or a user's callback.
class Trip {
 public:
  explicit Trip(Transit& transit, bool is_news = true) : Trip(transit, Transit::State::kMoving, is_news) {}
  Trip(const Trip&) = delete;
  Trip& operator=(const Trip&) = delete;
  ~Trip() { transit_.End(entry_); }

  void BecomeNews() { entry_.is_news = true; }

 protected:
  Trip(Transit& transit, Transit::State state, bool is_news) : transit_(transit), entry_{state, is_news} {
    transit_.Begin(entry_);
  }

  Transit& transit_;
  Transit::Entry entry_;
};

// A trip that threads make one at a time, in the order in which they came. A thread that is in a user's callback is
// passed over, so the callback may call the allocator or wait for a thread that does.
class Turn : private Trip {
 public:
  explicit Turn(Transit& transit) : Trip(transit, State::kQueued, /*is_news=*/true) {}

  // Waits for the older turns, and for the trips that are under way now. See AwaitTrips for the patience.
  void Await(std::chrono::milliseconds patience_with_callbacks = {}) {
    std::unique_lock lock(transit_.mutex_);
    entry_.state = State::kQueued;
    transit_.Await(lock, entry_.number, patience_with_callbacks);
    entry_.state = State::kHasTurn;
  }

  // Takes the turn unless it is taken, even by a thread in a callback, or another is queued for it.
  [[nodiscard]] bool Try() {
    const std::scoped_lock lock(transit_.mutex_);
    const bool is_free =
        !transit_.Any([this](const Transit::Entry& other) { return Transit::GoesFirst(other, entry_.number); });
    if (is_free) entry_.state = State::kHasTurn;
    return is_free;
  }

  // Lets younger turns go, while this thread waits for something else. The next Await has the same place in the queue.
  void StandAside() {
    const std::scoped_lock lock(transit_.mutex_);
    entry_.state = State::kAside;
    transit_.TellOtherThreads();
  }

  // Whether another thread has ended a trip that is news, or stood aside, since this was last asked.
  [[nodiscard]] bool TakeNews() {
    const std::scoped_lock lock(transit_.mutex_);
    return std::exchange(entry_.has_news, false);
  }

 private:
  using State = Transit::State;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
