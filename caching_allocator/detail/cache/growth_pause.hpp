// Before the heap grows, a miss may pause for memory that is about to be free. The clock ends each pause.
#pragma once

#include <algorithm>
#include <chrono>

#include "../base/os.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Pauses are rationed, or a program that needs more memory to keep its streams busy would wait at every step instead.
// A thread repays each pause with 32 times as long without one, or 256 times if the pause found nothing.
class GrowthPause {
 public:
  explicit GrowthPause(std::chrono::microseconds longest) : longest_(longest) {}

  // A thread may pause while it owes for less than four failures, so that a burst of misses can all pause.
  [[nodiscard]] bool IsAllowed() const {
    return longest_.count() != 0 && RepaidAt() < Clock::now() + (4 * kCostOfFailure * longest_);
  }

  // Calls `has_found` now and then, until it says so or the time is up.
  template <typename Look>
  void Take(Look has_found) const {
    const Deadline start = Clock::now();
    const int cost = PollUntil(start + longest_, has_found) ? kCostOfSuccess : kCostOfFailure;
    const Deadline end = Clock::now();
    RepaidAt() = std::max(RepaidAt(), end) + (cost * std::min<Clock::duration>(end - start, longest_));
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int kCostOfSuccess = 32;
  static constexpr int kCostOfFailure = 256;

  static Deadline& RepaidAt() {
    thread_local Deadline time;
    return time;
  }

  const std::chrono::microseconds longest_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
