#include "stress/runtime/accounted_calls.hpp"

#include <string_view>

namespace harness {

int AccountedCalls::CurrentDevice() {
  int device = 0;
  // With no usable device, the call being accounted for is about to fail in the same way.
  return backend_.GetDevice(&device) == cudaSuccess ? device : 0;
}

template <typename Handle, typename Make>
cudaError_t AccountedCalls::Obtain(Ledger::Kind kind, Handle* handle, std::size_t bytes, Make make) {
  Ledger& ledger = TheLedger();
  if (!ledger.Itemises(kind)) {
    const cudaError_t error = make();
    if (error == cudaSuccess) ledger.Tally(kind, 1);
    return error;
  }
  const Ledger::Item item{kind, CurrentDevice(), bytes};
  if (!ledger.Charge(item)) return backend_.Fail(cudaErrorMemoryAllocation);
  const cudaError_t error = make();
  if (error == cudaSuccess && *handle != nullptr) {
    ledger.List(*handle, item);
  } else {
    ledger.Refund(item);
  }
  return error;
}

template <typename Destroy>
cudaError_t AccountedCalls::GiveBack(Ledger::Kind kind, const void* handle, Destroy destroy) {
  Ledger& ledger = TheLedger();
  if (!ledger.Itemises(kind)) {
    const cudaError_t error = destroy();
    if (error == cudaSuccess) ledger.Tally(kind, -1);
    return error;
  }
  // Unlisted first: once it is destroyed, another thread may be given the same handle.
  const auto item = ledger.Unlist(handle);
  const cudaError_t error = destroy();
  if (item && error == cudaSuccess) ledger.Refund(*item);
  if (item && error != cudaSuccess) ledger.List(handle, *item);
  return error;
}

cudaError_t AccountedCalls::Reroute(cudaError_t lookup, const char* symbol, void** function) {
  if (lookup != cudaSuccess) return lookup;
  const bool known = std::string_view(symbol) == "cuCtxGetId";
  *function = known ? reinterpret_cast<void*>(ContextIdEntryPoint) : nullptr;
  return known ? cudaSuccess : backend_.Fail(cudaErrorNotSupported);
}

cudaError_t AccountedCalls::DeviceReset() {
  const int device = CurrentDevice();
  const cudaError_t error = backend_.DeviceReset();
  if (error == cudaSuccess) TheLedger().ForgetDevice(device);
  return error;
}

cudaError_t AccountedCalls::MemGetInfo(std::size_t* free, std::size_t* total) {
  const cudaError_t error = backend_.MemGetInfo(free, total);
  if (error == cudaSuccess) TheLedger().ClampToLimit(CurrentDevice(), free, total);
  return error;
}

cudaError_t AccountedCalls::Malloc(void** pointer, std::size_t bytes) {
  return Obtain(Ledger::kDeviceBlock, pointer, bytes, [&] { return backend_.Malloc(pointer, bytes); });
}

cudaError_t AccountedCalls::Free(void* pointer) {
  return GiveBack(Ledger::kDeviceBlock, pointer, [&] { return backend_.Free(pointer); });
}

cudaError_t AccountedCalls::HostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return Obtain(Ledger::kPinnedBlock, pointer, bytes, [&] { return backend_.HostAlloc(pointer, bytes, flags); });
}

cudaError_t AccountedCalls::FreeHost(void* pointer) {
  return GiveBack(Ledger::kPinnedBlock, pointer, [&] { return backend_.FreeHost(pointer); });
}

cudaError_t AccountedCalls::EventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return Obtain(Ledger::kEvent, event, 0, [&] { return backend_.EventCreateWithFlags(event, flags); });
}

cudaError_t AccountedCalls::EventDestroy(cudaEvent_t event) {
  return GiveBack(Ledger::kEvent, event, [&] { return backend_.EventDestroy(event); });
}

cudaError_t AccountedCalls::StreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return Obtain(Ledger::kStream, stream, 0, [&] { return backend_.StreamCreateWithFlags(stream, flags); });
}

cudaError_t AccountedCalls::StreamDestroy(cudaStream_t stream) {
  return GiveBack(Ledger::kStream, stream, [&] { return backend_.StreamDestroy(stream); });
}

}  // namespace harness
