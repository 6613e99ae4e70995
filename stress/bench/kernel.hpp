// The benchmark's own work on the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>

namespace bench {

/// Launches a kernel of one warp that stays busy for `duration`. Throws std::runtime_error.
void LaunchKernel(cudaStream_t stream, std::chrono::microseconds duration = {});

/// What the layer between this program and the CUDA runtime adds to each call, in nanoseconds. Needs a GPU.
double MeasureLayerCost();

}  // namespace bench
