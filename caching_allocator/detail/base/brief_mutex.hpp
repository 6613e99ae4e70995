// A mutex for short holds. Unlocking is a plain store, so a hold costs one atomic instruction where std::mutex has two.
//
// So nobody is ever woken. A thread that finds the mutex taken spins for about twenty microseconds, and then sleeps for
// a while between tries.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>
#include <thread>

#include "sanitizer.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// All the exclusion comes from `taken_`. The rest only decides when a waiting thread looks again.
class BriefMutex {
 public:
  BriefMutex() = default;

  // For a mutex that threads may take without pause. With that many waiting, spinning would move it and all that it
  // guards to another core at every hold. So any more sleep at once, and one thread runs undisturbed.
  explicit BriefMutex(int crowd) : crowd_(crowd) {}

  // NOLINTBEGIN(readability-identifier-naming): the names that the standard's locks call.
  void lock() {
    AnnounceLock(this, [this] {
      if (Rarely(!TryLock())) Wait();
    });
  }

  // It spins, but never sleeps.
  bool try_lock() {
    return AnnounceTryLock(this, [this] { return TryLock() || TryAgain(kShortSpin); });
  }

  void unlock() {
    AnnounceUnlock(this, [this] { taken_.store(false, std::memory_order_release); });
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  static constexpr int kShortSpin = 8;

  bool TryLock() { return !taken_.exchange(true, std::memory_order_acquire); }

  [[gnu::noinline]] void Wait() {
    using std::chrono::microseconds;
    constexpr int kLongSpin = 32;
    constexpr microseconds kLongestNap{2000};
    bool locked = waiters_++ < crowd_ && TryAgain(kLongSpin);
    for (microseconds nap{50}; !locked; nap = std::min(nap + nap / 4, kLongestNap)) {
      std::this_thread::sleep_for(nap);
      locked = TryAgain(kShortSpin);
    }
    --waiters_;
  }

  [[gnu::noinline]] bool TryAgain(int tries) {
    constexpr int kMostPauses = 48;
    for (int pauses = 1; tries-- > 0; pauses = std::min(2 * pauses, kMostPauses)) {
      for (int pause = 0; pause < pauses; ++pause) Pause();
      if (!taken_.load(std::memory_order_relaxed) && TryLock()) return true;
    }
    return false;
  }

  static void Pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ __volatile__("isb");
#endif
  }

  std::atomic<bool> taken_{false};
  std::atomic<int> waiters_{0};
  const int crowd_ = std::numeric_limits<int>::max();
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
