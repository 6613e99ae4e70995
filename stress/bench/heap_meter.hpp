#pragma once

#include <cstddef>

namespace bench {

/// Counts what operator new gives out during its life, less what is deleted, and leaves out the CUDA runtime's own.
/// Only one may exist at a time.
class HeapMeter {
 public:
  HeapMeter();
  ~HeapMeter();
  HeapMeter(const HeapMeter&) = delete;
  HeapMeter& operator=(const HeapMeter&) = delete;

  [[nodiscard]] std::size_t Bytes() const;

 private:
  std::ptrdiff_t start_;
};

}  // namespace bench
