// What each of the three back ends provides.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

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

  /// Runs on the calling thread ahead of every call and launch.
  virtual void Enter() {}
  /// Leaves `error` in this thread's last-error slot, and returns it.
  virtual cudaError_t Fail(cudaError_t error) = 0;
  /// The driver's cuCtxGetId.
  virtual cudaError_t GetContextId(void* context, unsigned long long* id) = 0;
  virtual cudaError_t Launch(cudaStream_t stream, const Kernel& kernel) = 0;
  virtual cudaError_t CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) = 0;
};

/// The back end that StartRuntime chose, entered for this thread.
Backend& EnterBackend();

/// What the program is given when it asks for cuCtxGetId. It stays valid from one back end to the next.
int ContextIdEntryPoint(void* context, unsigned long long* id);

/// Whether the handle means a different stream on each device, as the default streams' handles do.
inline bool IsDefaultStream(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

}  // namespace harness
