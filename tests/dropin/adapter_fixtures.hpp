// For the tests that run on every adapter.
#pragma once

#include <optional>
#include <vector>

#include "stress/harness/scenarios/any_adapter.hpp"
#include "tests/allocator/fixtures.hpp"
#include "tests/runtime/context_fixtures.hpp"

namespace adapters_test {

using allocator_test::UncappedOptions;
using caching_allocator::Memory;
using harness::Gate;
using stress::adapted::Adapter;
using stress::adapted::Caches;
using stress::adapted::Lease;
using test::Stream;

inline constexpr std::size_t kLeaseBytes = 1024;

/// On a GPU it leaves out managed memory, since the driver may wait for a gated stream to make or move such pages.
inline std::vector<Adapter> AdaptersToGate() {
  std::vector<Adapter> adapters;
  for (const Adapter& adapter : stress::adapted::AllAdapters()) {
    if (test::IsSimulated() || adapter.memory != Memory::kManaged) adapters.push_back(adapter);
  }
  return adapters;
}

inline caching_allocator::AllocatorBase& CacheOf(Caches& caches, Memory memory) {
  if (memory == Memory::kDevice) return caches.device;
  if (memory == Memory::kPinned) return caches.host;
  return caches.managed;
}

/// Whether the stream can get this block, which it does within as many allocations as there are cached blocks.
inline bool IsOffered(Caches& caches, Memory memory, const void* block, cudaStream_t stream) {
  std::vector<void*> taken(CacheOf(caches, memory).cached_blocks.size());
  for (void*& pointer : taken) {
    REQUIRE_CUDA(memory == Memory::kDevice   ? caches.device.DeviceAllocate(&pointer, kLeaseBytes, stream)
                 : memory == Memory::kPinned ? caches.host.HostAllocate(&pointer, kLeaseBytes, stream)
                                             : caches.managed.ManagedAllocate(&pointer, kLeaseBytes, stream));
  }
  for (void* pointer : taken) REQUIRE_CUDA(CacheOf(caches, memory).FreeAsync(pointer, stream));
  return std::find(taken.begin(), taken.end(), block) != taken.end();
}

}  // namespace adapters_test
