// The work that streams do: kernels, copies, fills, host functions and gates.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/simulated/dma.hpp"
#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {
namespace {

constexpr std::uint64_t kLaunchNanoseconds = 3000;

std::uint64_t CopyNanoseconds(std::size_t bytes) {
  constexpr std::uint64_t kBytesPerNanosecond = 20;
  return 2 * kLaunchNanoseconds + bytes / kBytesPerNanosecond;
}

void CheckStamp(const Kernel& kernel) {
  const std::uint64_t* begin = kernel.words;
  const std::uint64_t* end = begin + kernel.word_count;
  std::uint64_t found = kernel.stamp;  // Each word is read once, since the CPU may be writing it.
  const std::uint64_t* bad =
      std::find_if(begin, end, [&](std::uint64_t word) { return (found = word) != kernel.stamp; });
  if (bad == end || kernel.report->count++ != 0) return;
  *kernel.report = {1, reinterpret_cast<std::uintptr_t>(bad), kernel.stamp, found};
}

}  // namespace

Machine::Access Machine::ResolveInBlock(const void* pointer, std::size_t bytes, cudaError_t error) {
  const Block* block = heap_.Find(pointer);
  if (block == nullptr) Crash("memory that CUDA did not allocate", pointer, error);
  if (block->serial == 0) Crash("released memory", pointer, error);
  if (!block->Holds(pointer, bytes)) Crash("a range that overruns its block", pointer, error);
  return {pointer, block, block->serial};
}

Machine::Access Machine::ResolveInPages(const void* pointer, std::size_t bytes, cudaError_t error,
                                        const std::function<bool(const Mapping&)>& admits) {
  const std::vector<Mapping*> mappings = address_space_.Under(reinterpret_cast<std::uintptr_t>(pointer), bytes);
  if (mappings.empty()) Crash("released memory", pointer, error);
  for (const Mapping* mapping : mappings) {
    if (!admits(*mapping)) Crash("a page that its device has no access to", pointer, error);
  }
  return {pointer, nullptr, heap_.LastSerial(), bytes};
}

Machine::Access Machine::ResolveForCopy(const void* pointer, std::size_t bytes, const Context& context,
                                        bool may_be_pageable) {
  if (address_space_.Contains(pointer)) {
    // As with blocks, the driver can have a page's own device make the copy, but only for a device that could be a
    // peer.
    return ResolveInPages(pointer, bytes, cudaErrorInvalidValue, [&](const Mapping& mapping) {
      const Page& page = *mapping.page;
      return mapping.Admits(context.device) ||
             (!page.on_host && mapping.Admits(page.location) && CanReach(context.device, page.location));
    });
  }
  if (may_be_pageable && heap_.Find(pointer) == nullptr) return {pointer};
  return ResolveInBlock(pointer, bytes, cudaErrorInvalidValue);
}

Machine::Access Machine::ResolveForKernel(const void* pointer, std::size_t bytes, const Context& context) {
  if (bytes == 0) return {};
  if (address_space_.Contains(pointer)) {
    return ResolveInPages(pointer, bytes, cudaErrorIllegalAddress,
                          [&](const Mapping& mapping) { return mapping.Admits(context.device); });
  }
  const Access access = ResolveInBlock(pointer, bytes, cudaErrorIllegalAddress);
  if (!access.block->IsShared() && access.block->context != context.owner) {
    const bool same_device = access.block->context->device == context.device;
    Crash(same_device ? "another context's memory" : "another device's memory", pointer, cudaErrorIllegalAddress);
  }
  return access;
}

bool Machine::IsReleased(const Access& access) {
  if (access.IsPageable()) return false;
  if (access.block != nullptr) return access.block->serial != access.serial;
  const auto mappings = address_space_.Under(reinterpret_cast<std::uintptr_t>(access.pointer), access.mapped_bytes);
  return mappings.empty() || std::any_of(mappings.begin(), mappings.end(),
                                         [&](const Mapping* mapping) { return mapping->serial > access.serial; });
}

bool Machine::StillAllocated(std::initializer_list<Access> accesses) {
  const auto* released =
      std::find_if(accesses.begin(), accesses.end(), [this](const Access& access) { return IsReleased(access); });
  if (released == accesses.end()) return true;
  Report(fmt::format("work ran on released memory ({})", released->pointer));
  return false;
}

cudaError_t Machine::Launch(cudaStream_t stream, const Kernel& kernel) {
  if (IsDefaultStream(stream)) Bind();
  const StreamPtr on = UseStream(stream);
  const Context& context = on->Home();
  const Access data = ResolveForKernel(kernel.words, kernel.word_count * sizeof(std::uint64_t), context);
  const Access report = ResolveForKernel(kernel.report, kernel.report != nullptr ? sizeof(Mismatch) : 0, context);

  const auto start = [this, kernel, data, &context] {
    if (kernel.crashes) Fault(context);
    if (kernel.writes && StillAllocated({data})) std::fill_n(kernel.words, kernel.word_count, kernel.stamp);
  };
  const auto finish = [this, kernel, data, report] {
    if (kernel.report != nullptr && StillAllocated({data, report})) CheckStamp(kernel);
  };
  // Two steps, so that the work of other streams can come between them.
  Issue(*on, {{}, start, kLaunchNanoseconds});
  Continue(*on, {{}, finish, kernel.hold_nanoseconds});
  return cudaSuccess;
}

cudaError_t Machine::MemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                                 cudaStream_t stream) {
  const StreamPtr on = UseStream(stream);
  if (bytes == 0) return cudaSuccess;
  RefuseUnless(to != nullptr && from != nullptr);
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  const Access target = ResolveForCopy(to, bytes, on->Home(), !to_device);
  const Access source = ResolveForCopy(from, bytes, on->Home(), !from_device);

  // The driver is done with pageable memory when the call returns: it stages a source, and waits for a target.
  std::vector<std::byte> staged;
  if (source.IsPageable() && on->capture == nullptr) {
    staged.assign(static_cast<const std::byte*>(from), static_cast<const std::byte*>(from) + bytes);
  }
  auto copy = [this, to, bytes, target, source, staged = std::move(staged)] {
    if (StillAllocated({target, source})) DmaCopy(to, staged.empty() ? source.pointer : staged.data(), bytes);
  };
  Issue(*on, {{}, std::move(copy), CopyNanoseconds(bytes)});
  return target.IsPageable() && on->capture == nullptr ? Synchronize(EndOf(on->queue)) : cudaSuccess;
}

cudaError_t Machine::Memcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  MemcpyAsync(to, from, bytes, kind, cudaStreamLegacy);
  return StreamSynchronize(cudaStreamLegacy);
}

cudaError_t Machine::MemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  const StreamPtr on = UseStream(stream);
  if (bytes == 0) return cudaSuccess;
  RefuseUnless(to != nullptr);
  const Access target = ResolveForCopy(to, bytes, on->Home(), /*may_be_pageable=*/false);
  // Unlike a copy or a kernel, a fill must stay within one host page.
  const Mapping* first = address_space_.Find(to);
  RefuseUnless(first == nullptr || !first->page->on_host ||
               bytes <= first->End() - reinterpret_cast<std::uintptr_t>(to));
  const auto fill = [this, to, value, bytes, target] {
    if (StillAllocated({target})) DmaFill(to, value, bytes);
  };
  Issue(*on, {{}, fill, kLaunchNanoseconds});
  return cudaSuccess;
}

cudaError_t Machine::LaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  RefuseUnless(function != nullptr);
  Issue(*UseStream(stream), {{}, [function, data] { function(data); }, kLaunchNanoseconds, /*on_host=*/true});
  return cudaSuccess;
}

QueuePtr Machine::CloseGate(cudaStream_t stream) {
  if (IsDefaultStream(stream)) Bind();
  const StreamPtr on = UseStream(stream);
  auto gate = std::make_shared<Queue>();  // Of no context, and forever one step short until it is abandoned.
  gate->issued = 1;
  Issue(*on, {EndOf(gate), nullptr});
  return gate;
}

}  // namespace harness::simulated
