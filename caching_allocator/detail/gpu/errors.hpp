// Handling CUDA's errors without leaving any in the calling thread's last-error slot.
#pragma once

#include <cuda_runtime_api.h>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline cudaError_t FirstError(cudaError_t first, cudaError_t second) { return first != cudaSuccess ? first : second; }

inline const char* ErrorName(cudaError_t error) { return cudaGetErrorName(error); }

// The rare half of ClearLastError, kept out of its many callers.
[[gnu::noinline]] inline void ClearFailure(cudaError_t error) noexcept {
  if (error == cudaErrorNotReady) return;
  if (error == cudaErrorInitializationError) return;  // A forked child gets this, and must not call CUDA.
  if (cudaPeekAtLastError() == error) (void)cudaGetLastError();
}

// For an error that is worked around or thrown: left in the last-error slot, it would be blamed on the next launch.
// An error from the driver's own functions never gets there, and then the caller's pending one stays.
inline void ClearLastError(cudaError_t result) {
  if (result != cudaSuccess) ClearFailure(result);
}

inline bool SucceededElseClear(cudaError_t result) {
  ClearLastError(result);
  return result == cudaSuccess;
}

// For work that goes on after a failure. Only the first error is reported, so no other may stay in the slot.
inline void KeepFirstError(cudaError_t& first, cudaError_t next) {
  first = FirstError(first, next);
  if (next != first) ClearLastError(next);
}

// For calls whose failure would leak, or leave the thread in the wrong state: a passing failure is tried again.
template <typename Call>
cudaError_t WithRetries(Call call) {
  for (int retries_left = 7;; --retries_left) {
    const cudaError_t error = call();
    if (error == cudaSuccess || retries_left == 0) return error;
    ClearLastError(error);
  }
}

// As WithRetries, where there is nobody to report to.
template <typename Call>
void CleanUpWithRetries(Call call) {
  SucceededElseClear(WithRetries(call));
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
