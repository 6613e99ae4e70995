// The bodies of a graph's IF nodes, with any toolkit and driver. A body is a capture of its own, inside its parent's.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace harness {

/// Adds an IF node to the capture of `parent`, as a launch would, and begins to capture its body on `stream`, in global
/// mode. The body runs at every launch if `is_taken`, and otherwise at none. cudaStreamEndCapture ends it. The parent's
/// graph owns `*body`, cannot be cloned, and may have only one executable.
cudaError_t BeginIfBody(cudaStream_t parent, cudaStream_t stream, bool is_taken, cudaGraph_t* body);

/// Whether such a body runs here, which it finds out by running one that writes to `word`. The streams and that memory
/// are the current device's, and no thread may be capturing. It leaves no capture and no last error behind.
bool CanRunIfBodies(cudaStream_t parent, cudaStream_t stream, std::uint64_t* word);

}  // namespace harness
