#pragma once

#include <cstddef>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Objects that different threads write are aligned to this, so that they never share a cache line.
inline constexpr std::size_t kCacheLine = 64;

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
