#include "stress/runtime/real/contexts_backend.hpp"

namespace harness {
namespace {

thread_local int virtual_device = 0;
thread_local std::uint64_t bound_serial = 0;  // Of the context that is current on this thread.

}  // namespace

ContextsBackend::ContextsBackend(int devices, int gpus) : gpus_(gpus), slots_(static_cast<std::size_t>(devices)) {
  for (int device = devices - 1; device >= 0; --device) {
    virtual_device = device;
    ThrowUnlessReady(CreateContext(), device);
  }
}

ContextsBackend::Slot& ContextsBackend::CurrentSlot() { return slots_[static_cast<std::size_t>(virtual_device)]; }

cudaError_t ContextsBackend::CreateContext() {
  const Driver& driver = TheDriver();
  CUdevice gpu = 0;
  CUcontext context = nullptr;
  CUresult result = driver.get_device(&gpu, virtual_device % gpus_);
  if (result == CUDA_SUCCESS) result = driver.create_context(&context, CU_CTX_SCHED_AUTO | CU_CTX_MAP_HOST, gpu);
  // Creation pushes; Enter replaces, which keeps the thread's stack one deep.
  if (result == CUDA_SUCCESS) result = driver.pop_context(&context);
  if (result != CUDA_SUCCESS) return AsRuntimeError(result);
  CurrentSlot().context = context;
  CurrentSlot().serial = ++contexts_made_;
  Enter();
  return ReadyContext();
}

void ContextsBackend::Enter() {
  const Slot& slot = CurrentSlot();
  const std::uint64_t serial = slot.serial.load(std::memory_order_acquire);
  if (serial != bound_serial && TheDriver().set_context(slot.context) == CUDA_SUCCESS) bound_serial = serial;
}

cudaError_t ContextsBackend::GetDevice(int* device) {
  if (device == nullptr) return Fail(cudaErrorInvalidValue);
  *device = virtual_device;
  return cudaSuccess;
}

cudaError_t ContextsBackend::SetDevice(int device) {
  if (device < 0 || static_cast<std::size_t>(device) >= slots_.size()) return Fail(cudaErrorInvalidDevice);
  virtual_device = device;
  Enter();
  return cudaSuccess;
}

cudaError_t ContextsBackend::GetDeviceCount(int* count) {
  if (count == nullptr) return Fail(cudaErrorInvalidValue);
  *count = static_cast<int>(slots_.size());
  return cudaSuccess;
}

cudaError_t ContextsBackend::DeviceReset() {
  RetireContext();
  cudaError_t error = AsRuntimeError(TheDriver().destroy_context(CurrentSlot().context.exchange(nullptr)));
  if (error == cudaSuccess) error = CreateContext();
  return error == cudaSuccess ? error : Fail(error);
}

cudaError_t ContextsBackend::FindDevice(CUresult lookup, CUcontext context, int* device) {
  if (lookup != CUDA_SUCCESS) return Fail(AsRuntimeError(lookup));
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (slots_[index].context == context) {
      *device = static_cast<int>(index);
      return cudaSuccess;
    }
  }
  return Fail(cudaErrorDeviceUninitialized);
}

cudaError_t ContextsBackend::PointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const cudaError_t error = __real_cudaPointerGetAttributes(attributes, pointer);
  if (error != cudaSuccess || attributes->type == cudaMemoryTypeUnregistered) return error;
  CUcontext context = nullptr;
  const CUresult lookup = TheDriver().get_pointer_attribute(static_cast<void*>(&context), CU_POINTER_ATTRIBUTE_CONTEXT,
                                                            reinterpret_cast<CUdeviceptr>(pointer));
  return FindDevice(lookup, context, &attributes->device);
}

#if CUDART_VERSION >= 12080
cudaError_t ContextsBackend::StreamGetDevice(cudaStream_t stream, int* device) {
  // The real call is made for its errors and its effect on a capture.
  if (const cudaError_t error = __real_cudaStreamGetDevice(stream, device); error != cudaSuccess) return error;
  if (IsDefaultStream(stream)) return GetDevice(device);
  CUcontext context = nullptr;
  const CUresult lookup = TheDriver().get_stream_context(stream, &context);
  return FindDevice(lookup, context, device);
}
#endif

}  // namespace harness
