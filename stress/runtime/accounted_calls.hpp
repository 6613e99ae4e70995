// A call's way to the back end: through the ledger if it obtains or gives back a resource, and else straight.
#pragma once

#include <cstddef>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/resource_ledger.hpp"

namespace harness {

class ForwardedCalls {
 public:
#define HARNESS_CALL(name, suffix, parameters, arguments) \
  cudaError_t name parameters { return backend_.name arguments; }
#include "stress/runtime/calls.def"
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) \
  CUresult Cu##name parameters { return backend_.Cu##name arguments; }
#include "stress/runtime/driver_calls.def"

 protected:
  Backend& backend_ = EnterBackend();
};

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the choice is made at compile time on purpose.
class AccountedCalls : public ForwardedCalls {
 public:
  cudaError_t DeviceReset();
#if CUDART_VERSION >= 12050
  cudaError_t GetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                           unsigned long long flags, cudaDriverEntryPointQueryResult* found) {
    return Reroute(backend_.GetDriverEntryPointByVersion(symbol, function, version, flags, found), symbol, function);
  }
#endif
#if CUDART_VERSION < 13000
  cudaError_t GetDriverEntryPoint(const char* symbol, void** function, unsigned long long flags,
                                  cudaDriverEntryPointQueryResult* found) {
    return Reroute(backend_.GetDriverEntryPoint(symbol, function, flags, found), symbol, function);
  }
#endif
  CUresult CuDriverGetVersion(int* version);
  /// Gives the layer's own function, and null for any that would escape the layer.
  CUresult CuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags,
                            CUdriverProcAddressQueryResult* found);
  cudaError_t MemGetInfo(std::size_t* free, std::size_t* total);
  cudaError_t Malloc(void** pointer, std::size_t bytes);
  cudaError_t MallocManaged(void** pointer, std::size_t bytes, unsigned flags);
  cudaError_t Free(void* pointer);
  cudaError_t HostAlloc(void** pointer, std::size_t bytes, unsigned flags);
  cudaError_t MallocHost(void** pointer, std::size_t bytes) { return HostAlloc(pointer, bytes, cudaHostAllocDefault); }
  cudaError_t FreeHost(void* pointer);
  cudaError_t EventCreate(cudaEvent_t* event) { return EventCreateWithFlags(event, cudaEventDefault); }
  cudaError_t EventCreateWithFlags(cudaEvent_t* event, unsigned flags);
  cudaError_t EventDestroy(cudaEvent_t event);
  cudaError_t StreamCreate(cudaStream_t* stream) { return StreamCreateWithFlags(stream, cudaStreamDefault); }
  cudaError_t StreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
  cudaError_t StreamDestroy(cudaStream_t stream);
  CUresult CuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device);
  CUresult CuMemAddressReserve(CUdeviceptr* start, std::size_t bytes, std::size_t alignment, CUdeviceptr hint,
                               unsigned long long flags);
  CUresult CuMemAddressFree(CUdeviceptr start, std::size_t bytes);
  CUresult CuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes, const CUmemAllocationProp* properties,
                       unsigned long long flags);
  CUresult CuMemRelease(CUmemGenericAllocationHandle handle);
  CUresult CuMemMap(CUdeviceptr start, std::size_t bytes, std::size_t offset, CUmemGenericAllocationHandle handle,
                    unsigned long long flags);
  CUresult CuMemUnmap(CUdeviceptr start, std::size_t bytes);

 private:
  template <typename Handle, typename Make>
  cudaError_t Obtain(ResourceLedger::Kind kind, Handle* handle, std::size_t bytes, Make make);
  template <typename Destroy>
  cudaError_t GiveBack(ResourceLedger::Kind kind, const void* handle, Destroy destroy);
  /// Swaps a driver function that was looked up for the layer's own, and refuses all but cuGetProcAddress and
  /// cuCtxGetId.
  cudaError_t Reroute(cudaError_t lookup, const char* symbol, void** function);
  int CurrentDevice();
  CUcontext CurrentHandle();
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace harness
