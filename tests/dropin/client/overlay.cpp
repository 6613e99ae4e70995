#include <caching_allocator/device_allocator.hpp>
#include <cub/util_allocator.cuh>
#include <type_traits>

#ifndef __clang_analyzer__  // The linter borrows a neighbour's flags, which lack the overlay.
static_assert(std::is_same_v<cub::CachingDeviceAllocator, caching_allocator::CachingDeviceAllocator>);
#endif
