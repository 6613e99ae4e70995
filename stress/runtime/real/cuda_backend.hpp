// The node's GPUs, as they are.
#pragma once

#include <climits>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/real/driver.hpp"
#include "stress/runtime/real/gate_flags.hpp"

namespace harness {

/// Hands every call to the CUDA runtime or the driver.
class PassThrough : public Backend {
 public:
#define HARNESS_CALL(name, suffix, parameters, arguments) \
  cudaError_t name parameters override { return __real_cuda##name##suffix arguments; }
#include "stress/runtime/calls.def"
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) \
  CUresult Cu##name parameters override { return TheDriver().Cu##name arguments; }
#include "stress/runtime/driver_calls.def"
};

class CudaBackend : public PassThrough {
 public:
  /// Touches no device and hides none.
  CudaBackend() = default;
  /// Readies the first `devices` GPUs and hides the rest. Throws EnvironmentError.
  explicit CudaBackend(int devices);

  cudaError_t GetLastError() override;
  cudaError_t PeekAtLastError() override;
  cudaError_t SetDevice(int device) override;
  cudaError_t InitDevice(int device, unsigned device_flags, unsigned flags) override;
  cudaError_t GetDeviceCount(int* count) override;
  cudaError_t DeviceReset() override;

  cudaError_t Fail(cudaError_t error) override;
  cudaError_t Launch(cudaStream_t stream, const Kernel& kernel) override;
  cudaError_t CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) override;

  bool Supports(ContextKind kind) override;
  CUresult CreateContext(ContextKind kind, int device, CUcontext* context) override;
  CUresult DestroyContext(CUcontext context) override;

 protected:
  /// Ahead of the context's end, which would otherwise wait for them.
  void OpenGatesOf(CUcontext context);
  static void ThrowUnlessReady(cudaError_t error, int device);

 private:
  struct Green {
    CUgreenCtx_st* handle = nullptr;
    CUcontext primary = nullptr;
  };

  CUresult AddGreenContext(int device, CUcontext* context);
  /// The primary of a green context, and any other context itself. Needs mutex_.
  CUcontext OwnerOf(CUcontext context) const;
  bool HasGreenContext(CUcontext primary);
  std::shared_ptr<GateFlags> FlagsOf(CUcontext context);
  std::shared_ptr<GateFlags> TakeFlagsOf(CUcontext context);

  int devices_ = INT_MAX;
  std::vector<CUcontext> primaries_;  // By device. Set by the constructor.
  std::mutex mutex_;                  // Guards all that follows.
  std::map<CUcontext, Green> greens_;
  std::map<CUcontext, std::shared_ptr<GateFlags>> gate_flags_;  // By the context that owns their memory.
};

}  // namespace harness
