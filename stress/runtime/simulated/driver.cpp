// The driver's own functions. None of them binds a context to the thread.
#include <algorithm>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {

// The function itself is the layer's to give, on every back end.
CUresult Machine::CuGetProcAddress(const char* symbol, void** function, int /*version*/, cuuint64_t /*flags*/,
                                   CUdriverProcAddressQueryResult* found) {
  RefuseUnless(symbol != nullptr && function != nullptr);
  *function = this;
  if (found != nullptr) *found = CU_GET_PROC_ADDRESS_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult Machine::CuDriverGetVersion(int* version) {
  RefuseUnless(version != nullptr);
  *version = std::max(CUDA_VERSION, kNewestDriver);
  return CUDA_SUCCESS;
}

CUresult Machine::CuCtxGetCurrent(CUcontext* context) {
  RefuseUnless(context != nullptr);
  const std::vector<Context*>& stack = ThisThread().contexts;
  *context = stack.empty() ? nullptr : stack.back()->handle;
  return CUDA_SUCCESS;
}

CUresult Machine::CuCtxGetId(CUcontext context, unsigned long long* id) {
  RefuseUnless(id != nullptr);
  const Context& found = context != nullptr ? FindContext(context) : Current();
  RefuseUnless(found.IsActive(), cudaErrorContextIsDestroyed);
  if (context == nullptr) RequireHealthy(found);
  *id = found.legacy->queue->id;
  return CUDA_SUCCESS;
}

CUresult Machine::CuCtxGetDevice(CUdevice* device) {
  RefuseUnless(device != nullptr);
  RefuseUnless(!ThisThread().contexts.empty(), cudaErrorDeviceUninitialized);
  *device = ThisThread().Device();
  return CUDA_SUCCESS;
}

CUresult Machine::CuCtxPushCurrent(CUcontext context) {
  ThisThread().contexts.push_back(&FindContext(context));
  return CUDA_SUCCESS;
}

CUresult Machine::CuCtxPopCurrent(CUcontext* context) {
  std::vector<Context*>& stack = ThisThread().contexts;
  RefuseUnless(!stack.empty(), cudaErrorDeviceUninitialized);
  if (context != nullptr) *context = stack.back()->handle;
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult Machine::CuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  RefuseUnless(flags != nullptr && active != nullptr);
  *active = Primary(device).IsActive() ? 1 : 0;
  *flags = 0;
  return CUDA_SUCCESS;
}

CUresult Machine::CuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  RefuseUnless(context != nullptr);
  Context& primary = Primary(device);
  Start(primary);
  ++primary.retains;
  *context = primary.handle;
  return CUDA_SUCCESS;
}

CUresult Machine::CuDevicePrimaryCtxRelease(CUdevice device) {
  Context& primary = Primary(device);
  if (primary.retains == 0) Crash("a context that was not retained", primary.handle, cudaErrorDeviceUninitialized);
  if (--primary.retains == 0 && !primary.used_by_runtime) Stop(primary);
  return CUDA_SUCCESS;
}

CUresult Machine::CuStreamGetCtx(CUstream stream, CUcontext* context) {
  RefuseUnless(context != nullptr);
  *context = UseStream(stream)->Home().handle;
  return CUDA_SUCCESS;
}

CUresult Machine::CuStreamGetGreenCtx(CUstream stream, CUgreenCtx_st** green) {
  RefuseUnless(green != nullptr);
  Context& home = UseStream(stream)->Home();
  *green = home.IsGreen() ? reinterpret_cast<CUgreenCtx_st*>(&home) : nullptr;
  return CUDA_SUCCESS;
}

CUresult Machine::CuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  RefuseUnless(status != nullptr);
  cudaStreamCaptureStatus same_number = cudaStreamCaptureStatusNone;
  StreamIsCapturing(stream, &same_number);
  *status = static_cast<CUstreamCaptureStatus>(same_number);
  return CUDA_SUCCESS;
}

CUresult Machine::CuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  RefuseUnless(mode != nullptr);
  auto same_number = static_cast<cudaStreamCaptureMode>(*mode);
  ThreadExchangeStreamCaptureMode(&same_number);
  *mode = static_cast<CUstreamCaptureMode>(same_number);
  return CUDA_SUCCESS;
}

CUresult Machine::CuStreamGetId(CUstream stream, unsigned long long* id) {
  return AsDriverError(StreamGetId(stream, id));
}

CUresult Machine::CuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  RefuseUnless(attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID, cudaErrorNotSupported);
  const void* address = reinterpret_cast<const void*>(pointer);
  const Block* block = heap_.Find(address);
  const Mapping* mapping = address_space_.Find(address);
  RefuseUnless(value != nullptr && (mapping != nullptr || (block != nullptr && block->Holds(address, 1))));
  *static_cast<unsigned long long*>(value) = mapping != nullptr ? mapping->serial : block->serial;
  return CUDA_SUCCESS;
}

}  // namespace harness::simulated
