// The machine's devices, their memory and their errors.
#include <fmt/format.h>

#include <iterator>
#include <utility>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {
namespace {

constexpr std::size_t kMaxViolations = 1000;  // One fault in a loop must not exhaust memory.

template <typename Map, typename Predicate>
void EraseValuesIf(Map& map, Predicate predicate) {
  for (auto entry = map.begin(); entry != map.end();) {
    entry = predicate(entry->second) ? map.erase(entry) : std::next(entry);
  }
}

// The function itself is the layer's to give, on every back end.
cudaError_t AcceptLookup(const char* symbol, void** function, cudaDriverEntryPointQueryResult* found) {
  RefuseUnless(symbol != nullptr && function != nullptr);
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

}  // namespace

Machine::Machine(Scheduler& scheduler, int devices) : scheduler_(scheduler), heap_(devices) {
  for (int device = 0; device < devices; ++device) devices_.push_back(NewDevice(device));
}

Device Machine::NewDevice(int device) {
  const StreamPtr legacy = NewStream(device, /*blocking=*/false);
  legacy->legacy = true;
  return {legacy};
}

void Machine::Report(std::string violation) {
  if (violations_.size() < kMaxViolations) violations_.push_back(std::move(violation));
}

void Machine::Crash(std::string_view what, const void* address, cudaError_t error) {
  Report(fmt::format("{} on {} ({})", call_, what, address));
  throw Refusal{error};
}

std::vector<std::string> Machine::TakeViolations() { return std::exchange(violations_, {}); }

cudaError_t Machine::GetLastError() { return std::exchange(ThisThread().last_error, cudaSuccess); }

cudaError_t Machine::PeekAtLastError() { return ThisThread().last_error; }

cudaError_t Machine::GetDevice(int* device) {
  RefuseUnless(device != nullptr);
  *device = ThisThread().device;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t Machine::GetDriverEntryPointByVersion(const char* symbol, void** function, unsigned /*version*/,
                                                  unsigned long long /*flags*/,
                                                  cudaDriverEntryPointQueryResult* found) {
  return AcceptLookup(symbol, function, found);
}
#endif

#if CUDART_VERSION < 13000
cudaError_t Machine::GetDriverEntryPoint(const char* symbol, void** function, unsigned long long /*flags*/,
                                         cudaDriverEntryPointQueryResult* found) {
  return AcceptLookup(symbol, function, found);
}
#endif

cudaError_t Machine::SetDevice(int device) {
  RefuseUnless(device >= 0 && static_cast<std::size_t>(device) < devices_.size(), cudaErrorInvalidDevice);
  ThisThread().device = device;
  ThisThread().has_context = true;
  return cudaSuccess;
}

cudaError_t Machine::GetDeviceCount(int* count) {
  RefuseUnless(count != nullptr);
  *count = static_cast<int>(devices_.size());
  return cudaSuccess;
}

cudaError_t Machine::GetContextId(void* context, unsigned long long* id) {
  if (context != nullptr || id == nullptr) return cudaErrorInvalidValue;  // No call here hands out a context.
  if (!ThisThread().has_context) return cudaErrorDeviceUninitialized;
  *id = DeviceAt(ThisThread().device).legacy->queue->id;
  return cudaSuccess;
}

void Machine::RequireHealthy(int device) {
  ThisThread().has_context = true;
  const cudaError_t error = DeviceAt(device).sticky_error;
  RefuseUnless(error == cudaSuccess, error);
}

std::vector<Point> Machine::BusyEndsOn(int device) const {
  return scheduler_.BusyEnds([&](const Queue& queue) { return queue.device == device; });
}

void Machine::WaitForDevice(int device) {
  for (const Point& end : BusyEndsOn(device)) scheduler_.Wait(end);
}

void Machine::AbandonWork(int device) {
  for (const Point& end : BusyEndsOn(device)) scheduler_.Abandon(end.queue);
}

cudaError_t Machine::DeviceSynchronize() {
  const int device = ThisThread().device;
  RefuseCaptures(cudaErrorStreamCaptureUnsupported,
                 [&](const Capture& capture) { return capture.streams.front()->queue->device == device; });
  WaitForDevice(device);
  Scheduler::AcquireAllWork();
  RequireHealthy(device);
  return cudaSuccess;
}

cudaError_t Machine::DeviceReset() {
  const int device = ThisThread().device;
  AbandonWork(device);
  for (auto entry = captures_.begin(); entry != captures_.end();) {
    Capture& capture = entry++->second;
    if (capture.streams.front()->queue->device == device) DropCapture(capture);
  }
  EraseValuesIf(streams_, [&](const StreamPtr& stream) { return stream->queue->device == device; });
  EraseValuesIf(events_, [&](const Event& event) { return event.device == device; });
  EraseValuesIf(graphs_, [&](const Graph& graph) { return graph.device == device; });
  EraseValuesIf(executables_, [&](const Graph& graph) { return graph.device == device; });
  heap_.ReleaseAll(device);
  DeviceAt(device) = NewDevice(device);
  ThisThread().has_context = false;
  return cudaSuccess;
}

cudaError_t Machine::MemGetInfo(std::size_t* free, std::size_t* total) {
  RequireHealthy(ThisThread().device);
  if (free != nullptr) *free = heap_.FreeBytes(ThisThread().device);
  if (total != nullptr) *total = Heap::kDeviceBytes;
  return cudaSuccess;
}

cudaError_t Machine::AllocateBlock(void** pointer, std::size_t bytes, bool pinned) {
  RefuseUnless(pointer != nullptr);
  RequireHealthy(ThisThread().device);
  RefuseIfCaptureForbids();
  void* block = bytes != 0 ? heap_.Allocate(ThisThread().device, pinned, bytes) : nullptr;
  RefuseUnless(block != nullptr || bytes == 0, cudaErrorMemoryAllocation);
  *pointer = block;
  return cudaSuccess;
}

cudaError_t Machine::ReleaseBlock(void* pointer, bool pinned) {
  RequireHealthy(ThisThread().device);
  if (pointer == nullptr) return cudaSuccess;
  RefuseIfCaptureForbids();
  Block* block = heap_.Find(pointer);
  RefuseUnless(block != nullptr && block->start == pointer && block->serial != 0 && block->pinned == pinned);
  const std::uint64_t serial = block->serial;
  WaitForDevice(block->device);           // And no other, even for pinned memory that another device is using.
  RefuseUnless(block->serial == serial);  // Another thread freed it meanwhile.
  RequireHealthy(block->device);
  heap_.Release(*block);
  return cudaSuccess;
}

cudaError_t Machine::Malloc(void** pointer, std::size_t bytes) { return AllocateBlock(pointer, bytes, false); }

cudaError_t Machine::Free(void* pointer) { return ReleaseBlock(pointer, false); }

cudaError_t Machine::HostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  RefuseUnless((flags & ~unsigned{cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined}) == 0);
  return AllocateBlock(pointer, bytes, true);
}

cudaError_t Machine::MallocHost(void** pointer, std::size_t bytes) { return AllocateBlock(pointer, bytes, true); }

cudaError_t Machine::FreeHost(void* pointer) { return ReleaseBlock(pointer, true); }

cudaError_t Machine::PointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  RefuseUnless(attributes != nullptr);
  *attributes = {};
  const Block* block = heap_.Find(pointer);
  if (block == nullptr || !block->Holds(pointer, 1)) {
    attributes->type = cudaMemoryTypeUnregistered;
    attributes->device = cudaInvalidDeviceId;
    return cudaSuccess;
  }
  attributes->type = block->pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  attributes->device = block->device;
  attributes->devicePointer = const_cast<void*>(pointer);
  attributes->hostPointer = block->pinned ? attributes->devicePointer : nullptr;
  return cudaSuccess;
}

}  // namespace harness::simulated
