// Translates the settings and types of CMS's allocator for alpaka.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "../../options.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The byte that a block is filled with, if any, at each turn of its life.
struct Fills {
  using Byte = std::optional<unsigned char>;

  Byte fresh;
  Byte reused;
  Byte released;
  Byte cached;

  // `config` has the fields of CMSSW's AllocatorConfig.
  template <typename Config>
  static Fills Of(const Config& config) {
    Fills fills;
    if (config.fillAllocations) fills.fresh = fills.reused = config.fillAllocationValue;
    if (config.fillReallocations) fills.reused = config.fillReallocationValue;
    if (config.fillDeallocations) fills.released = fills.cached = config.fillDeallocationValue;
    if (config.fillCaches) fills.cached = config.fillCacheValue;
    return fills;
  }

  [[nodiscard]] bool Any() const { return fresh || reused || released || cached; }
};

// For CMS, zero is no limit, and the fraction is of the memory that is being cached: for pinned memory, the host's.
inline std::size_t AlpakaCap(std::size_t bytes, double fraction, std::size_t memory_bytes) {
  const double share = fraction * static_cast<double>(memory_bytes);
  const bool has_share = share >= 1 && share < static_cast<double>(kNoLimit);
  return std::min(bytes != 0 ? bytes : kNoLimit, has_share ? static_cast<std::size_t>(share) : kNoLimit);
}

// What a monitor's callbacks take for the device. CMSSW has had two forms: a Device of the monitor's own, and an int.
template <typename Monitor>
typename Monitor::Device DeviceFor(const Monitor* /*monitor*/, int index, bool is_host) {
  return {index, is_host};
}
inline int DeviceFor(const void* /*monitor*/, int index, bool /*is_host*/) { return index; }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
