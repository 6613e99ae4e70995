// An overlay that lies behind CUB on the include path is never read, so it cannot complain. Forced into a compilation
// with `-include`, this header complains for it. It declares nothing.
#pragma once

#define CACHING_ALLOCATOR_PROBING_OVERLAY
#include <cub/util_allocator.cuh>
#undef CACHING_ALLOCATOR_PROBING_OVERLAY

#ifndef CACHING_ALLOCATOR_CUB_OVERLAY
#error \
    "caching_allocator's overlay is behind CUB on the include path: give it first, with -I, or link it first in CMake"
#endif
