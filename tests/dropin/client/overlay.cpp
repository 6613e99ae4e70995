#include <caching_allocator/device_allocator.hpp>
#include <cub/util_allocator.cuh>
#include <type_traits>

#ifndef __clang_analyzer__  // The linter borrows a neighbour's flags, which lack the overlay.
static_assert(std::is_base_of_v<caching_allocator::CachingDeviceAllocator, cub::CachingDeviceAllocator>);
#endif
