// Tells whether another thread has exited.
#pragma once

#include <memory>
#include <new>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Only a hint: without host memory, or once the thread has begun to exit, it says so from the start.
class ThreadWatch {
 public:
  static ThreadWatch OfThisThread() noexcept try {
    thread_local bool is_exiting = false;
    struct Life {
      ~Life() { is_exiting = true; }
      const std::shared_ptr<void> sign = std::make_shared<char>();
    };
    ThreadWatch watch;
    if (is_exiting) return watch;
    thread_local const Life life;
    watch.sign_ = life.sign;
    return watch;
  } catch (const std::bad_alloc&) {
    return {};
  }

  [[nodiscard]] bool HasExited() const { return sign_.expired(); }

 private:
  std::weak_ptr<void> sign_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
