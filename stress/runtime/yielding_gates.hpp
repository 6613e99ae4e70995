// For a test in which one thread runs at a time, so that nobody could open a gate for a call that waits.
#pragma once

#include <atomic>

namespace harness {

/// For a scope, a wait on the simulator opens the gates that hold it up, and no others. Scopes do not nest.
class ScopedYieldingGates {
 public:
  ScopedYieldingGates() { active_.store(true); }
  ~ScopedYieldingGates() { active_.store(false); }
  ScopedYieldingGates(const ScopedYieldingGates&) = delete;
  ScopedYieldingGates& operator=(const ScopedYieldingGates&) = delete;

  static bool IsActive() { return active_.load(std::memory_order_relaxed); }

 private:
  inline static std::atomic<bool> active_{false};
};

}  // namespace harness
