// Addresses with nothing behind them, for a program that never reads or writes its simulated memory. They take none of
// the host's, so neither `ulimit -v` nor the kernel's limit on mappings changes what the simulated GPU can hold.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace harness::simulated {

class BareAddresses {
 public:
  /// For the rest of the process. Call it before starting the simulator.
  static void Use() { next_ = kHighest; }
  static bool InUse() { return next_ != 0; }

  /// Downwards, as the kernel gives them. Zero if none are left. The caller holds the machine's lock.
  static std::uintptr_t Take(std::size_t bytes, std::size_t alignment) {
    const std::uintptr_t room = next_ - kLowest;
    if (bytes > room || alignment > room - bytes) return 0;
    return next_ = (next_ - bytes) / alignment * alignment;
  }

 private:
  // Below where the kernel puts programs, libraries and stacks, so that a stray access faults.
  static constexpr std::uintptr_t kHighest = std::uintptr_t{0x50} << 40U;
  static constexpr std::uintptr_t kLowest = std::uintptr_t{1} << 40U;

  static inline std::atomic<std::uintptr_t> next_{0};
};

}  // namespace harness::simulated
