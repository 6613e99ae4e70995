// All the domains of one allocator. Each is made at its first use.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <mutex>

#include "../base/cgroup.hpp"
#include "../cache/domain.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename = void>
class Domains {
 public:
  explicit Domains(const DomainSetup& setup) : setup_(setup), max_cached_bytes_(setup.options.max_cached_bytes) {}

  // May throw std::bad_alloc.
  cudaError_t FindArena(Context& context, Arena*& arena) {
    const int device = setup_.kind.IsPortable() ? kNoDevice : context.Device();
    Domain* domain = Find(device);
    if (domain == nullptr) {
      std::size_t share = kNoLimit;
      if (const cudaError_t error = ShareOfMemory(context, share); error != cudaSuccess) return error;
      domain = &FindOrAdd(device, share);
    }
    arena = &domain->ArenaOf(context);
    return cudaSuccess;
  }

  // For CUB's public field, which is read without a lock there too.
  [[nodiscard]] const std::size_t& MaxCachedBytes() const { return max_cached_bytes_; }

  void SetMaxCachedBytes(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    max_cached_bytes_ = bytes;
    ForEach([bytes](Domain& domain) { domain.SetCap(bytes); });
  }

  // It also holds for a domain that is made later. May throw std::bad_alloc.
  void SetHardLimit(int device, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    hard_limits_[device] = bytes;
    if (Domain* domain = Find(device)) domain->SetHardLimit(bytes);
  }

  // These two take no lock.
  [[nodiscard]] Domain* Find(int device) const {
    return all_.FindIf([device](const Domain& domain) { return domain.Device() == device; });
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    all_.ForEach(visit);
  }

 private:
  Domain& FindOrAdd(int device, std::size_t share) {
    const std::scoped_lock lock(mutex_);
    if (Domain* domain = Find(device)) return *domain;
    const auto limit = hard_limits_.find(device);
    return all_.Add(device, setup_,
                    Domain::Limits{share, max_cached_bytes_, limit != hard_limits_.end() ? limit->second : kNoLimit});
  }

  // Pinned memory too takes its share of a device's.
  cudaError_t ShareOfMemory(Context& context, std::size_t& share) const {
    if (setup_.options.max_cached_fraction >= 1.0) return cudaSuccess;
    const ContextScope scope(context);
    MemoryKind::Capacity capacity;
    const cudaError_t error = scope ? MemoryKind::Device().Measure(capacity) : scope.WhyNot();
    std::size_t whole = capacity.total;
    if (setup_.options.fraction_of_free) {
      whole = setup_.kind.IsOnHost() ? std::min({whole, HostMemoryBytes(), CgroupMemoryLimit()}) : capacity.free;
    }
    share = static_cast<std::size_t>(setup_.options.max_cached_fraction * static_cast<double>(whole));
    return error;
  }

  const DomainSetup setup_;
  std::mutex mutex_;
  std::size_t max_cached_bytes_;            // Guarded by mutex_.
  std::map<int, std::size_t> hard_limits_;  // Guarded by mutex_. By device.
  AppendOnlyList<Domain> all_;              // Written under mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
