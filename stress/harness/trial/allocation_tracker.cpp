#include "stress/harness/trial/allocation_tracker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace stress {

std::string ToString(const Party& party) {
  return fmt::format("thread {}, stream {}, device {}", party.thread, party.stream, party.device);
}

void AllocationTracker::Record::Append(const char* operation, const Party& party, std::uint64_t stamp) {
  history[entries++ % kHistory] = {operation, party, Clock::now(), stamp};
}

AllocationTracker::Shard& AllocationTracker::ShardOf(std::uintptr_t address) {
  return shards_[(address * 0x9e3779b97f4a7c15) >> (64 - kShardBits)];
}

std::optional<Party> AllocationTracker::Allocated(std::uintptr_t address, std::size_t bytes, const Party& party,
                                                  std::uint64_t stamp) {
  Shard& shard = ShardOf(address);
  std::unique_lock lock(shard.mutex);
  Record& record = shard.records[address];
  const std::optional<Party> previous = record.entries > 0 ? std::optional(record.LastParty()) : std::nullopt;
  const bool was_live = std::exchange(record.live_bytes, bytes) != 0;
  const bool known_extent = bytes <= record.extent;
  record.Append("allocate", party, stamp);
  lock.unlock();

  if (was_live) {
    Finding finding("overlap", "a block that is still live was handed out again");
    finding.parties = {previous.value_or(party), party};
    throw Violation(WithHistory(std::move(finding), address));
  }
  if (!known_extent) ClaimExtent(address, bytes, party);
  return previous;
}

void AllocationTracker::ClaimExtent(std::uintptr_t address, std::size_t bytes, const Party& party) {
  const std::scoped_lock lock(extents_mutex_);
  extents_.erase(address);
  if (extents_.size() >= kMaxExtents) {  // Bounds a long run on a driver that seldom repeats an address.
    for (auto extent = extents_.begin(); extent != extents_.end();) ShrinkToLive(extent++);
  }

  auto next = extents_.lower_bound(address);
  if (next != extents_.begin()) --next;
  while (next != extents_.end() && next->first < address + bytes) {
    const auto other = next++;
    if (other->first + other->second <= address) continue;
    const std::optional<Party> owner = ShrinkToLive(other);
    if (!owner || other->first + other->second <= address) continue;
    Finding finding("overlap", fmt::format("the {} bytes handed out at {:#x} overlap a live block of {} bytes", bytes,
                                           address, other->second));
    finding.parties = {*owner, party};
    throw Violation(WithHistory(std::move(finding), other->first));
  }

  extents_[address] = bytes;
  Shard& shard = ShardOf(address);
  const std::scoped_lock shard_lock(shard.mutex);
  shard.records[address].extent = bytes;
}

// Cuts an extent down to what is in use and gives its user, or forgets the block. The caller holds extents_mutex_.
std::optional<Party> AllocationTracker::ShrinkToLive(Extents::iterator extent) {
  Shard& shard = ShardOf(extent->first);
  const std::scoped_lock lock(shard.mutex);
  Record& record = shard.records[extent->first];
  if (record.live_bytes == 0) {
    shard.records.erase(extent->first);
    extents_.erase(extent);
    return std::nullopt;
  }
  record.extent = extent->second = std::min(record.extent, record.live_bytes);
  return record.LastParty();
}

void AllocationTracker::Freeing(std::uintptr_t address, const char* operation, const Party& party) {
  Shard& shard = ShardOf(address);
  const std::scoped_lock lock(shard.mutex);
  Record& record = shard.records[address];
  record.live_bytes = 0;
  record.Append(operation, party);
}

void AllocationTracker::Note(std::uintptr_t address, const char* operation, const Party& party) {
  Shard& shard = ShardOf(address);
  const std::scoped_lock lock(shard.mutex);
  shard.records[address].Append(operation, party);
}

Finding AllocationTracker::Explain(Finding finding, std::uintptr_t address) {
  const std::scoped_lock lock(extents_mutex_);
  if (const auto after = extents_.upper_bound(address); after != extents_.begin()) {
    const auto [block, bytes] = *std::prev(after);
    if (address < block + bytes) address = block;
  }
  return WithHistory(std::move(finding), address);
}

Finding AllocationTracker::WithHistory(Finding finding, std::uintptr_t block) {
  finding.block = block;
  Shard& shard = ShardOf(block);
  const std::scoped_lock lock(shard.mutex);
  const auto found = shard.records.find(block);
  if (found == shard.records.end()) return finding;

  const Record& record = found->second;
  for (std::size_t i = record.entries - std::min(record.entries, kHistory); i < record.entries; ++i) {
    const Entry& entry = record.history[i % kHistory];
    const std::chrono::duration<double, std::milli> time = entry.time - start_;
    finding.history.push_back(fmt::format("{:.3f} ms: {} by {}", time.count(), entry.operation, ToString(entry.party)));
    if (entry.stamp != 0) finding.history.back() += fmt::format(", stamp {:#x}", entry.stamp);
  }
  // The latest user is often the other side of the race.
  if (std::find(finding.parties.begin(), finding.parties.end(), record.LastParty()) == finding.parties.end()) {
    finding.parties.push_back(record.LastParty());
  }
  return finding;
}

}  // namespace stress
