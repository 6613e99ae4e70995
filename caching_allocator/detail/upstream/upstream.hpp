// Memory from the driver, as plain allocations or as mapped pages, under the hard limit. It knows nothing of streams.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "../../options.hpp"
#include "../../statistics.hpp"
#include "../base/lock_free.hpp"
#include "../base/span.hpp"
#include "../base/transit.hpp"
#include "../gpu/context.hpp"
#include "../gpu/memory_kind.hpp"
#include "../gpu/page_mapper.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Range {
  void* address = nullptr;
  cudaError_t error = cudaSuccess;
  bool over_hard_limit = false;  // The error is ours, not the driver's.
};

enum class DriverChange : std::uint8_t { kTaken, kLeaving };

// Hears of memory that has just come from the driver, or is about to go back.
using DriverListener = std::function<void(DriverChange, Span, int device)>;

class alignas(kCacheLine) Upstream {
 public:
  Upstream(MemoryKind kind, std::size_t max_total_bytes, const DriverListener& listener)
      : kind_(kind), listener_(listener), max_total_bytes_(max_total_bytes), hard_limit_(max_total_bytes) {}

  Transit& InTransit() { return transit_; }
  [[nodiscard]] MemoryKind Kind() const { return kind_; }
  [[nodiscard]] const Budget& HardLimit() const { return hard_limit_; }
  // The hard limit can change, but never exceeds this.
  [[nodiscard]] std::size_t MaxTotalBytes() const { return max_total_bytes_; }
  void SetHardLimit(std::size_t bytes) { hard_limit_.SetLimit(std::min(bytes, max_total_bytes_)); }

  Range Allocate(Context& home, std::size_t bytes) {
    const Range range = Obtain(bytes, [&](void*& address) {
      const ContextScope scope(home);
      if (!scope) return scope.WhyNot();
      ++allocations_;
      return kind_.Allocate(address, bytes);
    });
    if (range.error == cudaSuccess) Tell(DriverChange::kTaken, Span::Of(range.address, bytes), home);
    return range;
  }

  // The pages are adjacent, and in order.
  Range Map(Context& home, const PageMapper& mapper, const std::vector<Span>& pages) {
    const std::size_t bytes = pages.back().End() - pages.front().start;
    const Range range = Obtain(bytes, [&](void*& address) {
      address = pages.front().Pointer();
      // Page by page, a request that cannot succeed would first take all that other threads and programs have left.
      if (pages.size() > 1 && bytes > Measure(home).free) return cudaErrorMemoryAllocation;
      const cudaError_t error = mapper.Map(pages);
      allocations_ += error == cudaSuccess ? pages.size() : 1;
      if (error == cudaSuccess) mapped_bytes_ += bytes;
      return error;
    });
    if (range.error != cudaSuccess) return range;
    for (const Span page : pages) Tell(DriverChange::kTaken, page, home);
    return range;
  }

  // For these two, the caller has seen every use of the memory end.

  cudaError_t Free(Context& home, Span span) {
    return Release(span, home, [&] {
      // A dead context has freed the memory already, and its address may by now be someone else's.
      const ContextScope scope(home);
      if (scope) ++frees_;
      return scope ? kind_.Free(span.Pointer()) : scope.Error();
    });
  }

  cudaError_t Unmap(const Context& home, Span page) {
    return Release(page, home, [&] {
      ++frees_;
      const cudaError_t error = PageMapper::Unmap(page);
      if (error == cudaSuccess) mapped_bytes_ -= page.bytes;
      return error;
    });
  }

  // Boundless if the driver will not say.
  MemoryKind::Capacity Measure(Context& home) const {
    const ContextScope scope(home);
    MemoryKind::Capacity capacity;
    return scope && SucceededElseClear(kind_.Measure(capacity)) ? capacity : MemoryKind::Capacity{kNoLimit, kNoLimit};
  }

  void ResetPeak() { bytes_.ResetPeak(); }

  void AddCounters(MemoryStatistics& statistics) const {
    statistics.reserved_bytes = bytes_.Now();
    statistics.mapped_bytes = mapped_bytes_;
    statistics.peak_reserved_bytes = bytes_.Peak();
    statistics.driver_allocations = allocations_;
    statistics.driver_frees = frees_;
  }

 private:
  template <typename AskDriver>
  Range Obtain(std::size_t bytes, AskDriver ask_driver) {
    // The request holds room under the hard limit until the driver answers. Only a refusal gives that room back.
    std::optional<Trip> trip;
    if (hard_limit_.Limit() != kNoLimit) trip.emplace(transit_, /*is_news=*/false);
    if (!hard_limit_.TryTake(bytes)) return {nullptr, cudaErrorMemoryAllocation, true};
    void* address = nullptr;
    if (const cudaError_t error = ask_driver(address); error != cudaSuccess) {
      hard_limit_.Give(bytes);
      if (trip) trip->BecomeNews();
      return {nullptr, error};
    }
    bytes_.Add(bytes);
    return {address};
  }

  template <typename TellDriver>
  [[gnu::noinline]] cudaError_t Release(Span span, const Context& home, TellDriver tell_driver) {
    Tell(DriverChange::kLeaving, span, home);
    if (const cudaError_t error = tell_driver(); error != cudaSuccess) {
      Tell(DriverChange::kTaken, span, home);
      return error;
    }
    bytes_.Subtract(span.bytes);
    hard_limit_.Give(span.bytes);
    return cudaSuccess;
  }

  void Tell(DriverChange change, Span span, const Context& home) { listener_(change, span, home.Device()); }

  const MemoryKind kind_;
  const DriverListener& listener_;
  const std::size_t max_total_bytes_;
  Budget hard_limit_;  // Taken before a driver call, so it includes allocations that may yet fail.
  PeakedCount bytes_;
  std::atomic<std::size_t> mapped_bytes_{0};
  std::atomic<std::uint64_t> allocations_{0};
  std::atomic<std::uint64_t> frees_{0};
  Transit transit_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
