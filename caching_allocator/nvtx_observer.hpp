// Shows an allocator's work in Nsight Systems. It needs the toolkit's NVTX headers, which no other header does.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>

#include "observer.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Puts a mark on the calling thread's row for each event, in the domain `caching_allocator`. Its payload is the size.
///
///     allocator.AddObserver(std::make_shared<caching_allocator::NvtxObserver>());
class NvtxObserver : public Observer {
 public:
  void OnAllocate(const BlockEvent& block) override { Mark("allocate", block, block.pointer, block.requested_bytes); }
  void OnFree(const BlockEvent& block) override { Mark("free", block, block.pointer, block.requested_bytes); }
  void OnReserve(const DriverEvent& memory) override { Mark("reserve", memory, memory.pointer, memory.bytes); }
  void OnRelease(const DriverEvent& memory) override { Mark("release", memory, memory.pointer, memory.bytes); }
  void OnFailure(const FailureEvent& request) override { Mark("failure", request, nullptr, request.requested_bytes); }

 private:
  template <typename Event>
  void Mark(const char* action, const Event& event, void* pointer, std::size_t bytes) const {
    std::array<char, 96> text{};
    (void)std::snprintf(text.data(), text.size(), "%s %s %p, device %d", NameOf(event.memory), action, pointer,
                        event.device);
    nvtxEventAttributes_t mark{};
    mark.version = NVTX_VERSION;
    mark.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    mark.messageType = NVTX_MESSAGE_TYPE_ASCII;
    mark.message.ascii = text.data();
    mark.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
    mark.payload.ullValue = bytes;
    nvtxDomainMarkEx(domain_, &mark);
  }

  nvtxDomainHandle_t domain_ = nvtxDomainCreateA("caching_allocator");
};

CACHING_ALLOCATOR_END_NAMESPACE
