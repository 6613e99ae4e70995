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

  // For work that may last for any time. It all has one turn, for which Share never waits.
  [[nodiscard]] TransitLock ShareForLong() { return TransitLock(mutexes_.front()); }

  [[nodiscard]] std::array<TransitLock, 4> Alone() {
    return {TransitLock(mutexes_[0]), TransitLock(mutexes_[1]), TransitLock(mutexes_[2]), TransitLock(mutexes_[3])};
  }

 private:
  std::array<std::mutex, 4> mutexes_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
