// CUB's settings as Options, and its arithmetic on them.
#pragma once

#include <cstddef>

#include "../../options.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// base^exponent for a base of at least 2, or kNoLimit where that overflows.
inline std::size_t SaturatingPower(unsigned base, unsigned exponent) {
  std::size_t power = 1;
  for (; exponent > 0; --exponent) {
    if (base < 2 || power > kNoLimit / base) return kNoLimit;
    power *= base;
  }
  return power;
}

// Wraps at 2^32, as CUB's does.
constexpr unsigned WrappingPower(unsigned base, unsigned exponent) {
  unsigned power = 1;
  for (; exponent != 0; exponent /= 2, base *= base) power *= exponent % 2 != 0 ? base : 1;
  return power;
}

// The true size wherever there is one, and otherwise what CUB reports, as for INVALID_BIN.
inline std::size_t BinBytes(unsigned growth, unsigned bin) {
  const std::size_t bytes = SaturatingPower(growth, bin);
  return bytes != kNoLimit ? bytes : WrappingPower(growth, bin);
}

inline Options CubOptions(unsigned growth, unsigned min_bin, unsigned max_bin, std::size_t max_cached_bytes) {
  Options options;
  options.bin_growth = growth;
  options.min_bin = min_bin;
  options.max_bin = max_bin;
  options.max_cached_bytes = max_cached_bytes;
  return options;
}

inline Options WithFlags(Options options, bool skip_cleanup, bool debug) {
  options.skip_cleanup = skip_cleanup;
  options.debug = debug;
  return options;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
