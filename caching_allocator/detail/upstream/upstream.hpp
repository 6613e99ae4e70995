// Ranges of addresses from the driver, one allocation each, under the hard limit. It knows nothing of streams.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "../../options.hpp"
#include "../../statistics.hpp"
#include "../base/budget.hpp"
#include "../base/cache_line.hpp"
#include "../gpu/context.hpp"
#include "../gpu/memory_kind.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Range {
  void* address = nullptr;
  cudaError_t error = cudaSuccess;
  bool over_hard_limit = false;  // The error is ours, not the driver's.
};

class alignas(kCacheLine) Upstream {
 public:
  Upstream(MemoryKind kind, std::size_t max_total_bytes) : kind_(kind), hard_limit_(max_total_bytes) {}

  [[nodiscard]] const Budget& HardLimit() const { return hard_limit_; }

  Range Allocate(Context& home, std::size_t bytes) {
    if (!hard_limit_.TryTake(bytes)) return {nullptr, cudaErrorMemoryAllocation, true};
    Range range;
    range.error = AskDriver(home, bytes, range.address);
    if (range.error != cudaSuccess) hard_limit_.Give(bytes);
    return range;
  }

  // The caller has seen every use of the range end.
  cudaError_t Free(Context& home, void* address, std::size_t bytes) {
    // A dead context has freed the memory already, and its address may by now be someone else's.
    const ContextScope scope(home);
    if (scope) ++frees_;
    if (const cudaError_t error = scope ? kind_.Free(address) : scope.Error(); error != cudaSuccess) return error;
    bytes_ -= bytes;
    hard_limit_.Give(bytes);
    return cudaSuccess;
  }

  // Boundless if the driver will not say.
  MemoryKind::Capacity Measure(Context& home) const {
    const ContextScope scope(home);
    MemoryKind::Capacity capacity;
    return scope && SucceededElseClear(kind_.Measure(capacity)) ? capacity : MemoryKind::Capacity{kNoLimit, kNoLimit};
  }

  void AddCounters(MemoryStatistics& statistics) const {
    statistics.reserved_bytes = bytes_;
    statistics.peak_reserved_bytes = peak_bytes_;
    statistics.driver_allocations = allocations_;
    statistics.driver_frees = frees_;
  }

 private:
  cudaError_t AskDriver(Context& home, std::size_t bytes, void*& address) {
    const ContextScope scope(home);
    if (!scope) return scope.WhyNot();
    ++allocations_;
    if (const cudaError_t error = kind_.Allocate(address, bytes); error != cudaSuccess) return error;
    const std::size_t reserved = bytes_ += bytes;
    std::size_t peak = peak_bytes_.load();
    while (peak < reserved && !peak_bytes_.compare_exchange_weak(peak, reserved)) {
    }
    return cudaSuccess;
  }

  const MemoryKind kind_;
  Budget hard_limit_;  // Taken before a driver call, so it includes allocations that may yet fail.
  std::atomic<std::size_t> bytes_{0};
  std::atomic<std::size_t> peak_bytes_{0};
  std::atomic<std::uint64_t> allocations_{0};
  std::atomic<std::uint64_t> frees_{0};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
