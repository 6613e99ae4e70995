// Reserved ranges of addresses, and the pages mapped into them. Methods throw a Refusal where the driver would fail.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "stress/runtime/driver_types.hpp"
#include "stress/runtime/simulated/heap.hpp"

namespace harness::simulated {

using DeviceSet = std::bitset<64>;

/// What one cuMemCreate makes. It belongs to no context, and takes up memory while a handle or a mapping refers to it.
struct Page {
  Page(Heap& from, bool host, int where, std::size_t size);
  ~Page() { heap.Refund(location, on_host, bytes); }
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  Heap& heap;
  bool on_host;
  int location;  // A NUMA node or a device.
  std::size_t bytes;
};

struct Mapping {
  std::uintptr_t start = 0;
  std::shared_ptr<const Page> page;
  std::uint64_t serial = 0;  // From the same series as those of blocks.
  DeviceSet devices = {};    // That have access.
  bool host_access = false;

  [[nodiscard]] std::uintptr_t End() const { return start + page->bytes; }
  [[nodiscard]] bool Admits(int device) const { return devices.test(static_cast<std::size_t>(device)); }
  void Apply(const CUmemAccessDesc& grant);
};

/// The addresses are the host's own, and cost nothing until touched. The CPU faults on those where no page is mapped.
/// Unlike the driver's, a page has one mapping at a time, and its contents end with that mapping.
class AddressSpace {
 public:
  static constexpr std::size_t kGranularity = std::size_t{2} << 20U;

  explicit AddressSpace(Heap& heap) : heap_(heap) {}
  ~AddressSpace();
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;

  std::uintptr_t Reserve(std::size_t bytes, std::size_t alignment);
  void Free(std::uintptr_t start, std::size_t bytes);
  CUmemGenericAllocationHandle Create(bool on_host, int location, std::size_t bytes);
  void Release(CUmemGenericAllocationHandle handle);
  void Map(std::uintptr_t start, std::size_t bytes, CUmemGenericAllocationHandle handle);
  void Unmap(std::uintptr_t start, std::size_t bytes);

  /// Whether the address lies in a reservation, even one that has been freed.
  [[nodiscard]] bool Contains(const void* pointer) const;
  Mapping* Find(const void* pointer);
  /// The mappings under a range, in order. Empty if any of its bytes has none.
  std::vector<Mapping*> Under(std::uintptr_t start, std::size_t bytes);
  /// As Under, but refuses unless the range is made up of whole mappings.
  std::vector<Mapping*> Exactly(std::uintptr_t start, std::size_t bytes);

 private:
  /// A freed one is kept for reuse, so that work on its addresses is still reported.
  struct Reservation {
    std::size_t capacity = 0;
    std::size_t bytes = 0;  // Zero once freed.
  };

  [[nodiscard]] bool AnyMappingIn(std::uintptr_t start, std::size_t bytes) const;

  Heap& heap_;
  std::map<std::uintptr_t, Reservation, std::greater<>> reservations_;  // By start.
  std::map<std::uintptr_t, Mapping, std::greater<>> mappings_;          // By start.
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<const Page>> handles_;
};

}  // namespace harness::simulated
