// Lets a test set the clock that the allocators read on its thread.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>

namespace allocator_test {

/// Until its end, the time stands still unless it is advanced. So no deadline passes.
class StoppedClock {
 public:
  using Time = std::chrono::steady_clock::time_point;

  StoppedClock() { time_ = std::chrono::steady_clock::now(); }
  StoppedClock(const StoppedClock&) = delete;
  StoppedClock& operator=(const StoppedClock&) = delete;
  ~StoppedClock() { time_ = std::nullopt; }

  static void Advance(std::chrono::milliseconds step) { time_ = std::chrono::steady_clock::now() + step; }
  static std::optional<Time> Read() {
    if (time_) ++reads;
    return time_;
  }

  /// By any thread whose clock stands still. A wait for a deadline makes it rise without end.
  inline static std::atomic<int> reads{0};

 private:
  inline static thread_local std::optional<Time> time_;
};

}  // namespace allocator_test
