// The node's GPUs, as they are.
#pragma once

#include <climits>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/real/driver.hpp"
#include "stress/runtime/real/gate_flags.hpp"

namespace harness {

struct GpuSurvey {
  int count = 0;
  std::string name;     // Of the first.
  std::string problem;  // Why there is none.
};

/// Starts the driver, with the settings that gates need.
GpuSurvey SurveyGpus();

/// Hands every call to the CUDA runtime.
class PassThrough : public Backend {
 public:
#define HARNESS_CALL(name, suffix, parameters, arguments) \
  cudaError_t name parameters override { return __real_cuda##name##suffix arguments; }
#include "stress/runtime/calls.def"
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
  cudaError_t GetDeviceCount(int* count) override;
  cudaError_t DeviceReset() override;

  cudaError_t Fail(cudaError_t error) override;
  cudaError_t GetContextId(void* context, unsigned long long* id) override;
  cudaError_t Launch(cudaStream_t stream, const Kernel& kernel) override;
  cudaError_t CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) override;

 protected:
  /// Does ahead of time, for the current context, all that could not be done beside a closed gate.
  cudaError_t ReadyContext();
  void RetireContext();
  static void ThrowUnlessReady(cudaError_t error, int device);

 private:
  std::shared_ptr<GateFlags> FlagsOfCurrentContext();

  int devices_ = INT_MAX;
  std::mutex mutex_;
  std::map<CUcontext, std::shared_ptr<GateFlags>> gate_flags_;  // Guarded by mutex_.
};

}  // namespace harness
