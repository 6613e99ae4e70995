#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "stress/harness/trial/outcome.hpp"

namespace stress {

/// What one thread has done and is doing, for the monitor to read if it crashes or hangs. Only that thread writes.
/// Every access is relaxed, so that ThreadSanitizer learns no ordering from it.
class alignas(64) Activity {
 public:
  struct Call {
    const char* operation;  // Null outside the allocator.
    std::uintptr_t block;
    std::uint32_t stream;
    int device;
  };

  void Enter(const Call& call) {
    operation_.store(call.operation, kRelaxed);
    block_.store(call.block, kRelaxed);
    stream_.store(call.stream, kRelaxed);
    device_.store(call.device, kRelaxed);
  }
  void Leave() { operation_.store(nullptr, kRelaxed); }
  [[nodiscard]] Call Current() const {
    return {operation_.load(kRelaxed), block_.load(kRelaxed), stream_.load(kRelaxed), device_.load(kRelaxed)};
  }

  void Add(Count count) { counts_[count].store(Get(count) + 1, kRelaxed); }
  [[nodiscard]] std::uint64_t Get(std::size_t count) const { return counts_[count].load(kRelaxed); }

 private:
  static constexpr std::memory_order kRelaxed = std::memory_order_relaxed;

  std::atomic<const char*> operation_{nullptr};
  std::atomic<std::uintptr_t> block_{0};
  std::atomic<std::uint32_t> stream_{0};
  std::atomic<int> device_{0};
  std::array<std::atomic<std::uint64_t>, kCountNames.size()> counts_{};
};

/// The calling thread's number, for the handler of a crash; -1 if it is no worker.
inline thread_local int this_worker = -1;

}  // namespace stress
