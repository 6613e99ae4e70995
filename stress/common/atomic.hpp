// Records that threads keep together. A value that sets no record costs only a read.
#pragma once

#include <atomic>

namespace stress {

template <typename Number>
void RaiseTo(std::atomic<Number>& highest, Number value) {
  for (Number seen = highest; value > seen && !highest.compare_exchange_weak(seen, value);) {
  }
}

template <typename Number>
void LowerTo(std::atomic<Number>& lowest, Number value) {
  for (Number seen = lowest; value < seen && !lowest.compare_exchange_weak(seen, value);) {
  }
}

}  // namespace stress
