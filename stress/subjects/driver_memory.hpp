// The driver's own calls for each kind of memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "stress/subjects/subject.hpp"

namespace subjects {

inline cudaError_t AllocateFromDriver(Memory memory, void** pointer, std::size_t bytes) {
  if (memory == Memory::kDevice) return cudaMalloc(pointer, bytes);
  return memory == Memory::kPinned ? cudaHostAlloc(pointer, bytes, cudaHostAllocPortable)
                                   : cudaMallocManaged(pointer, bytes, cudaMemAttachGlobal);
}

inline cudaError_t FreeToDriver(Memory memory, void* pointer) {
  return memory == Memory::kPinned ? cudaFreeHost(pointer) : cudaFree(pointer);
}

}  // namespace subjects
