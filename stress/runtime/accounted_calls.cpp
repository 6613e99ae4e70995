#include "stress/runtime/accounted_calls.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include "stress/runtime/driver_entry_points.hpp"
#include "stress/runtime/page_ledger.hpp"
#include "stress/runtime/sanitizer.hpp"

namespace harness {
namespace {

// Threads share the ledger's pages under its lock, so whatever handles them must be Unseen as that lock is.
template <typename Destroy>
CUresult GiveBackRange(PageLedger::Kind kind, CUdeviceptr first, std::size_t count, Destroy destroy) {
  const Unseen unseen;
  // Unlisted first: once they are gone, another thread may be given the same handle or addresses.
  PageLedger::Entries entries = ThePageLedger().Unlist(kind, first, count);
  const CUresult result = destroy();
  if (result != CUDA_SUCCESS) ThePageLedger().List(kind, std::move(entries));
  return result;
}

bool KnowsHostPages() { return TheLedger().DriverVersion() >= kFirstWithHostPages; }

bool MayCreateAt(const CUmemLocation& location) {
  const MappingSupport support = TheLedger().Mapping();
  return support == MappingSupport::kFull || (support == MappingSupport::kDeviceOnly && !IsOnHost(location));
}

}  // namespace

int AccountedCalls::CurrentDevice() {
  int device = 0;
  // With no usable device, the call being accounted for is about to fail in the same way.
  return backend_.GetDevice(&device) == cudaSuccess ? device : 0;
}

CUcontext AccountedCalls::CurrentHandle() {
  CUcontext context = nullptr;
  return backend_.CuCtxGetCurrent(&context) == CUDA_SUCCESS ? context : nullptr;
}

template <typename Handle, typename Make>
cudaError_t AccountedCalls::Obtain(ResourceLedger::Kind kind, Handle* handle, std::size_t bytes, Make make) {
  ResourceLedger& ledger = TheLedger();
  if (!ledger.Itemises(kind)) {
    const cudaError_t error = make();
    if (error == cudaSuccess) ledger.Tally(kind, 1);
    return error;
  }
  ResourceLedger::Item item{kind, CurrentDevice(), bytes};
  if (!ledger.Charge(item)) return backend_.Fail(cudaErrorMemoryAllocation);
  const cudaError_t error = make();
  if (error == cudaSuccess && *handle != nullptr) {
    item.context = CurrentHandle();
    ledger.List(*handle, item);
  } else {
    ledger.Refund(item);
  }
  return error;
}

template <typename Destroy>
cudaError_t AccountedCalls::GiveBack(ResourceLedger::Kind kind, const void* handle, Destroy destroy) {
  ResourceLedger& ledger = TheLedger();
  if (!ledger.Itemises(kind)) {
    const cudaError_t error = destroy();
    if (error == cudaSuccess) ledger.Tally(kind, -1);
    return error;
  }
  // Unlisted first: once it is destroyed, another thread may be given the same handle.
  const auto item = ledger.Unlist(handle);
  const cudaError_t error = destroy();
  if (item && error == cudaSuccess) ledger.Refund(*item);
  if (!item && error == cudaSuccess && kind < ResourceLedger::kDeviceBlock) ledger.Tally(kind, -1);
  if (item && error != cudaSuccess) ledger.List(handle, *item);
  return error;
}

cudaError_t AccountedCalls::Reroute(cudaError_t lookup, const char* symbol, void** function) {
  if (lookup != cudaSuccess) return lookup;
  const std::string_view name = symbol;
  const bool known = name == "cuGetProcAddress" || name == "cuCtxGetId";
  *function = known ? FindDriverEntryPoint(name, CUDA_VERSION) : nullptr;
  return known ? cudaSuccess : backend_.Fail(cudaErrorNotSupported);
}

CUresult AccountedCalls::CuDriverGetVersion(int* version) {
  const CUresult result = backend_.CuDriverGetVersion(version);
  if (result == CUDA_SUCCESS) *version = std::min(*version, TheLedger().DriverVersion());
  return result;
}

CUresult AccountedCalls::CuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags,
                                          CUdriverProcAddressQueryResult* found) {
  if (flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) return CUDA_ERROR_NOT_SUPPORTED;
  int own = 0;
  if (const CUresult result = CuDriverGetVersion(&own); result != CUDA_SUCCESS) return result;
  if (version > own && own >= kFirstToRefuseNewerVersions) return CUDA_ERROR_INVALID_VALUE;
  version = std::min(version, own);  // An older driver gives the newest signature that it has, and says nothing.
  const CUresult result = backend_.CuGetProcAddress(symbol, function, version, flags, found);
  if (result != CUDA_SUCCESS || *function == nullptr) return result;
  *function = FindDriverEntryPoint(symbol, version);
  if (*function == nullptr && found != nullptr) *found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

cudaError_t AccountedCalls::DeviceReset() {
  const int device = CurrentDevice();
  const cudaError_t error = backend_.DeviceReset();
  if (error != cudaSuccess) return error;
  unsigned flags = 0;
  int active = 0;
  // Under a created context, a reset succeeds and does nothing.
  static_cast<void>(backend_.CuDevicePrimaryCtxGetState(device, &flags, &active));
  if (active == 0) TheLedger().ForgetPrimary(device);
  return error;
}

cudaError_t AccountedCalls::MemGetInfo(std::size_t* free, std::size_t* total) {
  const cudaError_t error = backend_.MemGetInfo(free, total);
  if (error == cudaSuccess) TheLedger().ClampToLimit(CurrentDevice(), free, total);
  return error;
}

cudaError_t AccountedCalls::Malloc(void** pointer, std::size_t bytes) {
  return Obtain(ResourceLedger::kDeviceBlock, pointer, bytes, [&] { return backend_.Malloc(pointer, bytes); });
}

cudaError_t AccountedCalls::MallocManaged(void** pointer, std::size_t bytes, unsigned flags) {
  return Obtain(ResourceLedger::kDeviceBlock, pointer, bytes,
                [&] { return backend_.MallocManaged(pointer, bytes, flags); });
}

cudaError_t AccountedCalls::Free(void* pointer) {
  return GiveBack(ResourceLedger::kDeviceBlock, pointer, [&] { return backend_.Free(pointer); });
}

cudaError_t AccountedCalls::HostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return Obtain(ResourceLedger::kPinnedBlock, pointer, bytes,
                [&] { return backend_.HostAlloc(pointer, bytes, flags); });
}

cudaError_t AccountedCalls::FreeHost(void* pointer) {
  return GiveBack(ResourceLedger::kPinnedBlock, pointer, [&] { return backend_.FreeHost(pointer); });
}

cudaError_t AccountedCalls::EventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return Obtain(ResourceLedger::kEvent, event, 0, [&] { return backend_.EventCreateWithFlags(event, flags); });
}

cudaError_t AccountedCalls::EventDestroy(cudaEvent_t event) {
  return GiveBack(ResourceLedger::kEvent, event, [&] { return backend_.EventDestroy(event); });
}

cudaError_t AccountedCalls::StreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return Obtain(ResourceLedger::kStream, stream, 0, [&] { return backend_.StreamCreateWithFlags(stream, flags); });
}

cudaError_t AccountedCalls::StreamDestroy(cudaStream_t stream) {
  return GiveBack(ResourceLedger::kStream, stream, [&] { return backend_.StreamDestroy(stream); });
}

CUresult AccountedCalls::CuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute == kHostNumaIdAttribute && !KnowsHostPages()) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = backend_.CuDeviceGetAttribute(value, attribute, device);
  const bool hidden = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED &&
                      TheLedger().Mapping() == MappingSupport::kNone;
  if (result == CUDA_SUCCESS && hidden) *value = 0;
  return result;
}

CUresult AccountedCalls::CuMemAddressReserve(CUdeviceptr* start, std::size_t bytes, std::size_t alignment,
                                             CUdeviceptr hint, unsigned long long flags) {
  if (TheLedger().Mapping() == MappingSupport::kNone) return CUDA_ERROR_NOT_SUPPORTED;
  const Unseen unseen;
  const CUresult result = backend_.CuMemAddressReserve(start, bytes, alignment, hint, flags);
  if (result == CUDA_SUCCESS) ThePageLedger().List(PageLedger::kReservation, {{*start, nullptr}});
  return result;
}

CUresult AccountedCalls::CuMemAddressFree(CUdeviceptr start, std::size_t bytes) {
  return GiveBackRange(PageLedger::kReservation, start, 1, [&] { return backend_.CuMemAddressFree(start, bytes); });
}

CUresult AccountedCalls::CuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                                     const CUmemAllocationProp* properties, unsigned long long flags) {
  if (properties == nullptr || (IsOnHost(properties->location) && !KnowsHostPages())) return CUDA_ERROR_INVALID_VALUE;
  if (!MayCreateAt(properties->location)) return CUDA_ERROR_NOT_SUPPORTED;
  const Unseen unseen;
  const PageLedger::Page page = PageLedger::Charge(properties->location, bytes);
  if (page == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult result = backend_.CuMemCreate(handle, bytes, properties, flags);
  if (result == CUDA_SUCCESS) ThePageLedger().List(PageLedger::kHandle, {{*handle, page}});
  return result;
}

CUresult AccountedCalls::CuMemRelease(CUmemGenericAllocationHandle handle) {
  return GiveBackRange(PageLedger::kHandle, handle, 1, [&] { return backend_.CuMemRelease(handle); });
}

CUresult AccountedCalls::CuMemMap(CUdeviceptr start, std::size_t bytes, std::size_t offset,
                                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  const Unseen unseen;
  const CUresult result = backend_.CuMemMap(start, bytes, offset, handle, flags);
  if (result == CUDA_SUCCESS) ThePageLedger().List(PageLedger::kMapping, {{start, ThePageLedger().PageOf(handle)}});
  return result;
}

CUresult AccountedCalls::CuMemUnmap(CUdeviceptr start, std::size_t bytes) {
  return GiveBackRange(PageLedger::kMapping, start, bytes, [&] { return backend_.CuMemUnmap(start, bytes); });
}

}  // namespace harness
