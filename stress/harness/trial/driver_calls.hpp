// The intercepted calls by which an allocator's reserved memory changes.
#pragma once

#include "stress/runtime/interceptor.hpp"

namespace stress {

inline bool GetsMemory(const harness::Call& call) {
  return call.name == "cudaMalloc" || call.name == "cudaHostAlloc" || call.name == "cudaMallocHost";
}

inline bool ReleasesMemory(const harness::Call& call) { return call.name == "cudaFree" || call.name == "cudaFreeHost"; }

}  // namespace stress
