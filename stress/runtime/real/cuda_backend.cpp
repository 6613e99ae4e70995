#include "stress/runtime/real/cuda_backend.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "stress/runtime/real/kernels.hpp"
#include "stress/runtime/runtime.hpp"

namespace harness {
namespace {

// The runtime's last-error slot cannot be written, so the layer's own failures wait here. Fail empties the runtime's
// slot, so whatever is found there afterwards is the newer.
thread_local cudaError_t layer_error = cudaSuccess;

cudaError_t NewerError(cudaError_t runtime, cudaError_t layer) { return runtime != cudaSuccess ? runtime : layer; }

}  // namespace

GpuSurvey SurveyGpus() {
  // Covers kernels that PreloadKernels does not know: the program's and the driver's.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);

  int count = 0;
  cudaDeviceProp properties{};
  cudaError_t error = __real_cudaGetDeviceCount(&count);
  if (error == cudaSuccess) error = cudaGetDeviceProperties(&properties, 0);
  if (error != cudaSuccess) return {0, "", cudaGetErrorString(error)};
  return {count, properties.name, ""};
}

CudaBackend::CudaBackend(int devices) : devices_(devices) {
  for (int device = devices - 1; device >= 0; --device) {
    ThrowUnlessReady(__real_cudaSetDevice(device), device);
    ThrowUnlessReady(ReadyContext(), device);
  }
}

void CudaBackend::ThrowUnlessReady(cudaError_t error, int device) {
  if (error == cudaSuccess) return;
  throw EnvironmentError(fmt::format("cannot start device {}: {}", device, cudaGetErrorString(error)));
}

cudaError_t CudaBackend::ReadyContext() {
  if (const cudaError_t error = PreloadKernels(); error != cudaSuccess) return error;
  const auto flags = std::make_shared<GateFlags>();
  const std::scoped_lock lock(mutex_);
  gate_flags_.emplace(CurrentContext(), flags);
  return cudaSuccess;
}

void CudaBackend::RetireContext() {
  const std::scoped_lock lock(mutex_);
  if (gate_flags_.empty()) return;  // Perhaps there is no driver to ask.
  if (const auto node = gate_flags_.extract(CurrentContext())) node.mapped()->Retire();
}

std::shared_ptr<GateFlags> CudaBackend::FlagsOfCurrentContext() {
  const std::scoped_lock lock(mutex_);
  const auto found = gate_flags_.find(CurrentContext());
  return found != gate_flags_.end() ? found->second : nullptr;
}

cudaError_t CudaBackend::Fail(cudaError_t error) {
  static_cast<void>(__real_cudaGetLastError());
  return layer_error = error;
}

cudaError_t CudaBackend::GetLastError() {
  return NewerError(__real_cudaGetLastError(), std::exchange(layer_error, cudaSuccess));
}

cudaError_t CudaBackend::PeekAtLastError() { return NewerError(__real_cudaPeekAtLastError(), layer_error); }

cudaError_t CudaBackend::SetDevice(int device) {
  return device < devices_ ? __real_cudaSetDevice(device) : Fail(cudaErrorInvalidDevice);
}

cudaError_t CudaBackend::GetDeviceCount(int* count) {
  const cudaError_t error = __real_cudaGetDeviceCount(count);
  if (error == cudaSuccess) *count = std::min(*count, devices_);
  return error;
}

cudaError_t CudaBackend::DeviceReset() {
  int device = 0;
  // A thread that has made no call yet has a device but no context.
  if (__real_cudaGetDevice(&device) == cudaSuccess && __real_cudaSetDevice(device) == cudaSuccess) RetireContext();
  // The device is left stopped, as a program would find it. The next gate readies it again before it closes.
  return __real_cudaDeviceReset();
}

cudaError_t CudaBackend::GetContextId(void* context, unsigned long long* id) {
  return AsRuntimeError(TheDriver().get_context_id(static_cast<CUcontext>(context), id));
}

cudaError_t CudaBackend::Launch(cudaStream_t stream, const Kernel& kernel) {
  const StreamContext context(stream);
  return LaunchOnGpu(stream, kernel);
}

cudaError_t CudaBackend::CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) {
  const StreamContext context(stream);
  if (CurrentContext() == nullptr) {
    if (const cudaError_t error = __real_cudaSetDevice(0); error != cudaSuccess) return error;
  }
  if (FlagsOfCurrentContext() == nullptr) {
    if (const cudaError_t error = ReadyContext(); error != cudaSuccess) return error;
  }
  return FlagsOfCurrentContext()->Close(stream, gate);
}

}  // namespace harness
