// Lets a few threads work side by side, or one work alone. Unlike std::shared_mutex, it cannot starve the one.
#pragma once

#include <array>
#include <mutex>

#include "transit_lock.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Turns {
 public:
  [[nodiscard]] TransitLock Share() {
    for (std::mutex& mutex : mutexes_) {
      if (mutex.try_lock()) return TransitLock(mutex, std::adopt_lock);
    }
    return TransitLock(mutexes_.back());
  }

  // For work that may last for any time. It all has one turn, which Share never takes.
  [[nodiscard]] TransitLock ShareForLong() { return TransitLock(long_mutex_); }

  // The long turn comes first, so that no other is held during the wait for it.
  [[nodiscard]] std::array<TransitLock, 5> Alone() {
    return {{TransitLock(long_mutex_), TransitLock(mutexes_[0]), TransitLock(mutexes_[1]), TransitLock(mutexes_[2]),
             TransitLock(mutexes_[3])}};
  }

 private:
  std::mutex long_mutex_;
  std::array<std::mutex, 4> mutexes_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
