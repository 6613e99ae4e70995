// The functions that PyTorch's CUDAPluggableAllocator calls. caching_allocator_torch.py hands them over.
// They report failure with C++ exceptions, which PyTorch raises as RuntimeError.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#pragma GCC visibility push(default)
extern "C" {

void* caching_allocator_torch_allocate(std::size_t bytes, int device, cudaStream_t stream);
void caching_allocator_torch_free(void* pointer, std::size_t bytes, int device, cudaStream_t stream) noexcept;
void caching_allocator_torch_record_stream(void* pointer, cudaStream_t stream);
void caching_allocator_torch_empty_cache();
void caching_allocator_torch_set_memory_fraction(double fraction, int device);

/// Stands in for torch.cuda.memory_stats, which a pluggable allocator cannot serve.
void caching_allocator_torch_usage(int device, std::size_t* live_bytes, std::size_t* cached_bytes) noexcept;
}
#pragma GCC visibility pop
