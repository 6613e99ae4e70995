// Takes the place of CUB's header of this name when compat/overlay comes first on the include path.
#pragma once

// First, since CUDA 12.0's CUB needs it when a host compiler reads it.
#include <cuda_runtime_api.h>

// Clients may rely on getting these through CUB's header.
#include <math.h>  // NOLINT(modernize-deprecated-headers)

#include <cub/config.cuh>
#include <cub/util_debug.cuh>
#include <cub/util_namespace.cuh>
#include <map>
#include <mutex>
#include <set>

#include "../../../device_allocator.hpp"

CUB_NAMESPACE_BEGIN

using CachingDeviceAllocator = ::CACHING_ALLOCATOR_NAMESPACE::CachingDeviceAllocator;

CUB_NAMESPACE_END
