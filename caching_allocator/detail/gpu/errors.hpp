// Handling CUDA's errors without leaving any in the calling thread's last-error slot.
#pragma once

#include <cuda_runtime_api.h>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline cudaError_t FirstError(cudaError_t first, cudaError_t second) { return first != cudaSuccess ? first : second; }

inline const char* ErrorName(cudaError_t error) { return cudaGetErrorName(error); }

// For a failure that the allocator works around: the caller must not find it in cudaGetLastError later.
inline bool SucceededElseClear(cudaError_t error) {
  if (error == cudaErrorInitializationError) return false;  // A forked child gets this, and must not call CUDA.
  if (error != cudaSuccess && error != cudaErrorNotReady) (void)cudaGetLastError();
  return error == cudaSuccess;
}

// For an error that an exception reports. Left in the last-error slot too, it would be blamed on the next launch.
inline void ClearLastError(cudaError_t result) {
  if (result == cudaSuccess || result == cudaErrorInitializationError) return;
  if (cudaPeekAtLastError() == result) (void)cudaGetLastError();
}

template <typename Call>
[[gnu::noinline]] cudaError_t Retry(Call call, cudaError_t error) {
  constexpr int kRetries = 7;
  for (int retry = 0; retry < kRetries && !SucceededElseClear(error); ++retry) error = call();
  return error;
}

// For calls whose failure would leak, or leave the thread in the wrong state: a passing failure is tried again.
template <typename Call>
cudaError_t WithRetries(Call call) {
  const cudaError_t error = call();
  return error == cudaSuccess ? error : Retry(call, error);
}

// As WithRetries, where there is nobody to report to.
template <typename Call>
void CleanUpWithRetries(Call call) {
  SucceededElseClear(WithRetries(call));
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
