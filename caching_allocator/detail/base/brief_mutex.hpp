// A mutex for short holds. Unlocking is a plain store, so a hold costs one atomic instruction where std::mutex has two.
// A thread that finds it taken spins for about ten microseconds, since being woken takes longer, and then sleeps.
#pragma once

#include <atomic>
#include <chrono>

#include "os.hpp"
#include "sanitizer.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// All the exclusion comes from `taken_`. The rest only decides when a waiting thread looks again.
class BriefMutex {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the names that the standard's locks call.
  void lock() {
    AnnounceLock(this, [this] {
      if (!TryLock()) Wait();
    });
  }

  // It spins, but never sleeps.
  bool try_lock() {
    return AnnounceTryLock(this, [this] { return TryLock() || TryForAWhile(); });
  }

  void unlock() {
    AnnounceUnlock(this, [this] {
      taken_.store(false, std::memory_order_release);
      if (has_sleepers_.load(std::memory_order_relaxed) != 0) WakeOne();
    });
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  bool TryLock() { return !taken_.exchange(true, std::memory_order_acquire); }

  // An unlock has no barrier, and so can miss a sleeper that announces itself just then. Such a sleeper soon wakes
  // by itself.
  [[gnu::noinline]] void Wait() {
    constexpr std::chrono::microseconds kNap{200};
    constexpr std::chrono::milliseconds kLongSleep{50};
    if (TryForAWhile()) return;
    do {
      const bool was_announced = has_sleepers_.exchange(1) != 0;
      if (TryLock()) return;
      SleepWhileSet(has_sleepers_, was_announced ? kLongSleep : kNap);
    } while (!TryForAWhile());
    has_sleepers_.store(1);  // Others may still be asleep.
  }

  [[gnu::noinline]] void WakeOne() {
    if (has_sleepers_.exchange(0) != 0) WakeOneSleeper(has_sleepers_);
  }

  [[gnu::noinline]] bool TryForAWhile() {
    constexpr int kMostPauses = 128;
    for (int pauses = 1; pauses <= kMostPauses; pauses *= 2) {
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
  std::atomic<int> has_sleepers_{0};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
