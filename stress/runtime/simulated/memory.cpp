// The machine's device, managed and pinned memory.
#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {

cudaError_t Machine::MemGetInfo(std::size_t* free, std::size_t* total) {
  RequireHealthy(Current());
  if (free != nullptr) *free = heap_.FreeBytes(Current().device);
  if (total != nullptr) *total = heap_.DeviceBytes();
  return cudaSuccess;
}

cudaError_t Machine::AllocateBlock(void** pointer, std::size_t bytes, cudaMemoryType type) {
  RefuseUnless(pointer != nullptr);
  RequireHealthy(Current());
  RefuseIfCaptureForbids();
  void* block = bytes != 0 ? heap_.Allocate(*Current().owner, type, bytes) : nullptr;
  RefuseUnless(block != nullptr || bytes == 0, cudaErrorMemoryAllocation);
  *pointer = block;
  return cudaSuccess;
}

cudaError_t Machine::ReleaseBlock(void* pointer, bool pinned) {
  RequireHealthy(Current());
  if (pointer == nullptr) return cudaSuccess;
  RefuseIfCaptureForbids();
  Block* block = heap_.Find(pointer);
  RefuseUnless(block != nullptr && block->start == pointer && block->serial != 0 && block->pinned == pinned);
  const std::uint64_t serial = block->serial;
  WaitFor(*block->context);               // And no other, even for pinned memory that another context is using.
  RefuseUnless(block->serial == serial);  // Another thread freed it meanwhile.
  RequireHealthy(*block->context);
  heap_.Release(*block);
  return cudaSuccess;
}

cudaError_t Machine::Malloc(void** pointer, std::size_t bytes) {
  return AllocateBlock(pointer, bytes, cudaMemoryTypeDevice);
}

cudaError_t Machine::MallocManaged(void** pointer, std::size_t bytes, unsigned flags) {
  RefuseUnless(bytes != 0 && (flags == cudaMemAttachGlobal || flags == cudaMemAttachHost));
  return AllocateBlock(pointer, bytes, cudaMemoryTypeManaged);
}

cudaError_t Machine::Free(void* pointer) { return ReleaseBlock(pointer, false); }

cudaError_t Machine::HostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  RefuseUnless((flags & ~unsigned{cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined}) == 0);
  return AllocateBlock(pointer, bytes, cudaMemoryTypeHost);
}

cudaError_t Machine::MallocHost(void** pointer, std::size_t bytes) {
  return AllocateBlock(pointer, bytes, cudaMemoryTypeHost);
}

cudaError_t Machine::FreeHost(void* pointer) { return ReleaseBlock(pointer, true); }

cudaError_t Machine::PointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  RefuseUnless(attributes != nullptr);
  *attributes = {};
  const auto describe = [&](bool pinned, bool managed, int device) {
    attributes->type = pinned ? cudaMemoryTypeHost : managed ? cudaMemoryTypeManaged : cudaMemoryTypeDevice;
    attributes->device = device;
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = pinned || managed ? attributes->devicePointer : nullptr;
  };
  if (const Block* block = heap_.Find(pointer); block != nullptr && block->Holds(pointer, 1)) {
    describe(block->pinned, block->managed, block->context->device);
  } else if (const Mapping* mapping = address_space_.Find(pointer)) {
    describe(mapping->page->on_host, /*managed=*/false, mapping->page->on_host ? 0 : mapping->page->location);
  } else {
    attributes->type = cudaMemoryTypeUnregistered;
    attributes->device = cudaInvalidDeviceId;
  }
  return cudaSuccess;
}

}  // namespace harness::simulated
