// The intercepted calls by which an allocator's reserved memory changes.
#pragma once

#include "stress/runtime/interceptor.hpp"

namespace stress {

inline bool MapsPage(const harness::Call& call) { return call.name == "cuMemMap"; }
inline bool UnmapsPage(const harness::Call& call) { return call.name == "cuMemUnmap"; }

/// Once it has succeeded, the call's pointer and bytes are those of the new memory.
inline bool GetsMemory(const harness::Call& call) {
  return call.name == "cudaMalloc" || call.name == "cudaHostAlloc" || call.name == "cudaMallocHost" || MapsPage(call);
}

inline bool ReleasesMemory(const harness::Call& call) {
  return call.name == "cudaFree" || call.name == "cudaFreeHost" || UnmapsPage(call);
}

/// The steps by which a heap gets a page. A driver may lack any of them.
inline bool PreparesPage(const harness::Call& call) {
  return call.name == "cuMemAddressReserve" || call.name == "cuMemCreate" || MapsPage(call) ||
         call.name == "cuMemSetAccess";
}

inline bool MayRunOutOfMemory(const harness::Call& call) { return GetsMemory(call) || PreparesPage(call); }

}  // namespace stress
