#include "stress/runtime/ledger.hpp"

#include <algorithm>

#include "stress/runtime/sanitizer.hpp"

namespace harness {

Ledger& TheLedger() {
  static auto* const ledger = new Ledger;
  return *ledger;
}

void Ledger::Restart(bool itemise_handles) {
  const UnseenLock lock(mutex_);
  itemise_handles_ = itemise_handles;
  ClearTallies();
  items_ = decltype(items_)();
  counts_ = {};
  device_bytes_.clear();
  pinned_bytes_ = 0;
  device_limit_ = pinned_limit_ = SIZE_MAX;
}

void Ledger::Tally(Kind kind, int change) {
  thread_local const std::size_t thread = threads_seen_.fetch_add(1, std::memory_order_relaxed);
  tallies_[thread % tallies_.size()].handles[kind].fetch_add(change, std::memory_order_relaxed);
}

std::size_t Ledger::Tallied(Kind kind) const {
  std::int64_t sum = 0;
  for (const ThreadTally& tally : tallies_) sum += tally.handles[kind].load(std::memory_order_relaxed);
  return static_cast<std::size_t>(std::max<std::int64_t>(sum, 0));
}

void Ledger::ClearTallies() {
  for (ThreadTally& tally : tallies_) {
    for (auto& count : tally.handles) count.store(0, std::memory_order_relaxed);
  }
}

std::size_t& Ledger::BytesCharged(const Item& item) {
  return item.kind == kPinnedBlock ? pinned_bytes_ : device_bytes_[item.device];
}

bool Ledger::Charge(const Item& item) {
  const UnseenLock lock(mutex_);
  const std::size_t limit = item.kind == kPinnedBlock ? pinned_limit_ : device_limit_;
  std::size_t& charged = BytesCharged(item);
  if (item.bytes > limit - std::min(charged, limit)) return false;
  charged += item.bytes;
  ++counts_[item.kind];
  return true;
}

void Ledger::RefundLocked(const Item& item) {
  BytesCharged(item) -= item.bytes;
  --counts_[item.kind];
}

void Ledger::Refund(const Item& item) {
  const UnseenLock lock(mutex_);
  RefundLocked(item);
}

void Ledger::List(const void* handle, const Item& item) {
  const UnseenLock lock(mutex_);
  items_.insert_or_assign(handle, item);
}

std::optional<Ledger::Item> Ledger::Unlist(const void* handle) {
  const UnseenLock lock(mutex_);
  const auto node = items_.extract(handle);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

void Ledger::ForgetDevice(int device) {
  const UnseenLock lock(mutex_);
  ClearTallies();
  for (auto entry = items_.begin(); entry != items_.end();) {
    if (entry->second.device == device) {
      RefundLocked(entry->second);
      entry = items_.erase(entry);
    } else {
      ++entry;
    }
  }
}

void Ledger::Limit(std::size_t device_bytes, std::size_t pinned_bytes) {
  const UnseenLock lock(mutex_);
  device_limit_ = device_bytes;
  pinned_limit_ = pinned_bytes;
}

void Ledger::ClampToLimit(int device, std::size_t* free, std::size_t* total) {
  const UnseenLock lock(mutex_);
  if (free != nullptr) *free = std::min(*free, device_limit_ - std::min(device_bytes_[device], device_limit_));
  if (total != nullptr) *total = std::min(*total, device_limit_);
}

Resources Ledger::Outstanding() {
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
