// The driver's functions, found as the allocators find them.
#pragma once

#include <stdexcept>
#include <string>

#include "stress/runtime/driver_types.hpp"

namespace runtime_test {

inline cudaError_t FindThroughRuntime(const char* symbol, void** function) {
#if CUDART_VERSION >= 12050
  return cudaGetDriverEntryPointByVersion(symbol, function, 12000, 0, nullptr);
#else
  return cudaGetDriverEntryPoint(symbol, function, 0, nullptr);
#endif
}

struct DriverFunctions {
  using GetProcAddress = CUresult (*)(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*);

  static GetProcAddress FindGetProcAddress() {
    void* function = nullptr;
    if (FindThroughRuntime("cuGetProcAddress", &function) != cudaSuccess) throw std::runtime_error("no driver");
    return reinterpret_cast<GetProcAddress>(function);
  }

  /// Converts to whichever pointer it initialises.
  struct Address {
    void* function = nullptr;
    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(function);
    }
  };

  [[nodiscard]] Address Find(const char* symbol, int version, bool required = true) const {
    Address address;
    const bool found = get_proc_address(symbol, &address.function, version, 0, nullptr) == CUDA_SUCCESS;
    if (required && (!found || address.function == nullptr)) throw std::runtime_error(std::string("no ") + symbol);
    return address;
  }

  /// Null if the driver is older than that version.
  [[nodiscard]] Address FindIfKnown(const char* symbol, int version) const {
    return version <= Version() ? Find(symbol, version) : Address{};
  }

  [[nodiscard]] int Version() const {
    int version = 0;
    if (get_version(&version) != CUDA_SUCCESS) throw std::runtime_error("the driver gives no version");
    return version;
  }

  GetProcAddress get_proc_address = FindGetProcAddress();
  CUresult (*get_version)(int*) = Find("cuDriverGetVersion", 2020);
  CUresult (*get_current)(CUcontext*) = Find("cuCtxGetCurrent", 4000);
  CUresult (*get_id)(CUcontext, unsigned long long*) = Find("cuCtxGetId", 12000);
  CUresult (*get_device)(CUdevice*) = Find("cuCtxGetDevice", 2000);
  CUresult (*push)(CUcontext) = Find("cuCtxPushCurrent", 4000);
  CUresult (*pop)(CUcontext*) = Find("cuCtxPopCurrent", 4000);
  CUresult (*get_state)(CUdevice, unsigned*, int*) = Find("cuDevicePrimaryCtxGetState", 7000);
  CUresult (*retain)(CUcontext*, CUdevice) = Find("cuDevicePrimaryCtxRetain", 7000);
  CUresult (*release)(CUdevice) = Find("cuDevicePrimaryCtxRelease", 11000);
  CUresult (*stream_context)(CUstream, CUcontext*) = Find("cuStreamGetCtx", 9020);
  CUresult (*stream_green)(CUstream, CUgreenCtx_st**) = FindIfKnown("cuStreamGetGreenCtx", 12040);
  CUresult (*stream_capturing)(CUstream, CUstreamCaptureStatus*) = Find("cuStreamIsCapturing", 10000);
  CUresult (*stream_id)(CUstream, unsigned long long*) = Find("cuStreamGetId", 12000);
  CUresult (*capture_nodes)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**,
                            std::size_t*) = Find("cuStreamGetCaptureInfo", 11030);
  CUresult (*capture_edges)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**,
                            const harness::EdgeData**, std::size_t*) = FindIfKnown("cuStreamGetCaptureInfo", 12030);
  CUresult (*node_dependencies)(CUgraphNode, CUgraphNode*, std::size_t*) = Find("cuGraphNodeGetDependencies", 10000);
  CUresult (*node_edges)(CUgraphNode, CUgraphNode*, harness::EdgeData*,
                         std::size_t*) = FindIfKnown("cuGraphNodeGetDependencies", 12030);
  CUresult (*exchange_mode)(CUstreamCaptureMode*) = Find("cuThreadExchangeStreamCaptureMode", 10010);
  CUresult (*pointer_attribute)(void*, CUpointer_attribute, CUdeviceptr) = Find("cuPointerGetAttribute", 4000);
  decltype(&cuDeviceGetAttribute) device_attribute = Find("cuDeviceGetAttribute", 2000);
  decltype(&cuDeviceCanAccessPeer) can_access_peer = Find("cuDeviceCanAccessPeer", 4000);
  decltype(&cuMemGetAllocationGranularity) granularity = Find("cuMemGetAllocationGranularity", 10020);
  decltype(&cuMemAddressReserve) reserve = Find("cuMemAddressReserve", 10020);
  decltype(&cuMemAddressFree) free_addresses = Find("cuMemAddressFree", 10020);
  decltype(&cuMemCreate) create_page = Find("cuMemCreate", 10020);
  decltype(&cuMemRelease) release_page = Find("cuMemRelease", 10020);
  decltype(&cuMemMap) map = Find("cuMemMap", 10020);
  decltype(&cuMemUnmap) unmap = Find("cuMemUnmap", 10020);
  decltype(&cuMemSetAccess) set_access = Find("cuMemSetAccess", 10020);
};

/// Looked up once a process, so that every test also shows them to outlive a back end.
inline const DriverFunctions& Cu() {
  static const DriverFunctions functions;
  return functions;
}

}  // namespace runtime_test
