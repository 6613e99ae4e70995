// Up to CUDA 12.3, CUB's header of this name includes its allocator by a quoted path, which passes the overlay by.
#pragma once

#include <cub/util_allocator.cuh>

// #include_next is an extension, of which -Wpedantic would warn.
#pragma GCC system_header

#include_next <cub/cub.cuh>
