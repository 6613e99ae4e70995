// What driver_calls.def needs, from any CUDA 12 or later.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <climits>
#include <cstddef>

struct CUgreenCtx_st;  // Headers before 12.4 lack it.

#if CUDA_VERSION < 12030
struct CUgraphEdgeData_st {  // NOLINT(readability-identifier-naming): the driver's name.
  unsigned char from_port;
  unsigned char to_port;
  unsigned char type;
  unsigned char reserved[5];
};
#endif

namespace harness {

inline constexpr auto kNeedsNewerDriver = static_cast<CUresult>(cudaErrorCallRequiresNewerDriver);

// The releases of CUDA at which the driver changed in a way that the layer models.
inline constexpr int kOldestDriver = 12000;
inline constexpr int kFirstWithHostPages = 12020;
inline constexpr int kFirstWithConditionalNodes = 12030;
inline constexpr int kFirstWithGreenContexts = 12040;
inline constexpr int kFirstToRefuseNewerVersions = 13000;  // In cuGetProcAddress.
inline constexpr int kFirstToDetachStreams = 13010;        // Those of a green context that is destroyed.
inline constexpr int kNewestDriver = 13020;

// Headers before 13.1 lack it.
inline constexpr auto kStreamDetached = static_cast<CUresult>(917);

// Headers before 12.3 lack these.
using EdgeData = CUgraphEdgeData_st;
inline constexpr auto kLossyQuery = static_cast<cudaError_t>(402);
inline constexpr EdgeData kProgrammaticEdge{1, 0, 1, {}};

/// Whether the edge makes all of one node come before all of the next.
inline bool IsDefault(const EdgeData& edge) { return edge.from_port == 0 && edge.to_port == 0 && edge.type == 0; }

// Headers before 12.2 lack these.
inline constexpr auto kHostNumaLocation = static_cast<CUmemLocationType>(3);
inline constexpr auto kHostNumaIdAttribute = static_cast<CUdevice_attribute>(134);

inline bool IsOnHost(const CUmemLocation& location) { return location.type != CU_MEM_LOCATION_TYPE_DEVICE; }

// The two interfaces give an error the same number.
inline cudaError_t AsRuntimeError(CUresult result) { return static_cast<cudaError_t>(result); }
inline CUresult AsDriverError(cudaError_t error) { return static_cast<CUresult>(error); }

}  // namespace harness
