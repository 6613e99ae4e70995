#pragma once

#include <atomic>
#include <cstddef>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A count that threads raise and lower, and the highest that it has been.
class PeakedCount {
 public:
  [[nodiscard]] std::size_t Now() const { return now_.load(); }
  [[nodiscard]] std::size_t Peak() const { return peak_.load(); }

  void Add(std::size_t amount) { RaisePeak(now_ += amount); }
  void Subtract(std::size_t amount) { now_ -= amount; }

  void ResetPeak() {
    peak_.store(Now());
    RaisePeak(Now());  // The store may have overwritten another thread's.
  }

 private:
  void RaisePeak(std::size_t count) {
    std::size_t peak = peak_.load();
    while (peak < count && !peak_.compare_exchange_weak(peak, count)) {
    }
  }

  std::atomic<std::size_t> now_{0};
  std::atomic<std::size_t> peak_{0};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
