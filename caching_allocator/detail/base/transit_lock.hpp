// A hold on one of the mutexes that are held while memory comes from the driver or goes back to it.
#pragma once

#include <mutex>
#include <type_traits>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Those mutexes only let an allocation that is out of memory wait for memory in transit. No block's safety depends on
// them, so a thread can let go of them all while it runs a user's callback.
class TransitLock {
 public:
  // A thread that only tries the mutex also only tries it after a callback, and may then be without it.
  template <typename... How>
  explicit TransitLock(std::mutex& mutex, How... how)
      : lock_(mutex, how...), only_tries_((std::is_same_v<How, std::try_to_lock_t> || ...)) {
    Innermost() = this;
  }
  TransitLock(const TransitLock&) = delete;
  TransitLock& operator=(const TransitLock&) = delete;
  ~TransitLock() { Innermost() = outer_; }

  explicit operator bool() const { return lock_.owns_lock(); }

  // `call` must not throw.
  template <typename Call>
  static void RunWithNone(Call call) {
    TransitLock* const lock = Innermost();
    if (lock == nullptr) return call();
    const bool was_held = lock->lock_.owns_lock();
    if (was_held) lock->lock_.unlock();
    Innermost() = lock->outer_;
    RunWithNone(call);
    Innermost() = lock;
    if (was_held) lock->only_tries_ ? (void)lock->lock_.try_lock() : lock->lock_.lock();
  }

 private:
  static TransitLock*& Innermost() {
    thread_local TransitLock* innermost = nullptr;
    return innermost;
  }

  std::unique_lock<std::mutex> lock_;
  const bool only_tries_;
  TransitLock* const outer_ = Innermost();
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
