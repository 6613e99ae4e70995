// The harness's own account of who holds which memory.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "stress/harness/trial/outcome.hpp"

namespace stress {

/// A block seen before costs one lock, chosen by its address. One lock for all blocks would line the threads up and
/// hide the races that they are there to find.
class AllocationTracker {
 public:
  /// Notes an allocation, after the allocator returns. Gives the block's previous user, if one is known. Throws a
  /// Violation if the range overlaps a live one.
  std::optional<Party> Allocated(std::uintptr_t address, std::size_t bytes, const Party& party, std::uint64_t stamp);
  /// Notes a free, before the allocator is called. `operation` must be a literal.
  void Freeing(std::uintptr_t address, const char* operation, const Party& party);
  void Note(std::uintptr_t address, const char* operation, const Party& party);

  /// Completes a finding with the block that holds `address`, and its history.
  Finding Explain(Finding finding, std::uintptr_t address);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t kHistory = 12;
  static constexpr std::size_t kShardBits = 8;
  static constexpr std::size_t kMaxExtents = 1 << 16;

  struct Entry {
    const char* operation = nullptr;
    Party party;
    Clock::time_point time;
    std::uint64_t stamp = 0;  // Of an allocation.
  };

  struct Record {
    std::size_t live_bytes = 0;
    std::size_t extent = 0;  // This much is known to overlap no other record's extent.
    std::size_t entries = 0;
    std::array<Entry, kHistory> history;

    void Append(const char* operation, const Party& party, std::uint64_t stamp = 0);
    [[nodiscard]] const Party& LastParty() const { return history[(entries - 1) % kHistory].party; }
  };

  struct alignas(64) Shard {
    std::mutex mutex;
    std::unordered_map<std::uintptr_t, Record> records;  // Guarded by mutex.
  };

  using Extents = std::map<std::uintptr_t, std::size_t>;

  Shard& ShardOf(std::uintptr_t address);
  void ClaimExtent(std::uintptr_t address, std::size_t bytes, const Party& party);
  std::optional<Party> ShrinkToLive(Extents::iterator extent);
  Finding WithHistory(Finding finding, std::uintptr_t block);

  const Clock::time_point start_ = Clock::now();
  std::array<Shard, std::size_t{1} << kShardBits> shards_;
  std::mutex extents_mutex_;  // Taken before a shard's.
  Extents extents_;           // Guarded by extents_mutex_. Disjoint.
};

std::string ToString(const Party& party);

}  // namespace stress
