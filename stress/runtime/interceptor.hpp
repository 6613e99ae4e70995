// Watching, pausing and failing CUDA calls.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <string_view>

namespace harness {

/// Of the virtual memory calls, `pointer` and `bytes` give the range. For cuMemCreate and cuMemRelease, `pointer` is
/// the page's handle, and cuMemCreate's `flags` is the CUmemLocationType of the page.
struct Call {
  std::string_view name;  // As in the source, without version or per-thread suffix: "cudaEventRecord", "cuCtxGetId".
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  const void* pointer = nullptr;  // Or a context. For an allocation or a new event, set only in After.
  std::size_t bytes = 0;
  unsigned flags = 0;
  int location = 0;  // The device or NUMA node of cuMemCreate.
};

/// Runs on the calling thread, with no lock of the harness held. Its own CUDA calls are not intercepted.
class Interceptor {
 public:
  virtual ~Interceptor() = default;

  /// Anything but cudaSuccess fails the call without making it. As with a real failure, a runtime call's lands in the
  /// last-error slot and a driver call's does not. cudaGetLastError and cudaPeekAtLastError cannot be failed.
  virtual cudaError_t Before(const Call& /*call*/) { return cudaSuccess; }
  virtual void After(const Call& /*call*/, cudaError_t /*result*/) {}
};

/// Installs an interceptor for a scope. Scopes nest; a thread's own interceptor is asked before the process's.
class ScopedInterceptor {
 public:
  enum class Scope { kThisThread, kAllThreads };

  explicit ScopedInterceptor(Interceptor& interceptor, Scope scope = Scope::kThisThread);
  ~ScopedInterceptor();
  ScopedInterceptor(const ScopedInterceptor&) = delete;
  ScopedInterceptor& operator=(const ScopedInterceptor&) = delete;

 private:
  Scope scope_;
  Interceptor* previous_;
};

/// For a scope, calls go straight to CUDA, so that a benchmark does not time the layer. They are not intercepted,
/// counted or limited, and a driver function that is looked up meanwhile is the driver's own for good.
/// No other thread may be in a call at either end. Throws EnvironmentError unless the runtime is `cuda`.
class ScopedBypass {
 public:
  ScopedBypass();
  ~ScopedBypass();
  ScopedBypass(const ScopedBypass&) = delete;
  ScopedBypass& operator=(const ScopedBypass&) = delete;
};

/// Whether this thread is inside the layer, so that a test of host allocation failures can spare the harness's own.
bool InsideRuntime();

}  // namespace harness
