// Adds up a domain's counters, and checks them against each other.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../statistics.hpp"
#include "supply.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Caches are read one at a time, so under load the sums are not of a single instant.
class Accounts {
 public:
  Accounts(CacheBudget& budget, Arenas& arenas, Upstream& upstream, Supply& supply, const HeldBlocks& held)
      : budget_(budget), arenas_(arenas), upstream_(upstream), supply_(supply), held_(held) {}

  void CountRetry() { ++out_of_memory_retries_; }

  // Exact unless other threads are at work.
  std::size_t CachedBytes() {
    arenas_.RecallLeases();
    return budget_.cap.Taken();
  }

  // Makes no CUDA call, so counts every cached byte as idle, and leaves `classes` empty.
  MemoryStatistics Tally() {
    MemoryStatistics statistics = Counters();
    arenas_.ForEachCache(CacheRow::kEverBound, [&](auto& cache) { statistics += cache.TotalUsage(); });
    return statistics;
  }

  MemoryStatistics Describe(const SizeClasses& classes) {
    std::vector<Usage> by_bin(budget_.bin_count);
    arenas_.ForEachCache(CacheRow::kEverBound, [&by_bin](auto& cache) { cache.AddUsage(by_bin); });
    MemoryStatistics statistics = Counters();
    for (std::size_t bin = 0; bin < by_bin.size(); ++bin) {
      statistics += by_bin[bin];
      if (by_bin[bin].Allocations() != 0) statistics.classes.push_back(classes.Describe(bin, by_bin[bin]));
    }
    return statistics;
  }

  void ResetPeaks() {
    upstream_.ResetPeak();
    budget_.live_bytes.ResetPeak();
    budget_.requested_bytes.ResetPeak();
  }

  // What is wrong with the books, or null. No other thread may be in the allocator.
  [[gnu::cold]] const char* Validate(const BlockMap& map, int device) {
    bool consistent = true;
    std::size_t leased = 0;
    arenas_.ForEachCache(CacheRow::kEverBound, [&](auto& cache) {
      consistent = consistent && cache.IsConsistent();
      leased += cache.LeasedBytes();
    });
    if (!consistent) return "a cache's blocks, fences and counters disagree";
    if (leased != budget_.cap.Taken()) return "the leases do not add up to what is taken of the cap";
    const MemoryStatistics tally = Tally();
    const auto bytes_in = [&](BlockState state) { return map.BytesIn(state, device); };
    if (bytes_in(BlockState::kClaimed) != 0) return "a block is claimed by nobody";
    if (bytes_in(BlockState::kLive) != tally.live_bytes || bytes_in(BlockState::kDeferred) != held_.DeferredBytes() ||
        bytes_in(BlockState::kSurplus) != held_.SurplusBytes() ||
        bytes_in(BlockState::kInGraph) != held_.GraphBytes() ||
        bytes_in(BlockState::kStreamCached) + bytes_in(BlockState::kCentralCached) != tally.CachedBytes()) {
      return "the blocks' states disagree with the counters";
    }
    const std::size_t all = tally.live_bytes + tally.CachedBytes() + tally.held_bytes + tally.heap_free_bytes;
    return all == tally.reserved_bytes && all == upstream_.HardLimit().Taken() ? nullptr : "reserved bytes are lost";
  }

 private:
  MemoryStatistics Counters() {
    MemoryStatistics statistics;
    upstream_.AddCounters(statistics);
    supply_.AddCounters(statistics);
    statistics.held_bytes = held_.DeferredBytes() + held_.GraphBytes() + held_.SurplusBytes();
    statistics.peak_live_bytes = budget_.live_bytes.Peak();
    statistics.peak_requested_bytes = budget_.requested_bytes.Peak();
    statistics.out_of_memory_retries = out_of_memory_retries_;
    return statistics;
  }

  CacheBudget& budget_;
  Arenas& arenas_;
  Upstream& upstream_;
  Supply& supply_;
  const HeldBlocks& held_;
  std::atomic<std::uint64_t> out_of_memory_retries_{0};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
