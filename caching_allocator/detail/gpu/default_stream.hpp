// The null stream is the legacy stream in one translation unit, and the per-thread stream in another that is compiled
// with `--default-stream per-thread`.
#pragma once

#include <cuda_runtime_api.h>

#include "../../version.hpp"

// Every function that may be given the null stream carries the tag. The linker would otherwise merge its two meanings.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define CACHING_ALLOCATOR_STREAM_ABI __attribute__((abi_tag("per_thread")))
#define CACHING_ALLOCATOR_NULL_STREAM cudaStreamPerThread
#else
#define CACHING_ALLOCATOR_STREAM_ABI
#define CACHING_ALLOCATOR_NULL_STREAM cudaStreamLegacy
#endif

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

CACHING_ALLOCATOR_STREAM_ABI inline cudaStream_t Explicit(cudaStream_t stream) {
  return stream != nullptr ? stream : CACHING_ALLOCATOR_NULL_STREAM;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
