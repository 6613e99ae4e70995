// A mutex for short holds. A thread that finds it taken spins for about ten microseconds before it sleeps, since being
// woken takes longer than that.
#pragma once

#include <atomic>
#include <mutex>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// All the exclusion is std::mutex's, so sanitizers see an ordinary mutex.
class BriefMutex {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the names that std::scoped_lock calls.
  void lock() {
    if (!seems_taken_.load(std::memory_order_relaxed) || !TryForAWhile()) mutex_.lock();
    seems_taken_.store(true, std::memory_order_relaxed);
  }

  void unlock() {
    seems_taken_.store(false, std::memory_order_relaxed);
    mutex_.unlock();
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  [[gnu::noinline]] bool TryForAWhile() {
    constexpr int kMostPauses = 128;
    for (int pauses = 1; pauses <= kMostPauses; pauses *= 2) {
      for (int pause = 0; pause < pauses; ++pause) Pause();
      if (!seems_taken_.load(std::memory_order_relaxed) && mutex_.try_lock()) return true;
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

  std::mutex mutex_;
  std::atomic<bool> seems_taken_{false};  // Written under mutex_. Only a hint.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
