// What driver_calls.def needs, from any CUDA 12 or later.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <climits>
#include <cstddef>

struct CUgreenCtx_st;  // Headers before 12.4 lack it.

namespace harness {

// Headers before 12.2 lack these.
inline constexpr auto kHostNumaLocation = static_cast<CUmemLocationType>(3);
inline constexpr auto kHostNumaIdAttribute = static_cast<CUdevice_attribute>(134);

inline bool IsOnHost(const CUmemLocation& location) { return location.type != CU_MEM_LOCATION_TYPE_DEVICE; }

// The two interfaces give an error the same number.
inline cudaError_t AsRuntimeError(CUresult result) { return static_cast<cudaError_t>(result); }
inline CUresult AsDriverError(cudaError_t error) { return static_cast<CUresult>(error); }

}  // namespace harness
