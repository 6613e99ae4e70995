// One launch, as both the GPU and the simulator understand it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "stress/runtime/work.hpp"

namespace harness {

/// Its steps, each optional, come in this order: crash, write the stamp, hold, check the stamp.
struct Kernel {
  bool crashes = false;
  bool writes = false;
  std::uint64_t hold_nanoseconds = 0;
  Mismatch* report = nullptr;  // Null: no check.
  std::uint64_t* words = nullptr;
  std::size_t word_count = 0;
  std::uint64_t stamp = 0;
};

}  // namespace harness
