// The harness's own account of who holds which memory.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "stress/harness/trial/outcome.hpp"

namespace stress {

/// What is known of the earlier users of a new block's memory, since the driver gave that memory.
struct Reuse {
  std::optional<Party> previous;  // The latest user of any part of it.
  bool recut = false;             // That user's block began at another address: a heap has split or merged it.
  std::size_t seam = 0;           // The offset of the latest earlier block that began inside the new one; 0 if none.
  bool borrowed = false;          // That user was another graph, which still lives and may share with this one.
  bool by_body = false;           // It was borrowed, and one of the two is a conditional node's body.
};

/// A block seen before costs one lock, chosen by its address. One lock for all blocks would line the threads up and
/// hide the races that they are there to find.
class AllocationTracker {
 public:
  /// Notes an allocation, after the allocator returns. Throws a Violation if the range overlaps a live one, or was
  /// used by another graph that still lives, and may not share with the party's.
  Reuse Allocated(std::uintptr_t address, std::size_t bytes, const Party& party, std::uint64_t stamp);
  /// Notes that the driver has just given this range. It repeats addresses too, which is no reuse by the allocator.
  void Renewed(std::uintptr_t address, std::size_t bytes);
  /// Notes a free, before the allocator is called. `operation` must be a literal.
  void Freeing(std::uintptr_t address, const char* operation, const Party& party);
  void Note(std::uintptr_t address, const char* operation, const Party& party);

  /// Numbers a graph, before its capture begins. From then on, what a party of that graph frees is for it alone,
  /// and for the other graphs of its set.
  std::uint32_t NewGraph(std::optional<std::uint64_t> set);
  /// Numbers the body of a conditional node in `parent`. It may have what the `earlier` bodies have freed, which are
  /// those that its node comes after. Whether it shares rightly with its parent is left to the stamps.
  std::uint32_t NewBody(std::uint32_t parent, std::set<std::uint32_t> earlier);
  /// Ends that for a graph and its bodies, before the last of its clones and executables is destroyed.
  void DestroyingGraph(std::uint32_t graph);

  /// Completes a finding with the block that holds `address`, and its history.
  Finding Explain(Finding finding, std::uintptr_t address);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t kHistory = 12;
  static constexpr std::size_t kShardBits = 8;
  static constexpr std::size_t kMaxExtents = 1 << 16;

  struct Entry {
    std::uintptr_t block = 0;
    const char* operation = nullptr;
    Party party;
    Clock::time_point time;
    std::uint64_t stamp = 0;  // Of an allocation.
  };

  struct Record {
    std::size_t live_bytes = 0;
    std::size_t used_bytes = 0;  // By the latest user; 0 if the driver has given the memory anew since.
    std::size_t extent = 0;      // This much is known to overlap no other record's extent.
    std::size_t entries = 0;
    std::array<Entry, kHistory> history;
    std::vector<Party> keepers;  // One for each graph that has freed it. A set's may be several.

    void Append(const Entry& entry) { history[entries++ % kHistory] = entry; }
    void Inherit(const Record& earlier);
    [[nodiscard]] const Entry& Last() const { return history[(entries - 1) % kHistory]; }
    /// Oldest first.
    [[nodiscard]] std::vector<Entry> History() const;
  };

  struct alignas(64) Shard {
    std::mutex mutex;
    std::unordered_map<std::uintptr_t, Record> records;  // Guarded by mutex.
  };

  struct LiveGraph {
    std::optional<std::uint64_t> set;
    std::vector<std::uint32_t> bodies;
    std::uint32_t parent = 0;         // Of a body.
    std::set<std::uint32_t> earlier;  // Likewise.
  };

  using Extents = std::map<std::uintptr_t, std::size_t>;

  Shard& ShardOf(std::uintptr_t address);
  std::vector<Record> ClaimExtent(std::uintptr_t address, std::size_t bytes, const Party& party);
  Reuse TakeOver(std::uintptr_t address, const std::optional<Entry>& last_here, const std::vector<Record>& displaced);
  bool GraphLives(std::uint32_t graph);
  void CheckKeepers(std::uintptr_t address, const Party& party, const std::vector<Party>& keepers);
  bool IsBody(std::uint32_t graph);
  const char* WhyKeptFrom(std::uint32_t keeper, std::uint32_t taker);
  Extents::iterator FirstEndingAfter(std::uintptr_t address);
  Record ShrinkToLive(Extents::iterator extent);
  Finding WithHistory(Finding finding, std::uintptr_t block);

  const Clock::time_point start_ = Clock::now();
  std::array<Shard, std::size_t{1} << kShardBits> shards_;
  std::mutex extents_mutex_;                                  // Taken before a shard's.
  Extents extents_;                                           // Guarded by extents_mutex_. Disjoint.
  std::mutex graphs_mutex_;                                   // Taken after a shard's.
  std::uint32_t last_graph_ = 0;                              // Guarded by graphs_mutex_.
  std::unordered_map<std::uint32_t, LiveGraph> live_graphs_;  // Guarded likewise.
};

std::string ToString(const Party& party);

}  // namespace stress
