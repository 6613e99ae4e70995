#include "stress/harness/trial/allocation_tracker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace stress {

std::string ToString(const Party& party) {
  return fmt::format("thread {}, stream {}, device {}{}", party.thread, party.stream, party.device,
                     party.graph != 0 ? fmt::format(", graph {}", party.graph) : "");
}

std::vector<AllocationTracker::Entry> AllocationTracker::Record::History() const {
  std::vector<Entry> kept;
  for (std::size_t i = entries - std::min(entries, kHistory); i < entries; ++i) kept.push_back(history[i % kHistory]);
  return kept;
}

void AllocationTracker::Record::Inherit(const Record& earlier) {
  const std::vector<Entry> own = History();
  const std::vector<Entry> other = earlier.History();
  std::vector<Entry> both;
  std::merge(other.begin(), other.end(), own.begin(), own.end(), std::back_inserter(both),
             [](const Entry& left, const Entry& right) { return left.time < right.time; });
  entries = 0;
  for (const Entry& entry : both) Append(entry);
}

AllocationTracker::Shard& AllocationTracker::ShardOf(std::uintptr_t address) {
  return shards_[(address * 0x9e3779b97f4a7c15) >> (64 - kShardBits)];
}

Reuse AllocationTracker::Allocated(std::uintptr_t address, std::size_t bytes, const Party& party, std::uint64_t stamp) {
  Shard& shard = ShardOf(address);
  std::unique_lock lock(shard.mutex);
  Record& record = shard.records[address];
  const std::optional<Entry> last_here = record.used_bytes != 0 ? std::optional(record.Last()) : std::nullopt;
  const bool was_live = std::exchange(record.live_bytes, bytes) != 0;
  const bool known_extent = bytes <= record.extent;
  const auto has_let_go = [&](const Party& keeper) { return !last_here || !GraphLives(keeper.graph); };
  record.keepers.erase(std::remove_if(record.keepers.begin(), record.keepers.end(), has_let_go), record.keepers.end());
  const std::vector<Party> keepers = record.keepers;
  record.used_bytes = bytes;
  record.Append({address, "allocate", party, Clock::now(), stamp});
  lock.unlock();

  if (was_live) {
    Finding finding("overlap", "a block that is still live was handed out again");
    finding.parties = {last_here ? last_here->party : party, party};
    throw Violation(WithHistory(std::move(finding), address));
  }
  const std::vector<Record> displaced = known_extent ? std::vector<Record>() : ClaimExtent(address, bytes, party);
  Reuse reuse = TakeOver(address, last_here, displaced);
  CheckKeepers(address, party, keepers);
  for (const Record& other : displaced) CheckKeepers(address, party, other.keepers);
  reuse.borrowed = reuse.previous && reuse.previous->graph != party.graph && GraphLives(reuse.previous->graph);
  reuse.by_body = reuse.borrowed && (IsBody(party.graph) || IsBody(reuse.previous->graph));
  return reuse;
}

void AllocationTracker::CheckKeepers(std::uintptr_t address, const Party& party, const std::vector<Party>& keepers) {
  for (const Party& keeper : keepers) {
    const char* objection = WhyKeptFrom(keeper.graph, party.graph);
    if (objection == nullptr) continue;
    Finding finding("overlap", objection);
    finding.parties = {keeper, party};
    throw Violation(WithHistory(std::move(finding), address));
  }
}

// Null if the taker may have what the keeper has freed.
const char* AllocationTracker::WhyKeptFrom(std::uint32_t keeper, std::uint32_t taker) {
  constexpr const char* kBeyond = "a block of a graph that still lives was handed out beyond that graph and its set";
  constexpr const char* kBeside = "a block of a conditional body was handed to one that may run at the same time";
  const std::scoped_lock lock(graphs_mutex_);
  const auto kept = live_graphs_.find(keeper);
  if (keeper == taker || kept == live_graphs_.end()) return nullptr;
  const auto taking = live_graphs_.find(taker);
  if (taking == live_graphs_.end()) return kBeyond;
  const LiveGraph& from = kept->second;
  const LiveGraph& to = taking->second;
  if (from.parent == taker || to.parent == keeper) return nullptr;
  if (from.parent != 0 && from.parent == to.parent) return to.earlier.count(keeper) != 0 ? nullptr : kBeside;
  return from.set && from.set == to.set ? nullptr : kBeyond;
}

std::uint32_t AllocationTracker::NewGraph(std::optional<std::uint64_t> set) {
  const std::scoped_lock lock(graphs_mutex_);
  live_graphs_[++last_graph_].set = set;
  return last_graph_;
}

std::uint32_t AllocationTracker::NewBody(std::uint32_t parent, std::set<std::uint32_t> earlier) {
  const std::scoped_lock lock(graphs_mutex_);
  LiveGraph& body = live_graphs_[++last_graph_];
  body.parent = parent;
  body.earlier = std::move(earlier);
  live_graphs_.at(parent).bodies.push_back(last_graph_);
  return last_graph_;
}

void AllocationTracker::DestroyingGraph(std::uint32_t graph) {
  const std::scoped_lock lock(graphs_mutex_);
  for (const std::uint32_t body : live_graphs_.at(graph).bodies) live_graphs_.erase(body);
  live_graphs_.erase(graph);
}

bool AllocationTracker::IsBody(std::uint32_t graph) {
  const std::scoped_lock lock(graphs_mutex_);
  const auto found = live_graphs_.find(graph);
  return found != live_graphs_.end() && found->second.parent != 0;
}

bool AllocationTracker::GraphLives(std::uint32_t graph) {
  if (graph == 0) return false;  // Spares the other scenarios a lock that all threads share.
  const std::scoped_lock lock(graphs_mutex_);
  return live_graphs_.count(graph) != 0;
}

// Gives the records of the freed blocks whose latest use the new one overlaps, the latest first.
std::vector<AllocationTracker::Record> AllocationTracker::ClaimExtent(std::uintptr_t address, std::size_t bytes,
                                                                      const Party& party) {
  const std::scoped_lock lock(extents_mutex_);
  extents_.erase(address);
  if (extents_.size() >= kMaxExtents) {  // Bounds a long run on a driver that seldom repeats an address.
    for (auto extent = extents_.begin(); extent != extents_.end();) ShrinkToLive(extent++);
  }

  std::vector<Record> displaced;
  for (auto next = FirstEndingAfter(address); next != extents_.end() && next->first < address + bytes;) {
    const std::uintptr_t start = next->first;
    const Record other = ShrinkToLive(next++);
    if (other.live_bytes != 0 && start + other.extent > address) {
      Finding finding("overlap", fmt::format("the {} bytes handed out at {:#x} overlap a live block of {} bytes", bytes,
                                             address, other.extent));
      finding.parties = {other.Last().party, party};
      throw Violation(WithHistory(std::move(finding), start));
    }
    if (other.live_bytes == 0 && other.used_bytes != 0 && start + other.used_bytes > address)
      displaced.push_back(other);
  }
  std::sort(displaced.begin(), displaced.end(),
            [](const Record& left, const Record& right) { return left.Last().time > right.Last().time; });

  extents_[address] = bytes;
  Shard& shard = ShardOf(address);
  const std::scoped_lock shard_lock(shard.mutex);
  shard.records[address].extent = bytes;
  return displaced;
}

// The latest user is the likeliest to be still at work, so its history goes on in the new block's.
Reuse AllocationTracker::TakeOver(std::uintptr_t address, const std::optional<Entry>& last_here,
                                  const std::vector<Record>& displaced) {
  Reuse reuse;
  if (last_here) reuse.previous = last_here->party;
  if (displaced.empty()) return reuse;

  const Record& latest = displaced.front();
  reuse.recut = !last_here || latest.Last().time > last_here->time;
  if (reuse.recut) reuse.previous = latest.Last().party;
  const auto inside = std::find_if(displaced.begin(), displaced.end(),
                                   [&](const Record& record) { return record.Last().block > address; });
  if (inside != displaced.end()) reuse.seam = inside->Last().block - address;

  Shard& shard = ShardOf(address);
  const std::scoped_lock lock(shard.mutex);
  shard.records[address].Inherit(latest);
  return reuse;
}

// The caller holds extents_mutex_.
AllocationTracker::Extents::iterator AllocationTracker::FirstEndingAfter(std::uintptr_t address) {
  const auto next = extents_.upper_bound(address);
  if (next == extents_.begin()) return next;
  const auto before = std::prev(next);
  return before->first + before->second > address ? before : next;
}

// Cuts an extent down to what is in use, or forgets the block, and gives its record. The caller holds extents_mutex_.
AllocationTracker::Record AllocationTracker::ShrinkToLive(Extents::iterator extent) {
  Shard& shard = ShardOf(extent->first);
  const std::scoped_lock lock(shard.mutex);
  Record& record = shard.records[extent->first];
  if (record.live_bytes != 0) {
    record.extent = extent->second = std::min(record.extent, record.live_bytes);
    return record;
  }
  const Record forgotten = record;
  shard.records.erase(extent->first);
  extents_.erase(extent);
  return forgotten;
}

void AllocationTracker::Renewed(std::uintptr_t address, std::size_t bytes) {
  const std::scoped_lock lock(extents_mutex_);
  for (auto next = FirstEndingAfter(address); next != extents_.end() && next->first < address + bytes; ++next) {
    Shard& shard = ShardOf(next->first);
    const std::scoped_lock shard_lock(shard.mutex);
    Record& record = shard.records[next->first];
    if (record.live_bytes == 0) record.used_bytes = 0;
  }
}

void AllocationTracker::Freeing(std::uintptr_t address, const char* operation, const Party& party) {
  Shard& shard = ShardOf(address);
  const std::scoped_lock lock(shard.mutex);
  Record& record = shard.records[address];
  record.live_bytes = 0;
  const bool is_known = !record.keepers.empty() && record.keepers.back().graph == party.graph;
  if (party.graph != 0 && !is_known) record.keepers.push_back(party);
  record.Append({address, operation, party, Clock::now()});
}

void AllocationTracker::Note(std::uintptr_t address, const char* operation, const Party& party) {
  Shard& shard = ShardOf(address);
  const std::scoped_lock lock(shard.mutex);
  shard.records[address].Append({address, operation, party, Clock::now()});
}

Finding AllocationTracker::Explain(Finding finding, std::uintptr_t address) {
  const std::scoped_lock lock(extents_mutex_);
  if (const auto extent = FirstEndingAfter(address); extent != extents_.end()) {
    address = std::min(address, extent->first);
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
  for (const Entry& entry : record.History()) {
    const std::chrono::duration<double, std::milli> time = entry.time - start_;
    finding.history.push_back(fmt::format("{:.3f} ms: {} by {}", time.count(), entry.operation, ToString(entry.party)));
    if (entry.stamp != 0) finding.history.back() += fmt::format(", stamp {:#x}", entry.stamp);
    if (entry.block != block) finding.history.back() += fmt::format(", on the earlier block at {:#x}", entry.block);
  }
  // The latest user is often the other side of the race.
  const Party& latest = record.Last().party;
  if (std::find(finding.parties.begin(), finding.parties.end(), latest) == finding.parties.end()) {
    finding.parties.push_back(latest);
  }
  return finding;
}

}  // namespace stress
