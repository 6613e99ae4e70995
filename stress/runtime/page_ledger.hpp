// Which reservations, pages and mappings the program holds.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "stress/runtime/driver_types.hpp"
#include "stress/runtime/resource_ledger.hpp"

namespace harness {

/// None of them ends with a context. A page is charged to the ResourceLedger as a block is, for as long as a handle or
/// a mapping refers to it.
class PageLedger {
 public:
  /// The last copy refunds the charge.
  using Page = std::shared_ptr<const ResourceLedger::Item>;
  enum Kind : std::uint8_t { kReservation, kHandle, kMapping };
  /// By first address, or by handle. A reservation has no page.
  using Entries = std::map<CUdeviceptr, Page>;

  /// Null if the page would exceed a limit.
  static Page Charge(const CUmemLocation& location, std::size_t bytes);

  void List(Kind kind, Entries entries);
  /// Those whose key is one of the `count` from `first` on.
  Entries Unlist(Kind kind, CUdeviceptr first, std::size_t count);
  Page PageOf(CUmemGenericAllocationHandle handle);
  Page PageAt(const void* address);

  void Clear();
  void AddCounts(Resources& resources);

 private:
  std::mutex mutex_;
  std::array<Entries, 3> entries_;  // By Kind. Guarded by mutex_.
};

/// Never destroyed, because allocators free memory while the process exits.
PageLedger& ThePageLedger();

}  // namespace harness
