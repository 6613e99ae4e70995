#include "stress/runtime/resource_ledger.hpp"

#include <algorithm>

#include "stress/runtime/sanitizer.hpp"

namespace harness {

ResourceLedger& TheLedger() {
  static auto* const ledger = new ResourceLedger;
  return *ledger;
}

void ResourceLedger::Restart(bool itemise_handles) {
  const UnseenLock lock(mutex_);
  itemise_handles_ = itemise_handles;
  ClearTallies();
  items_ = decltype(items_)();
  contexts_.clear();
  counts_ = {};
  device_bytes_.clear();
  pinned_bytes_ = 0;
  device_limit_ = pinned_limit_ = SIZE_MAX;
  LimitMapping(MappingSupport::kFull);
  LimitDriverVersion(INT_MAX);
}

void ResourceLedger::Tally(Kind kind, int change) {
  thread_local const std::size_t thread = threads_seen_.fetch_add(1, std::memory_order_relaxed);
  tallies_[thread % tallies_.size()].handles[kind].fetch_add(change, std::memory_order_relaxed);
}

std::size_t ResourceLedger::Tallied(Kind kind) const {
  std::int64_t sum = 0;
  for (const ThreadTally& tally : tallies_) sum += tally.handles[kind].load(std::memory_order_relaxed);
  return static_cast<std::size_t>(std::max<std::int64_t>(sum, 0));
}

void ResourceLedger::ClearTallies() {
  for (ThreadTally& tally : tallies_) {
    for (auto& count : tally.handles) count.store(0, std::memory_order_relaxed);
  }
}

std::size_t& ResourceLedger::BytesCharged(const Item& item) {
  return item.kind == kPinnedBlock ? pinned_bytes_ : device_bytes_[item.device];
}

bool ResourceLedger::Charge(const Item& item) {
  const UnseenLock lock(mutex_);
  const std::size_t limit = item.kind == kPinnedBlock ? pinned_limit_ : device_limit_;
  std::size_t& charged = BytesCharged(item);
  if (item.bytes > limit - std::min(charged, limit)) return false;
  charged += item.bytes;
  ++counts_[item.kind];
  return true;
}

void ResourceLedger::RefundLocked(const Item& item) {
  BytesCharged(item) -= item.bytes;
  --counts_[item.kind];
}

void ResourceLedger::Refund(const Item& item) {
  const UnseenLock lock(mutex_);
  RefundLocked(item);
}

void ResourceLedger::List(const void* handle, const Item& item) {
  const UnseenLock lock(mutex_);
  const auto added = contexts_.find(item.context);
  const bool own = added != contexts_.end() && (added->second == ContextKind::kCreated || item.kind < kDeviceBlock);
  items_.insert_or_assign(handle, Item{item.kind, item.device, item.bytes, own ? item.context : nullptr});
}

std::optional<ResourceLedger::Item> ResourceLedger::Unlist(const void* handle) {
  const UnseenLock lock(mutex_);
  const auto node = items_.extract(handle);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

template <typename Predicate>
void ResourceLedger::ForgetLocked(Predicate matches) {
  for (auto entry = items_.begin(); entry != items_.end();) {
    if (matches(entry->second)) {
      RefundLocked(entry->second);
      entry = items_.erase(entry);
    } else {
      ++entry;
    }
  }
}

void ResourceLedger::AddContext(ContextHandle context, ContextKind kind) {
  const UnseenLock lock(mutex_);
  itemise_handles_ = true;
  contexts_.emplace(context, kind);
}

void ResourceLedger::ForgetContext(ContextHandle context) {
  const UnseenLock lock(mutex_);
  contexts_.erase(context);
  ForgetLocked([&](const Item& item) { return item.context == context; });
}

void ResourceLedger::ForgetPrimary(int device) {
  const UnseenLock lock(mutex_);
  ClearTallies();
  ForgetLocked([&](const Item& item) { return item.context == nullptr && item.device == device; });
}

void ResourceLedger::Limit(std::size_t device_bytes, std::size_t pinned_bytes) {
  const UnseenLock lock(mutex_);
  device_limit_ = device_bytes;
  pinned_limit_ = pinned_bytes;
}

void ResourceLedger::ClampToLimit(int device, std::size_t* free, std::size_t* total) {
  const UnseenLock lock(mutex_);
  if (free != nullptr) *free = std::min(*free, device_limit_ - std::min(device_bytes_[device], device_limit_));
  if (total != nullptr) *total = std::min(*total, device_limit_);
}

Resources ResourceLedger::Outstanding() {
  const UnseenLock lock(mutex_);
  Resources resources;
  resources.device_blocks = counts_[kDeviceBlock];
  for (const auto& [device, bytes] : device_bytes_) resources.device_bytes += bytes;
  resources.pinned_blocks = counts_[kPinnedBlock];
  resources.pinned_bytes = pinned_bytes_;
  resources.events = counts_[kEvent] + Tallied(kEvent);
  resources.streams = counts_[kStream] + Tallied(kStream);
  return resources;
}

}  // namespace harness
