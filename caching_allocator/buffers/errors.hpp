// What the buffers throw, besides the standard library's std::logic_error and its kin for misuse.
#pragma once

#include <cuda_runtime_api.h>

#include <new>
#include <stdexcept>
#include <string>

#include "../detail/gpu/errors.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// There is not enough memory, or the size does not fit in size_t. what() says what was asked and what is held.
class AllocationError : public std::bad_alloc {
 public:
  explicit AllocationError(const std::string& message) : message_(message) {}
  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // A string whose copy cannot throw.
};

/// Any other failure of CUDA or of the allocator.
class CudaError : public std::runtime_error {
 public:
  CudaError(cudaError_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] cudaError_t code() const noexcept { return code_; }

 private:
  cudaError_t code_;
};

namespace detail::buffers {

inline std::string Message(const std::string& text) { return "caching_allocator: " + text; }

inline void Check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  ClearLastError(error);
  throw CudaError(error, Message(std::string("cannot ") + action + ": " + cudaGetErrorName(error)));
}

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
