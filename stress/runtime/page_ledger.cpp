#include "stress/runtime/page_ledger.hpp"

#include <iterator>

#include "stress/runtime/sanitizer.hpp"

namespace harness {

PageLedger& ThePageLedger() {
  static auto* const ledger = new PageLedger;
  return *ledger;
}

PageLedger::Page PageLedger::Charge(const CUmemLocation& location, std::size_t bytes) {
  const bool on_host = IsOnHost(location);
  const ResourceLedger::Item item{on_host ? ResourceLedger::kPinnedBlock : ResourceLedger::kDeviceBlock,
                                  on_host ? 0 : location.id, bytes};
  if (!TheLedger().Charge(item)) return nullptr;
  return {new ResourceLedger::Item(item), [](const ResourceLedger::Item* charged) {
            TheLedger().Refund(*charged);
            delete charged;
          }};
}

void PageLedger::List(Kind kind, Entries entries) {
  const UnseenLock lock(mutex_);
  entries_[kind].merge(entries);
}

PageLedger::Entries PageLedger::Unlist(Kind kind, CUdeviceptr first, std::size_t count) {
  const UnseenLock lock(mutex_);
  Entries& listed = entries_[kind];
  Entries taken;
  for (auto next = listed.lower_bound(first); next != listed.end() && next->first - first < count;) {
    taken.insert(listed.extract(next++));
  }
  return taken;
}

PageLedger::Page PageLedger::PageOf(CUmemGenericAllocationHandle handle) {
  const UnseenLock lock(mutex_);
  const auto found = entries_[kHandle].find(handle);
  return found != entries_[kHandle].end() ? found->second : nullptr;
}

PageLedger::Page PageLedger::PageAt(const void* address) {
  const UnseenLock lock(mutex_);
  const auto wanted = reinterpret_cast<CUdeviceptr>(address);
  const auto after = entries_[kMapping].upper_bound(wanted);
  if (after == entries_[kMapping].begin()) return nullptr;
  const auto& [start, page] = *std::prev(after);
  return page != nullptr && wanted - start < page->bytes ? page : nullptr;
}

void PageLedger::Clear() {
  const UnseenLock lock(mutex_);
  entries_ = {};
}

void PageLedger::AddCounts(Resources& resources) {
  const UnseenLock lock(mutex_);
  resources.reservations += entries_[kReservation].size();
  resources.page_handles += entries_[kHandle].size();
  resources.mappings += entries_[kMapping].size();
}

}  // namespace harness
