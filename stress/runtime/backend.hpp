// What each of the three back ends provides.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>

#include "stress/runtime/contexts.hpp"
#include "stress/runtime/driver_types.hpp"
#include "stress/runtime/kernel.hpp"
#include "stress/runtime/work.hpp"

namespace harness {

struct Gate::State {
  virtual ~State() = default;
  virtual void Open() = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

#define HARNESS_CALL(name, suffix, parameters, arguments) virtual cudaError_t name parameters = 0;
#include "stress/runtime/calls.def"
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) virtual CUresult Cu##name parameters = 0;
#include "stress/runtime/driver_calls.def"

  /// Runs on the calling thread ahead of every call and launch.
  virtual void Enter() {}
  /// Leaves `error` in this thread's last-error slot, and returns it.
  virtual cudaError_t Fail(cudaError_t error) = 0;
  virtual cudaError_t Launch(cudaStream_t stream, const Kernel& kernel) = 0;
  virtual cudaError_t CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) = 0;

  virtual bool Supports(ContextKind kind) = 0;
  /// Neither changes the thread's stack of contexts.
  virtual CUresult CreateContext(ContextKind kind, int device, CUcontext* context) = 0;
  virtual CUresult DestroyContext(CUcontext context) = 0;
};

/// The back end that StartRuntime chose, entered for this thread.
Backend& EnterBackend();

/// Whether the runtime begins this call by starting the primary context of the thread's device and making it current,
/// as it does for most when no context is current or a stopped primary is.
constexpr bool BindsContext(std::string_view call) {
  for (const std::string_view other :
       {"cudaGetLastError", "cudaPeekAtLastError", "cudaGetDevice", "cudaSetDevice", "cudaInitDevice",
        "cudaGetDeviceCount", "cudaDeviceReset", "cudaGetDriverEntryPoint", "cudaGetDriverEntryPointByVersion",
        "cudaEventQuery", "cudaEventSynchronize", "cudaPointerGetAttributes", "cudaUserObjectCreate"}) {
    if (call == other) return false;
  }
  return true;
}

/// Whether the handle means a different stream in each context, as the default streams' handles do.
inline bool IsDefaultStream(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

}  // namespace harness
