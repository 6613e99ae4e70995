// What the adapters share: an allocator tied to a stream, which reports failures by throwing.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <stdexcept>
#include <string>

#include "../buffers/detail/allocation.hpp"
#include "../buffers/errors.hpp"
#include "../default_allocators.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// The alignment of every block. An adapter that is asked for more throws std::invalid_argument.
inline constexpr std::size_t kBlockAlignment = 256;

namespace detail {

inline cudaError_t AllocateOn(CachingDeviceAllocator& from, void** pointer, std::size_t bytes, cudaStream_t stream) {
  return from.DeviceAllocate(pointer, bytes, stream);
}

inline cudaError_t AllocateOn(CachingHostAllocator& from, void** pointer, std::size_t bytes, cudaStream_t stream) {
  return from.HostAllocate(pointer, bytes, stream);
}

[[noreturn]] inline void RefuseAlignment(std::size_t alignment) {
  throw std::invalid_argument(buffers::Message("cannot align a block to " + std::to_string(alignment) + " bytes"));
}

[[noreturn]] inline void ReportFailedAllocation(cudaError_t error, const AllocatorBase& allocator, std::size_t bytes) {
  ClearLastError(error);
  const std::string message = buffers::DescribeFailure(error, allocator, bytes);
  if (error == cudaErrorMemoryAllocation) throw AllocationError(message);
  throw CudaError(error, message);
}

template <typename T>
std::size_t BytesOf(std::size_t count) {
  if (count > kNoLimit / sizeof(T)) throw std::bad_array_new_length();
  return count * sizeof(T);
}

template <typename Allocator>
struct Binding {
  Allocator* allocator;
  cudaStream_t stream;  // Never null: see Explicit.

  [[nodiscard]] void* Allocate(std::size_t bytes, std::size_t alignment) const {
    if (alignment == 0 || kBlockAlignment % alignment != 0) RefuseAlignment(alignment);
    void* pointer = nullptr;
    const cudaError_t error = AllocateOn(*allocator, &pointer, bytes, stream);
    if (error != cudaSuccess) ReportFailedAllocation(error, *allocator, bytes);
    // CUDA documents the alignment of device memory only.
    if (reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0) return pointer;
    Free(pointer);
    RefuseAlignment(alignment);
  }

  // For memory that another stream will use first: the block's previous user may still be at work on this one.
  [[nodiscard]] void* AllocateIdle(std::size_t bytes, std::size_t alignment) const {
    void* const pointer = Allocate(bytes, alignment);
    const auto wait = [this] { return cudaStreamSynchronize(stream); };
    const cudaError_t error = InContextOf(stream, [&wait] { return InRelaxedCaptureMode(wait); });
    if (error != cudaSuccess) Free(pointer);
    buffers::Check(error, "wait for a block's stream");
    return pointer;
  }

  // These interfaces cannot report a failed free. The allocator never reuses such a block.
  void Free(void* pointer) const noexcept { SucceededElseClear(buffers::Free(*allocator, pointer)); }

  bool operator==(const Binding& other) const { return allocator == other.allocator && stream == other.stream; }
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
