#pragma once

#include <cuda_runtime_api.h>

#include "driver_api.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// `call` is given the mode that the thread had.
template <typename Call>
cudaError_t InCaptureMode(cudaStreamCaptureMode mode, Call call) {
  const auto exchange = [&mode] {
    return driver::exchange_capture_mode.OrElse(cudaThreadExchangeStreamCaptureMode, &mode);
  };
  if (const cudaError_t error = exchange(); error != cudaSuccess) return error;
  const cudaError_t result = call(mode);
  CleanUpWithRetries(exchange);
  return result;
}

// Queries, waits, allocations and releases invalidate any thread's global-mode graph capture, unless the calling
// thread is in relaxed mode.
template <typename Call>
cudaError_t InRelaxedCaptureMode(Call call) {
  return InCaptureMode(cudaStreamCaptureModeRelaxed, [&call](cudaStreamCaptureMode) { return call(); });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
