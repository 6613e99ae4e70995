// The driver's green contexts, which came with CUDA 12.4.
#pragma once

#include "stress/runtime/driver_types.hpp"

namespace harness {

/// Whether both the driver and the headers of this build have them.
bool HasGreenContexts();

/// Makes one from a few of the device's multiprocessors. `context` is the handle by which it is made current.
CUresult CreateGreenContext(CUdevice device, CUgreenCtx_st** green, CUcontext* context);
CUresult DestroyGreenContext(CUgreenCtx_st* green);

}  // namespace harness
