// The harness's GPU code. Each function works in the current context, and leaves a pending error pending.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "stress/runtime/kernel.hpp"

namespace harness {

cudaError_t LaunchOnGpu(cudaStream_t stream, Kernel kernel);

/// Launches a kernel that ends once `*flag`, in pinned memory, has reached `ticket`.
cudaError_t LaunchGateKernel(cudaStream_t stream, const volatile std::uint64_t* flag, std::uint64_t ticket);

/// Loading a kernel at its first launch waits for running kernels, which behind a closed gate is for ever.
cudaError_t PreloadKernels();

}  // namespace harness
