#include "stress/runtime/real/contexts_backend.hpp"

#include <algorithm>

#include "stress/runtime/page_ledger.hpp"

namespace harness {

ContextsBackend::Thread& ContextsBackend::ThisThread() {
  thread_local Thread thread;
  return thread;
}

ContextsBackend::ContextsBackend(int devices, int gpus) : gpus_(gpus), slots_(static_cast<std::size_t>(devices)) {
  for (int device = 0; device < devices; ++device) ThrowUnlessReady(FillSlot(device), device);
  ThrowUnlessReady(SetDevice(0), 0);
}

cudaError_t ContextsBackend::FillSlot(int device) {
  CUcontext context = nullptr;
  unsigned long long id = 0;
  CUresult result = CudaBackend::CreateContext(ContextKind::kCreated, device % gpus_, &context);
  if (result == CUDA_SUCCESS) result = TheDriver().CuCtxGetId(context, &id);
  if (result != CUDA_SUCCESS) return AsRuntimeError(result);
  SlotAt(device).context = context;
  SlotAt(device).id = id;
  return cudaSuccess;
}

void ContextsBackend::Enter() {
  Thread& thread = ThisThread();
  const Slot& slot = SlotAt(thread.Device());
  const unsigned long long id = slot.id.load(std::memory_order_acquire);
  if (id != thread.bound_id && TheDriver().set_context(slot.context) == CUDA_SUCCESS) thread.bound_id = id;
}

cudaError_t ContextsBackend::Start(int device) {
  if (!Exists(device)) return cudaErrorInvalidDevice;
  Slot& slot = SlotAt(device);
  if (slot.context == nullptr) return cudaErrorDevicesUnavailable;
  if (slot.state != State::kStarted) slot.state = State::kStarted;
  return cudaSuccess;
}

cudaError_t ContextsBackend::Stop(int device) {
  Slot& slot = SlotAt(device);
  if (slot.state.exchange(State::kStopped) == State::kStopped) return cudaSuccess;
  CUcontext context = slot.context.exchange(nullptr);
  OpenGatesOf(context);
  const CUresult result = DestroyContext(context);
  // If this fails, it is the next start that says so.
  if (result == CUDA_SUCCESS) static_cast<void>(FillSlot(device));
  Enter();
  return AsRuntimeError(result);
}

cudaError_t ContextsBackend::Bind() {
  Thread& thread = ThisThread();
  const cudaError_t error = Start(thread.Device());
  if (error == cudaSuccess && thread.depth == 0) thread.stack[thread.depth++] = thread.chosen_device;
  return error;
}

cudaError_t ContextsBackend::GetDevice(int* device) {
  if (device == nullptr) return Fail(cudaErrorInvalidValue);
  *device = ThisThread().Device();
  return cudaSuccess;
}

cudaError_t ContextsBackend::SetDevice(int device) {
  if (const cudaError_t error = Start(device); error != cudaSuccess) return Fail(error);
  Thread& thread = ThisThread();
  thread.depth = std::max<std::size_t>(thread.depth, 1);
  thread.stack[thread.depth - 1] = thread.chosen_device = device;
  Enter();
  return cudaSuccess;
}

cudaError_t ContextsBackend::InitDevice(int device, unsigned /*device_flags*/, unsigned flags) {
  const cudaError_t error = flags == 0 ? Start(device) : cudaErrorNotSupported;
  return error == cudaSuccess ? error : Fail(error);
}

cudaError_t ContextsBackend::GetDeviceCount(int* count) {
  if (count == nullptr) return Fail(cudaErrorInvalidValue);
  *count = static_cast<int>(slots_.size());
  return cudaSuccess;
}

cudaError_t ContextsBackend::DeviceReset() {
  const cudaError_t error = Stop(ThisThread().Device());
  return error == cudaSuccess ? error : Fail(error);
}

cudaError_t ContextsBackend::PointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const cudaError_t error = __real_cudaPointerGetAttributes(attributes, pointer);
  if (error != cudaSuccess || attributes->type == cudaMemoryTypeUnregistered) return error;
  // A mapped page has no context to tell its device by.
  if (const PageLedger::Page page = ThePageLedger().PageAt(pointer)) {
    attributes->device = page->device;
    return cudaSuccess;
  }
  CUcontext context = nullptr;
  CUresult result = TheDriver().CuPointerGetAttribute(static_cast<void*>(&context), CU_POINTER_ATTRIBUTE_CONTEXT,
                                                      reinterpret_cast<CUdeviceptr>(pointer));
  if (result == CUDA_SUCCESS) result = DeviceOfRealContext(context, &attributes->device);
  return result == CUDA_SUCCESS ? cudaSuccess : Fail(AsRuntimeError(result));
}

#if CUDART_VERSION >= 12080
cudaError_t ContextsBackend::StreamGetDevice(cudaStream_t stream, int* device) {
  // The real call is made for its errors and its effect on a capture.
  if (const cudaError_t error = BindingBackend::StreamGetDevice(stream, device); error != cudaSuccess) return error;
  const CUresult result = DeviceOfStream(stream, device);
  return result == CUDA_SUCCESS ? cudaSuccess : Fail(AsRuntimeError(result));
}
#endif

cudaError_t ContextsBackend::Launch(cudaStream_t stream, const Kernel& kernel) {
  const cudaError_t error = IsDefaultStream(stream) ? Bind() : cudaSuccess;
  return error == cudaSuccess ? CudaBackend::Launch(stream, kernel) : Fail(error);
}

cudaError_t ContextsBackend::CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) {
  const cudaError_t error = IsDefaultStream(stream) ? Bind() : cudaSuccess;
  return error == cudaSuccess ? CudaBackend::CloseGate(stream, gate) : Fail(error);
}

}  // namespace harness
