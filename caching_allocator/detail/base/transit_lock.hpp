// A hold on one of the mutexes that are held while memory comes from the driver or goes back to it.
#pragma once

#include <mutex>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Those mutexes only let an allocation that is out of memory wait for memory in transit. No block's safety depends on
// them, so a thread can let go of them all while it runs a user's callback.
class TransitLock {
 public:
  template <typename... How>
  explicit TransitLock(std::mutex& mutex, How... how) : lock_(mutex, how...) {
    Innermost() = this;
  }
  TransitLock(const TransitLock&) = delete;
  TransitLock& operator=(const TransitLock&) = delete;
  ~TransitLock() { Innermost() = outer_; }

  explicit operator bool() const { return is_held_; }

  // `call` must not throw.
  template <typename Call>
  static void RunWithNone(Call call) {
    TransitLock* const lock = Innermost();
    if (lock == nullptr) return call();
    if (lock->is_held_) lock->lock_.unlock();
    Innermost() = lock->outer_;
    RunWithNone(call);
    Innermost() = lock;
    if (lock->is_held_) lock->lock_.lock();
  }

 private:
  static TransitLock*& Innermost() {
    thread_local TransitLock* innermost = nullptr;
    return innermost;
  }

  std::unique_lock<std::mutex> lock_;
  const bool is_held_ = lock_.owns_lock();
  TransitLock* const outer_ = Innermost();
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
