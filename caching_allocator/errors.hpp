// What the buffers and the adapters throw, besides the standard library's std::logic_error and its kin for misuse.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <new>
#include <stdexcept>
#include <string>

#include "allocator_base.hpp"
#include "detail/base/text.hpp"
#include "detail/gpu/errors.hpp"
#include "detail/gpu/stream_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// There is not enough memory, or the size does not fit in size_t. what() says what was asked, why it was refused and
/// who holds the memory, in at most 2,047 bytes. The text lies in the exception, so it needs no other host memory.
class AllocationError : public std::bad_alloc {
 public:
  explicit AllocationError(const std::string& message) noexcept : AllocationError(message.c_str()) {}
  explicit AllocationError(const char* message) noexcept { message_.Add("%s", message); }
  [[nodiscard]] const char* what() const noexcept override { return message_.CString(); }

 private:
  detail::Text message_;
};

/// Any other failure of CUDA or of the allocator.
class CudaError : public std::runtime_error {
 public:
  CudaError(cudaError_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] cudaError_t code() const noexcept { return code_; }

 private:
  cudaError_t code_;
};

namespace detail {

inline std::string Message(const std::string& text) { return "caching_allocator: " + text; }

inline void Check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  ClearLastError(error);
  throw CudaError(error, Message(std::string("cannot ") + action + ": " + cudaGetErrorName(error)));
}

// Unlike any other call on a capturing stream, this one leaves the capture intact.
inline cudaError_t RefuseCapture(cudaStream_t handle) {
  StreamStatus status = StreamStatus::kReady;
  const cudaError_t error = ReadStreamStatus(handle, status);
  return FirstError(error, status == StreamStatus::kCapturing ? cudaErrorStreamCaptureUnsupported : cudaSuccess);
}

// What to throw when memory runs out. CMS's allocators throw a std::runtime_error even then.
enum class OutOfMemoryAs : bool { kBadAlloc, kRuntimeError };

// For this thread's allocation that has just failed. `text` says what was asked, and this adds the reason.
[[noreturn, gnu::cold]] inline void ThrowFailure(cudaError_t error, const AllocatorBase& allocator, Text& text,
                                                 OutOfMemoryAs type) {
  ClearLastError(error);
  if (error != cudaErrorMemoryAllocation) {
    const char* const problem = allocator.ConfigurationError();
    throw CudaError(error, text.Add(": %s", problem != nullptr ? problem : cudaGetErrorName(error)).CString());
  }
  PoolOf(allocator)->ExplainShortage(text);
  try {
    if (type == OutOfMemoryAs::kRuntimeError) throw CudaError(error, text.CString());
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the host has no memory for a CudaError's text.
  }
  throw AllocationError(text.CString());
}

[[noreturn, gnu::cold]] inline void ThrowFailure(cudaError_t error, const AllocatorBase& allocator, std::size_t bytes,
                                                 OutOfMemoryAs type) {
  ThrowFailure(error, allocator, Text().Add("caching_allocator: cannot allocate %zu bytes", bytes), type);
}

inline cudaError_t ThrowAsCmsDoes(cudaError_t error, const AllocatorBase& allocator, std::size_t bytes) {
  if (error != cudaSuccess) ThrowFailure(error, allocator, bytes, OutOfMemoryAs::kRuntimeError);
  return error;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
