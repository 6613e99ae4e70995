// Gathers the pool's counters. Lists are read one at a time, so under load the sums are not of a single instant.
#pragma once

#include <cstddef>
#include <vector>

#include "../statistics.hpp"
#include "pool.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline TotalBytes ToTotalBytes(const Usage& usage) {
  return {usage.CachedBytes(), usage.live_bytes, usage.requested_bytes};
}

// Over the arenas whose device the predicate accepts.
template <typename Predicate>
Usage SumUsage(Pool& pool, Predicate accepts) {
  Usage usage;
  pool.GetArenas().ForEach([&](Arena& arena) {
    if (accepts(arena.Device())) usage += arena.TotalUsage();
  });
  return usage;
}

inline ClassStatistics DescribeBin(const SizeClasses& classes, std::size_t bin, const Usage& usage) {
  ClassStatistics result{usage, ClassStatistics::Kind::kFixed, classes.FixedBytes(bin)};
  if (bin == classes.ExactBin()) result.kind = ClassStatistics::Kind::kExact;
  if (bin == classes.UncachedBin()) result.kind = ClassStatistics::Kind::kUncached;
  return result;
}

// Live, cached and held bytes alone. It makes no CUDA call, so counts every cached byte as idle.
inline Statistics Tally(Pool& pool) {
  Statistics statistics;
  pool.GetArenas().ForEach([&](Arena& arena) {
    MemoryStatistics& memory = statistics.devices[arena.Device()];
    memory += arena.TotalUsage();
    memory.held_bytes = arena.ToRelease().Bytes();
  });
  return statistics;
}

inline MemoryStatistics Describe(Pool& pool, Arena& arena) {
  MemoryStatistics result;
  const std::vector<Usage> by_bin = arena.UsageByBin(pool.GetContexts());
  for (std::size_t bin = 0; bin < by_bin.size(); ++bin) {
    result += by_bin[bin];
    if (by_bin[bin].Allocations() != 0) result.classes.push_back(DescribeBin(pool.Classes(), bin, by_bin[bin]));
  }
  const DriverAccount& account = arena.Account();
  result.held_bytes = arena.ToRelease().Bytes();
  result.reserved_bytes = account.bytes;
  result.peak_reserved_bytes = account.peak_bytes;
  result.driver_allocations = account.allocations;
  result.driver_frees = account.frees;
  result.out_of_memory_retries = account.out_of_memory_retries;
  return result;
}

inline Statistics Describe(Pool& pool) {
  pool.GetContexts().VerifyAll(nullptr);
  pool.GetJanitor().SettleResets();
  Statistics statistics;
  pool.GetArenas().ForEach([&](Arena& arena) { statistics.devices[arena.Device()] = Describe(pool, arena); });
  return statistics;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
