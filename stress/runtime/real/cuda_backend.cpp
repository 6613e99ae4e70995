#include "stress/runtime/real/cuda_backend.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "stress/runtime/real/green_contexts.hpp"
#include "stress/runtime/real/kernels.hpp"
#include "stress/runtime/runtime.hpp"

namespace harness {
namespace {

// The runtime's last-error slot cannot be written, so the layer's own failures wait here. Fail empties the runtime's
// slot, so whatever is found there afterwards is the newer.
thread_local cudaError_t layer_error = cudaSuccess;

cudaError_t NewerError(cudaError_t runtime, cudaError_t layer) { return runtime != cudaSuccess ? runtime : layer; }

}  // namespace

CudaBackend::CudaBackend(int devices) : devices_(devices), primaries_(static_cast<std::size_t>(devices)) {
  for (int device = devices - 1; device >= 0; --device) {
    ThrowUnlessReady(__real_cudaSetDevice(device), device);
    ThrowUnlessReady(PreloadKernels(), device);
    primaries_[static_cast<std::size_t>(device)] = RealContext();
  }
}

void CudaBackend::ThrowUnlessReady(cudaError_t error, int device) {
  if (error == cudaSuccess) return;
  throw EnvironmentError(fmt::format("cannot start device {}: {}", device, cudaGetErrorString(error)));
}

CUcontext CudaBackend::OwnerOf(CUcontext context) const {
  const auto green = greens_.find(context);
  return green != greens_.end() ? green->second.primary : context;
}

bool CudaBackend::HasGreenContext(CUcontext primary) {
  const std::scoped_lock lock(mutex_);
  return std::any_of(greens_.begin(), greens_.end(),
                     [&](const auto& green) { return green.second.primary == primary; });
}

std::shared_ptr<GateFlags> CudaBackend::FlagsOf(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<GateFlags>& flags = gate_flags_[OwnerOf(context)];
  if (flags == nullptr) flags = std::make_shared<GateFlags>();
  return flags;
}

std::shared_ptr<GateFlags> CudaBackend::TakeFlagsOf(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  const auto node = gate_flags_.extract(context);
  return node ? node.mapped() : nullptr;
}

void CudaBackend::OpenGatesOf(CUcontext context) {
  if (const auto flags = TakeFlagsOf(context)) flags->Retire();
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

cudaError_t CudaBackend::InitDevice(int device, unsigned device_flags, unsigned flags) {
  return device < devices_ ? __real_cudaInitDevice(device, device_flags, flags) : Fail(cudaErrorInvalidDevice);
}

cudaError_t CudaBackend::GetDeviceCount(int* count) {
  const cudaError_t error = __real_cudaGetDeviceCount(count);
  if (error == cudaSuccess) *count = std::min(*count, devices_);
  return error;
}

cudaError_t CudaBackend::DeviceReset() {
  int device = 0;
  if (__real_cudaGetDevice(&device) != cudaSuccess || static_cast<std::size_t>(device) >= primaries_.size()) {
    return __real_cudaDeviceReset();
  }
  CUcontext primary = primaries_[static_cast<std::size_t>(device)];
  // A thread that has made no call yet has a device but no context.
  const RealContextScope scope(RealContext() == nullptr ? primary : nullptr);
  // Under another context the reset does nothing, and beside a green one it is refused.
  if (RealContext() == primary && !HasGreenContext(primary)) OpenGatesOf(primary);
  // The device is left stopped, as a program would find it. The next gate readies it again before it closes.
  return __real_cudaDeviceReset();
}

cudaError_t CudaBackend::Launch(cudaStream_t stream, const Kernel& kernel) {
  const RealContextScope scope(RealContextOf(stream));
  return LaunchOnGpu(stream, kernel);
}

cudaError_t CudaBackend::CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) {
  const RealContextScope scope(RealContextOf(stream));
  // Also binds a context, if the thread has none.
  if (const cudaError_t error = PreloadKernels(); error != cudaSuccess) return error;
  return FlagsOf(RealContext())->Close(stream, gate);
}

bool CudaBackend::Supports(ContextKind kind) { return kind == ContextKind::kCreated || HasGreenContexts(); }

CUresult CudaBackend::AddGreenContext(int device, CUcontext* context) {
  if (static_cast<std::size_t>(device) >= primaries_.size()) return CUDA_ERROR_INVALID_DEVICE;
  Green green{nullptr, primaries_[static_cast<std::size_t>(device)]};
  CUresult result = AsDriverError(__real_cudaInitDevice(device, 0, 0));
  if (result == CUDA_SUCCESS) result = CreateGreenContext(device, &green.handle, context);
  const std::scoped_lock lock(mutex_);
  if (result == CUDA_SUCCESS) greens_.emplace(*context, green);
  return result;
}

CUresult CudaBackend::CreateContext(ContextKind kind, int device, CUcontext* context) {
  if (device < 0 || device >= devices_) return CUDA_ERROR_INVALID_DEVICE;
  CUresult result = CUDA_SUCCESS;
  if (kind == ContextKind::kGreen) {
    result = AddGreenContext(device, context);
  } else {
    result = TheDriver().create_context(context, CU_CTX_SCHED_AUTO | CU_CTX_MAP_HOST, device);
    if (result == CUDA_SUCCESS) result = TheDriver().CuCtxPopCurrent(context);  // Creation pushes.
  }
  if (result != CUDA_SUCCESS) return result;
  const RealContextScope scope(*context);
  return AsDriverError(PreloadKernels());
}

CUresult CudaBackend::DestroyContext(CUcontext context) {
  const std::shared_ptr<GateFlags> flags = TakeFlagsOf(context);
  std::unique_lock lock(mutex_);
  const auto green = greens_.extract(context);
  lock.unlock();
  CUresult result = CUDA_SUCCESS;
  // On another thread, because the driver would pop the context off this one's stack.
  std::thread([&] {
    result = green ? DestroyGreenContext(green.mapped().handle) : TheDriver().destroy_context(context);
  }).join();
  if (flags != nullptr) flags->Forget();
  return result;
}

}  // namespace harness
