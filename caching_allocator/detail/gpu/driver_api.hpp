// The driver's functions that the engine calls. They are found through the runtime, so there is nothing to link.
//
// The runtime has no word for a context, and most of its calls start a device if the thread has none. These start
// nothing, and never touch the last-error slot. Both interfaces give an error the same number.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <initializer_list>

#include "../base/abstract_pool.hpp"
#include "errors.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

using ContextHandle = CUctx_st*;

// These copy parts of cuda.h, which not every installation has. tests/runtime/driver_copies_test.cpp checks them.

inline constexpr int kConcurrentManagedAttribute = 89;  // Of a device.
inline constexpr int kCanMapAttribute = 102;
inline constexpr int kRdmaAttribute = 110;
inline constexpr int kHostNodeAttribute = 134;
inline constexpr int kBufferIdAttribute = 7;  // Of a pointer.

// From CUDA 13.1, what the streams of a destroyed green context give in the place of cudaErrorContextIsDestroyed.
inline constexpr auto kStreamDetached = static_cast<cudaError_t>(917);

// Laid out as the driver's CUmemLocation, CUmemAllocationProp and CUmemAccessDesc.
struct PageLocation {
  static constexpr int kDevice = 1;
  static constexpr int kHostNode = 3;
  int type = 0;
  int id = 0;
};

struct PageProperties {
  int type = 1;  // Pinned: it never migrates.
  int shareable_as = 0;
  PageLocation location;
  void* windows_attributes = nullptr;
  unsigned char compression = 0;
  unsigned char rdma_capable = 0;
  unsigned short usage = 0;
  unsigned reserved = 0;
};

struct PageAccess {
  PageLocation location;
  int flags = 3;  // Read and write.
};

// Laid out as the driver's CUgraphEdgeData.
struct EdgeData {
  // What the edge waits for: the parent's end, the trigger that a kernel calls, or from 2 on something earlier.
  static constexpr unsigned char kAtEnd = 0;
  static constexpr unsigned char kAtTrigger = 1;
  unsigned char from_port = kAtEnd;
  std::array<unsigned char, 7> rest{};
};

[[gnu::cold]] inline cudaError_t LoadDriverApi();

// Where a function is in the driver, whatever its signature.
class DriverSymbol {
 public:
  using LookUp = int (*)(const char*, void**, int, unsigned long long, void*);

  // `version` is the release of CUDA whose signature is wanted.
  constexpr DriverSymbol(const char* name, int version) : name_(name), version_(version) {}

  // Before CUDA 13, a driver that is asked for a later version than its own gives an older signature, and no error.
  cudaError_t Load(LookUp look_up, int driver_version) {
    void* address = nullptr;
    const int error = version_ <= driver_version ? look_up(name_, &address, version_, 0, nullptr) : 0;
    if (error != 0) return static_cast<cudaError_t>(error);
    address_.store(address);
    looked_up_.store(true);
    return cudaSuccess;
  }

 protected:
  [[nodiscard]] void* Address() const { return address_.load(std::memory_order_acquire); }

  // After a success, Address is not null.
  [[nodiscard, gnu::noinline, gnu::cold]] cudaError_t Resolve() const noexcept {
    if (const cudaError_t error = looked_up_.load() ? cudaSuccess : LoadDriverApi(); error != cudaSuccess) return error;
    return Address() != nullptr ? cudaSuccess : cudaErrorCallRequiresNewerDriver;
  }

 private:
  const char* name_;
  int version_;
  // Threads that race to write these write the same.
  std::atomic<void*> address_{nullptr};
  std::atomic<bool> looked_up_{false};
};

template <typename... Parameters>
class DriverFunction : public DriverSymbol {
 public:
  using DriverSymbol::DriverSymbol;

  // cudaErrorCallRequiresNewerDriver if the driver has no such function.
  cudaError_t operator()(Parameters... arguments) const noexcept {
    void* address = nullptr;
    while ((address = Address()) == nullptr) {
      if (const cudaError_t error = Resolve(); error != cudaSuccess) return error;
    }
    return static_cast<cudaError_t>(reinterpret_cast<int (*)(Parameters...)>(address)(arguments...));
  }

  // The same, for a function that the runtime has too. That one is slower, and may start a device.
  template <typename RuntimeFunction>
  cudaError_t OrElse(RuntimeFunction in_runtime, Parameters... arguments) const noexcept {
    cudaError_t error = (*this)(arguments...);
    if (error == cudaErrorCallRequiresNewerDriver) ClearLastError(error = in_runtime(arguments...));
    return error;
  }
};

namespace driver {

inline DriverFunction<int*> get_version{"cuDriverGetVersion", 2020};
inline DriverFunction<ContextHandle*> get_current_context{"cuCtxGetCurrent", 4000};
inline DriverFunction<ContextHandle, unsigned long long*> get_context_id{"cuCtxGetId", 12000};
inline DriverFunction<int*> get_context_device{"cuCtxGetDevice", 2000};
inline DriverFunction<ContextHandle> push_context{"cuCtxPushCurrent", 4000};
inline DriverFunction<ContextHandle*> pop_context{"cuCtxPopCurrent", 4000};
inline DriverFunction<int, unsigned*, int*> get_primary_state{"cuDevicePrimaryCtxGetState", 7000};
inline DriverFunction<ContextHandle*, int> retain_primary{"cuDevicePrimaryCtxRetain", 7000};
inline DriverFunction<int> release_primary{"cuDevicePrimaryCtxRelease", 11000};
inline DriverFunction<cudaStream_t, ContextHandle*> get_stream_context{"cuStreamGetCtx", 9020};
inline DriverFunction<cudaStream_t, void**> get_stream_green_context{"cuStreamGetGreenCtx", 12040};
inline DriverFunction<cudaStream_t, cudaStreamCaptureStatus*> is_stream_capturing{"cuStreamIsCapturing", 10000};
inline DriverFunction<cudaStream_t, unsigned long long*> get_stream_id{"cuStreamGetId", 12000};
inline DriverFunction<cudaStreamCaptureMode*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode", 10010};
inline DriverFunction<void*, int, unsigned long long> get_pointer_attribute{"cuPointerGetAttribute", 4000};

using Word = unsigned long long;  // An address, a page's handle, an id, or flags.
// The plain forms are for drivers before CUDA 12.3, whose edges have no data.
inline DriverFunction<cudaStream_t, cudaStreamCaptureStatus*, Word*, cudaGraph_t*, const cudaGraphNode_t**,
                      const EdgeData**, std::size_t*>
    get_capture_info{"cuStreamGetCaptureInfo", 12030};
inline DriverFunction<cudaStream_t, cudaStreamCaptureStatus*, Word*, cudaGraph_t*, const cudaGraphNode_t**,
                      std::size_t*>
    get_plain_capture_info{"cuStreamGetCaptureInfo", 11030};
inline DriverFunction<cudaGraphNode_t, cudaGraphNode_t*, EdgeData*, std::size_t*> get_dependencies{
    "cuGraphNodeGetDependencies", 12030};
inline DriverFunction<cudaGraphNode_t, cudaGraphNode_t*, std::size_t*> get_plain_dependencies{
    "cuGraphNodeGetDependencies", 10000};

inline DriverFunction<int*, int, int> get_device_attribute{"cuDeviceGetAttribute", 2000};
inline DriverFunction<int*, int, int> can_access_peer{"cuDeviceCanAccessPeer", 4000};
inline DriverFunction<Word*, std::size_t, std::size_t, Word, Word> reserve_addresses{"cuMemAddressReserve", 10020};
inline DriverFunction<Word, std::size_t> free_addresses{"cuMemAddressFree", 10020};
inline DriverFunction<std::size_t*, const PageProperties*, int> get_page_granularity{"cuMemGetAllocationGranularity",
                                                                                     10020};
inline DriverFunction<Word*, std::size_t, const PageProperties*, Word> create_page{"cuMemCreate", 10020};
inline DriverFunction<Word> release_page{"cuMemRelease", 10020};
inline DriverFunction<Word, std::size_t, std::size_t, Word, Word> map_page{"cuMemMap", 10020};
inline DriverFunction<Word, std::size_t> unmap_page{"cuMemUnmap", 10020};
inline DriverFunction<Word, std::size_t, const PageAccess*, std::size_t> set_page_access{"cuMemSetAccess", 10020};

}  // namespace driver

// Goes through cuGetProcAddress, since an old runtime's own look-up hides what came after that runtime.
inline cudaError_t LoadDriverApi() {
  void* address = nullptr;
#if CUDART_VERSION >= 13000
  cudaError_t error = cudaGetDriverEntryPointByVersion("cuGetProcAddress", &address, 12000, 0, nullptr);
#else
  cudaError_t error = cudaGetDriverEntryPoint("cuGetProcAddress", &address, 0, nullptr);
#endif
  if (error != cudaSuccess || address == nullptr) return FirstError(error, cudaErrorInsufficientDriver);
  const auto look_up = reinterpret_cast<DriverSymbol::LookUp>(address);
  int version = 12000;  // The oldest that has this cuGetProcAddress.
  error = driver::get_version.Load(look_up, version);
  if (error == cudaSuccess) error = driver::get_version(&version);
  if (error != cudaSuccess) return error;
  const auto load = [&](std::initializer_list<DriverSymbol*> symbols) {
    for (DriverSymbol* symbol : symbols) error = FirstError(error, symbol->Load(look_up, version));
  };
  load({&driver::get_current_context, &driver::get_context_id, &driver::get_context_device, &driver::push_context,
        &driver::pop_context, &driver::get_primary_state, &driver::retain_primary, &driver::release_primary,
        &driver::get_stream_context, &driver::get_stream_green_context, &driver::is_stream_capturing,
        &driver::get_stream_id, &driver::exchange_capture_mode, &driver::get_pointer_attribute});
  load({&driver::get_capture_info, &driver::get_plain_capture_info, &driver::get_dependencies,
        &driver::get_plain_dependencies});
  load({&driver::get_device_attribute, &driver::can_access_peer, &driver::reserve_addresses, &driver::free_addresses,
        &driver::get_page_granularity, &driver::create_page, &driver::release_page, &driver::map_page,
        &driver::unmap_page, &driver::set_page_access});
  return error;
}

// `call` is given the mode that the thread had.
template <typename Call>
cudaError_t InCaptureMode(cudaStreamCaptureMode mode, Call call) {
  const auto exchange = [&mode] {
    return driver::exchange_capture_mode.OrElse(cudaThreadExchangeStreamCaptureMode, &mode);
  };
  if (const cudaError_t error = exchange(); error != cudaSuccess) return error;
  const cudaError_t result = call(mode);
  CleanUpWithRetries(exchange);
  return result;
}

// Queries, waits, allocations and releases invalidate any thread's global-mode graph capture, unless the calling
// thread is in relaxed mode.
template <typename Call>
cudaError_t InRelaxedCaptureMode(Call call) {
  return InCaptureMode(cudaStreamCaptureModeRelaxed, [&call](cudaStreamCaptureMode) { return call(); });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
