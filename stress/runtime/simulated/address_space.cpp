#include "stress/runtime/simulated/address_space.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "stress/runtime/simulated/bare_addresses.hpp"
#include "stress/runtime/simulated/objects.hpp"

namespace harness::simulated {
namespace {

constexpr long kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

bool IsWholePages(std::size_t bytes) { return bytes != 0 && bytes % AddressSpace::kGranularity == 0; }

// These two go past the sanitizers, which would work through the shadow of hundreds of gigabytes.
void ReturnAddresses(std::uintptr_t start, std::size_t bytes) {
  if (bytes != 0 && !BareAddresses::InUse()) syscall(SYS_munmap, start, bytes);
}

std::uintptr_t TakeAddresses(std::size_t bytes, std::size_t alignment) {
  if (BareAddresses::InUse()) {
    const std::uintptr_t start = BareAddresses::Take(bytes, alignment);
    RefuseUnless(start != 0, cudaErrorMemoryAllocation);
    return start;
  }
  RefuseUnless(bytes <= SIZE_MAX - alignment, cudaErrorMemoryAllocation);
  const long taken = syscall(SYS_mmap, 0L, bytes + alignment, long{PROT_NONE}, kAnonymous, -1L, 0L);
  RefuseUnless(taken != -1, cudaErrorMemoryAllocation);
  const auto first = static_cast<std::uintptr_t>(taken);
  const std::size_t lead = (alignment - first % alignment) % alignment;
  ReturnAddresses(first, lead);
  ReturnAddresses(first + lead + bytes, alignment - lead);
  return first + lead;
}

// In the sanitizers' sight, so that they forget the range's past along with its contents.
void Replace(std::uintptr_t start, std::size_t bytes, int protection) {
  if (BareAddresses::InUse()) return;
  void* const address = reinterpret_cast<void*>(start);
  RefuseUnless(mmap(address, bytes, protection, kAnonymous | MAP_FIXED, -1, 0) == address, cudaErrorMemoryAllocation);
  madvise(address, bytes, MADV_NOHUGEPAGE);  // Or touching one word could cost 2 MiB.
}

}  // namespace

Page::Page(Heap& from, bool host, int where, std::size_t size)
    : heap(from), on_host(host), location(where), bytes(size) {
  RefuseUnless(heap.Charge(location, on_host, bytes), cudaErrorMemoryAllocation);
}

void Mapping::Apply(const CUmemAccessDesc& grant) {
  const bool allowed = grant.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
  if (IsOnHost(grant.location)) {
    host_access = allowed;
  } else {
    devices.set(static_cast<std::size_t>(grant.location.id), allowed);
  }
}

AddressSpace::~AddressSpace() {
  for (const auto& [start, reservation] : reservations_) ReturnAddresses(start, reservation.capacity);
}

std::uintptr_t AddressSpace::Reserve(std::size_t bytes, std::size_t alignment) {
  RefuseUnless(IsWholePages(bytes) && (alignment & (alignment - 1)) == 0);
  alignment = std::max(alignment, kGranularity);
  for (auto& [start, reservation] : reservations_) {
    if (reservation.bytes != 0 || reservation.capacity < bytes || start % alignment != 0) continue;
    reservation.bytes = bytes;
    return start;
  }
  return reservations_.emplace(TakeAddresses(bytes, alignment), Reservation{bytes, bytes}).first->first;
}

void AddressSpace::Free(std::uintptr_t start, std::size_t bytes) {
  const auto found = reservations_.find(start);
  RefuseUnless(found != reservations_.end() && bytes != 0 && found->second.bytes == bytes);
  RefuseUnless(!AnyMappingIn(start, bytes));
  found->second.bytes = 0;
}

CUmemGenericAllocationHandle AddressSpace::Create(bool on_host, int location, std::size_t bytes) {
  RefuseUnless(IsWholePages(bytes));
  return handles_.emplace(heap_.NewSerial(), std::make_shared<Page>(heap_, on_host, location, bytes)).first->first;
}

void AddressSpace::Release(CUmemGenericAllocationHandle handle) { RefuseUnless(handles_.erase(handle) == 1); }

void AddressSpace::Map(std::uintptr_t start, std::size_t bytes, CUmemGenericAllocationHandle handle) {
  const auto page = handles_.find(handle);
  const auto reservation = reservations_.lower_bound(start);
  RefuseUnless(page != handles_.end() && page->second->bytes == bytes && start % kGranularity == 0);
  RefuseUnless(reservation != reservations_.end() && start - reservation->first + bytes <= reservation->second.bytes);
  RefuseUnless(!AnyMappingIn(start, bytes));
  RefuseUnless(page->second.use_count() == 1, cudaErrorNotSupported);
  Replace(start, bytes, PROT_READ | PROT_WRITE);
  mappings_.emplace(start, Mapping{start, page->second, heap_.NewSerial()});
}

void AddressSpace::Unmap(std::uintptr_t start, std::size_t bytes) {
  const std::vector<Mapping*> mappings = Exactly(start, bytes);
  Replace(start, bytes, PROT_NONE);
  for (const Mapping* mapping : mappings) mappings_.erase(std::uintptr_t{mapping->start});
}

bool AddressSpace::Contains(const void* pointer) const {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  const auto found = reservations_.lower_bound(address);
  return found != reservations_.end() && address - found->first < found->second.capacity;
}

bool AddressSpace::AnyMappingIn(std::uintptr_t start, std::size_t bytes) const {
  const auto last = mappings_.lower_bound(start + bytes - 1);
  return last != mappings_.end() && last->second.End() > start;
}

Mapping* AddressSpace::Find(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  const auto found = mappings_.lower_bound(address);
  return found != mappings_.end() && address < found->second.End() ? &found->second : nullptr;
}

std::vector<Mapping*> AddressSpace::Under(std::uintptr_t start, std::size_t bytes) {
  std::vector<Mapping*> mappings;
  for (std::uintptr_t next = start; next - start < bytes; next = mappings.back()->End()) {
    mappings.push_back(Find(reinterpret_cast<const void*>(next)));
    if (mappings.back() == nullptr) return {};
  }
  return mappings;
}

std::vector<Mapping*> AddressSpace::Exactly(std::uintptr_t start, std::size_t bytes) {
  std::vector<Mapping*> mappings = Under(start, bytes);
  RefuseUnless(!mappings.empty() && mappings.front()->start == start && mappings.back()->End() == start + bytes);
  return mappings;
}

}  // namespace harness::simulated
