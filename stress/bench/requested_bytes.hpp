#pragma once

#include <atomic>
#include <cstddef>

#include "stress/bench/team.hpp"
#include "stress/common/atomic.hpp"

namespace bench {

/// The bytes that all threads hold. One counter orders their calls, so its peak is one that really occurred.
class alignas(kCacheLine) RequestedBytes {
 public:
  void Add(std::size_t bytes) { stress::RaiseTo(peak_, now_ += bytes); }
  void Remove(std::size_t bytes) { now_ -= bytes; }
  [[nodiscard]] std::size_t Peak() const { return peak_; }

 private:
  std::atomic<std::size_t> now_{0};
  std::atomic<std::size_t> peak_{0};
};

}  // namespace bench
