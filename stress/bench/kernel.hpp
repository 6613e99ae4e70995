// The benchmark's own work on the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <vector>

namespace bench {

bool IsSimulated();

/// Launches a kernel of one warp that stays busy for `duration`. Throws std::runtime_error.
void LaunchKernel(cudaStream_t stream, std::chrono::microseconds duration = {});
/// Runs a kernel on each stream, as any real stream has, and waits for it.
void WarmStreams(const std::vector<cudaStream_t>& streams);

/// What the layer between this program and the CUDA runtime adds to each call, in nanoseconds. Needs a GPU.
double MeasureLayerCost();

}  // namespace bench
