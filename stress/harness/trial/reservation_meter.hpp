// Measures the memory that allocators reserve from the driver, without asking them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <unordered_map>

#include "stress/runtime/interceptor.hpp"

namespace stress {

/// Charges each driver allocation or page to an account until it is released. Time is counted in steps of the workload.
/// It watches every thread, so it must be made and destroyed while no other thread calls CUDA.
class ReservationMeter final : private harness::Interceptor {
 public:
  /// For its lifetime, what this thread obtains from the driver goes to the account.
  class Charge {
   public:
    explicit Charge(std::size_t account);
    ~Charge();
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
  };

  void Step() { steps_.fetch_add(1, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t steps() const { return steps_.load(std::memory_order_relaxed); }

  /// The most bytes that the account had at once, up to and including `step`.
  std::size_t PeakBytes(std::size_t account, std::uint64_t step = UINT64_MAX);

 private:
  struct Account {
    std::size_t bytes = 0;
    std::map<std::uint64_t, std::size_t> peaks{{0, 0}};  // By the step that reached each.
  };
  struct Reservation {
    std::size_t account;
    std::size_t bytes;
  };

  cudaError_t Before(const harness::Call& call) override;
  void After(const harness::Call& call, cudaError_t result) override;

  std::atomic<std::uint64_t> steps_{0};
  std::mutex mutex_;
  std::unordered_map<std::size_t, Account> accounts_;          // Guarded by mutex_.
  std::unordered_map<const void*, Reservation> reservations_;  // Guarded by mutex_.
  harness::ScopedInterceptor interception_{*this, harness::ScopedInterceptor::Scope::kAllThreads};
};

}  // namespace stress
