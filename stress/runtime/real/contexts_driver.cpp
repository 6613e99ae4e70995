// The driver's functions on the contexts back end, which show its devices as primary contexts.
#include <algorithm>
#include <vector>

#include "stress/runtime/real/contexts_backend.hpp"

namespace harness {
namespace {

// What the driver says to any call from a host function, or once it has shut down.
CUresult CheckDriver() {
  unsigned long long id = 0;
  const CUresult result = TheDriver().CuCtxGetId(nullptr, &id);
  return result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_DEINITIALIZED ? result : CUDA_SUCCESS;
}

}  // namespace

CUresult ContextsBackend::DeviceOfHandle(CUcontext handle, int* device) {
  for (*device = 0; Exists(*device); ++*device) {
    if (HandleOf(*device) == handle) return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult ContextsBackend::DeviceOfRealContext(CUcontext context, int* device) {
  for (*device = 0; Exists(*device); ++*device) {
    if (SlotAt(*device).context == context) return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult ContextsBackend::DeviceOfStream(CUstream stream, int* device) {
  CUcontext context = nullptr;
  const CUresult result = TheDriver().CuStreamGetCtx(stream, &context);
  return result != CUDA_SUCCESS ? result : DeviceOfRealContext(context, device);
}

CUresult ContextsBackend::CheckStream(CUstream stream) {
  if (!IsDefaultStream(stream)) return CUDA_SUCCESS;
  if (const CUresult result = CheckDriver(); result != CUDA_SUCCESS) return result;
  if (ThisThread().depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  return SlotAt(ThisThread().Device()).state == State::kStopped ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}

CUresult ContextsBackend::CuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags,
                                           CUdriverProcAddressQueryResult* found) {
  return TheDriver().CuGetProcAddress(symbol, function, version, flags, found);
}

CUresult ContextsBackend::CuDriverGetVersion(int* version) { return TheDriver().CuDriverGetVersion(version); }

CUresult ContextsBackend::CuCtxGetCurrent(CUcontext* context) {
  const CUresult result = TheDriver().CuCtxGetCurrent(context);
  if (result == CUDA_SUCCESS) *context = ThisThread().depth != 0 ? HandleOf(ThisThread().Device()) : nullptr;
  return result;
}

CUresult ContextsBackend::CuCtxGetId(CUcontext context, unsigned long long* id) {
  if (context == nullptr) {
    const CUresult result = CheckStream(CU_STREAM_LEGACY);
    return result != CUDA_SUCCESS ? result : TheDriver().CuCtxGetId(nullptr, id);
  }
  int device = 0;
  if (const CUresult result = CheckDriver(); result != CUDA_SUCCESS) return result;
  if (const CUresult result = DeviceOfHandle(context, &device); result != CUDA_SUCCESS) return result;
  if (id == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (SlotAt(device).state == State::kStopped) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  *id = SlotAt(device).id;
  return CUDA_SUCCESS;
}

CUresult ContextsBackend::CuCtxGetDevice(CUdevice* device) {
  if (const CUresult result = CheckDriver(); result != CUDA_SUCCESS) return result;
  if (device == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (ThisThread().depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *device = ThisThread().Device();
  return CUDA_SUCCESS;
}

CUresult ContextsBackend::CuCtxPushCurrent(CUcontext context) {
  Thread& thread = ThisThread();
  int device = 0;
  if (const CUresult result = CheckDriver(); result != CUDA_SUCCESS) return result;
  if (const CUresult result = DeviceOfHandle(context, &device); result != CUDA_SUCCESS) return result;
  if (thread.depth == Thread::kMaxDepth) return CUDA_ERROR_OUT_OF_MEMORY;
  thread.stack[thread.depth++] = device;
  return CUDA_SUCCESS;
}

CUresult ContextsBackend::CuCtxPopCurrent(CUcontext* context) {
  Thread& thread = ThisThread();
  if (const CUresult result = CheckDriver(); result != CUDA_SUCCESS) return result;
  if (thread.depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) *context = HandleOf(thread.Device());
  --thread.depth;
  return CUDA_SUCCESS;
}

CUresult ContextsBackend::CuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  if (!Exists(device)) return CUDA_ERROR_INVALID_DEVICE;
  const CUresult result = TheDriver().CuDevicePrimaryCtxGetState(device % gpus_, flags, active);
  if (result == CUDA_SUCCESS) *active = SlotAt(device).state != State::kStopped ? 1 : 0;
  return result;
}

CUresult ContextsBackend::CuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (const CUresult result = CheckDriver(); result != CUDA_SUCCESS) return result;
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!Exists(device)) return CUDA_ERROR_INVALID_DEVICE;
  const std::scoped_lock lock(retains_mutex_);
  Slot& slot = SlotAt(device);
  if (slot.context == nullptr) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  State stopped = State::kStopped;
  slot.state.compare_exchange_strong(stopped, State::kOnlyRetained);
  ++slot.retains;
  *context = HandleOf(device);
  return CUDA_SUCCESS;
}

CUresult ContextsBackend::CuDevicePrimaryCtxRelease(CUdevice device) {
  if (const CUresult result = CheckDriver(); result != CUDA_SUCCESS) return result;
  if (!Exists(device)) return CUDA_ERROR_INVALID_DEVICE;
  const std::scoped_lock lock(retains_mutex_);
  Slot& slot = SlotAt(device);
  if (slot.retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
  return --slot.retains == 0 && slot.state == State::kOnlyRetained ? AsDriverError(Stop(device)) : CUDA_SUCCESS;
}

CUresult ContextsBackend::CuStreamGetCtx(CUstream stream, CUcontext* context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  int device = 0;
  CUresult result = CheckStream(stream);
  if (result == CUDA_SUCCESS) result = DeviceOfStream(stream, &device);
  if (result == CUDA_SUCCESS) *context = HandleOf(device);
  return result;
}

CUresult ContextsBackend::CuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return TheDriver().CuThreadExchangeStreamCaptureMode(mode);
}

CUresult ContextsBackend::CuStreamGetGreenCtx(CUstream stream, CUgreenCtx_st** green) {
  const CUresult result = CheckStream(stream);
  return result != CUDA_SUCCESS ? result : TheDriver().CuStreamGetGreenCtx(stream, green);
}

CUresult ContextsBackend::CuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const CUresult result = CheckStream(stream);
  return result != CUDA_SUCCESS ? result : TheDriver().CuStreamIsCapturing(stream, status);
}

CUresult ContextsBackend::CuStreamGetId(CUstream stream, unsigned long long* id) {
  const CUresult result = CheckStream(stream);
  return result != CUDA_SUCCESS ? result : TheDriver().CuStreamGetId(stream, id);
}

CUresult ContextsBackend::CuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                                 CUgraph* graph, const CUgraphNode** nodes, std::size_t* count) {
  const CUresult result = CheckStream(stream);
  return result != CUDA_SUCCESS ? result : TheDriver().CuStreamGetCaptureInfo(stream, status, id, graph, nodes, count);
}

CUresult ContextsBackend::CuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                                 CUgraph* graph, const CUgraphNode** nodes, const EdgeData** edges,
                                                 std::size_t* count) {
  if (const CUresult result = CheckStream(stream); result != CUDA_SUCCESS) return result;
  return TheDriver().CuStreamGetCaptureInfo(stream, status, id, graph, nodes, edges, count);
}

CUresult ContextsBackend::CuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, const EdgeData* edges,
                                                            std::size_t count, unsigned flags) {
  if (const CUresult result = CheckStream(stream); result != CUDA_SUCCESS) return result;
  return TheDriver().CuStreamUpdateCaptureDependencies(stream, nodes, edges, count, flags);
}

CUresult ContextsBackend::CuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* nodes, std::size_t* count) {
  return TheDriver().CuGraphNodeGetDependencies(node, nodes, count);
}

CUresult ContextsBackend::CuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* nodes, EdgeData* edges,
                                                     std::size_t* count) {
  return TheDriver().CuGraphNodeGetDependencies(node, nodes, edges, count);
}

CUresult ContextsBackend::CuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  // Others would give the real context or GPU away.
  if (attribute != CU_POINTER_ATTRIBUTE_BUFFER_ID) return CUDA_ERROR_NOT_SUPPORTED;
  return TheDriver().CuPointerGetAttribute(value, attribute, pointer);
}

CUresult ContextsBackend::CuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (!Exists(device)) return CUDA_ERROR_INVALID_DEVICE;
  return TheDriver().CuDeviceGetAttribute(value, attribute, device % gpus_);
}

CUresult ContextsBackend::CuDeviceCanAccessPeer(int* capable, CUdevice device, CUdevice owner) {
  if (!Exists(device) || !Exists(owner)) return CUDA_ERROR_INVALID_DEVICE;
  if (device % gpus_ != owner % gpus_) return TheDriver().CuDeviceCanAccessPeer(capable, device % gpus_, owner % gpus_);
  if (capable == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *capable = device != owner ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult ContextsBackend::Translate(CUmemLocation& location) const {
  if (IsOnHost(location)) return CUDA_SUCCESS;
  if (!Exists(location.id)) return CUDA_ERROR_INVALID_DEVICE;
  location.id %= gpus_;
  return CUDA_SUCCESS;
}

CUresult ContextsBackend::CuMemGetAllocationGranularity(std::size_t* bytes, const CUmemAllocationProp* properties,
                                                        CUmemAllocationGranularity_flags option) {
  if (properties == nullptr) return CUDA_ERROR_INVALID_VALUE;
  CUmemAllocationProp real = *properties;
  const CUresult result = Translate(real.location);
  return result != CUDA_SUCCESS ? result : TheDriver().CuMemGetAllocationGranularity(bytes, &real, option);
}

CUresult ContextsBackend::CuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                                      const CUmemAllocationProp* properties, unsigned long long flags) {
  CUmemAllocationProp real = *properties;
  const CUresult result = Translate(real.location);
  return result != CUDA_SUCCESS ? result : TheDriver().CuMemCreate(handle, bytes, &real, flags);
}

CUresult ContextsBackend::CuMemSetAccess(CUdeviceptr start, std::size_t bytes, const CUmemAccessDesc* grants,
                                         std::size_t count) {
  if (grants == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::vector<CUmemAccessDesc> real;  // Names each location once, with the widest access that was asked for it.
  for (std::size_t index = 0; index < count; ++index) {
    CUmemAccessDesc grant = grants[index];
    if (const CUresult result = Translate(grant.location); result != CUDA_SUCCESS) return result;
    const auto same = std::find_if(real.begin(), real.end(), [&](const CUmemAccessDesc& other) {
      return other.location.type == grant.location.type && other.location.id == grant.location.id;
    });
    if (same == real.end()) {
      real.push_back(grant);
    } else {
      same->flags = std::max(same->flags, grant.flags);
    }
  }
  return TheDriver().CuMemSetAccess(start, bytes, real.data(), real.size());
}

CUresult ContextsBackend::CuMemAddressReserve(CUdeviceptr* start, std::size_t bytes, std::size_t alignment,
                                              CUdeviceptr hint, unsigned long long flags) {
  return TheDriver().CuMemAddressReserve(start, bytes, alignment, hint, flags);
}

CUresult ContextsBackend::CuMemAddressFree(CUdeviceptr start, std::size_t bytes) {
  return TheDriver().CuMemAddressFree(start, bytes);
}

CUresult ContextsBackend::CuMemRelease(CUmemGenericAllocationHandle handle) { return TheDriver().CuMemRelease(handle); }

CUresult ContextsBackend::CuMemMap(CUdeviceptr start, std::size_t bytes, std::size_t offset,
                                   CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return TheDriver().CuMemMap(start, bytes, offset, handle, flags);
}

CUresult ContextsBackend::CuMemUnmap(CUdeviceptr start, std::size_t bytes) {
  return TheDriver().CuMemUnmap(start, bytes);
}

}  // namespace harness
