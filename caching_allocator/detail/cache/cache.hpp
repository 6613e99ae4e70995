// What a stream's cache and the central cache have in common: bins under a mutex, and the counters that are read there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>

#include "bins.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The most blocks that one call moves out of the caches, short of running out of memory. Later calls go on.
inline constexpr std::size_t kMostBlocksMoved = 4096;

// What a cache keeps when it is asked for its settled blocks.
enum class Spare : std::uint8_t { kNothing, kAllowance };

template <typename Mutex>
class Cache {
 public:
  // Takes no lock.
  [[nodiscard]] bool MayHave(std::size_t bin) const { return bins_.MayHave(bin); }

  [[nodiscard]] std::size_t BytesIn(std::size_t bin) {
    const std::scoped_lock lock(mutex_);
    return bins_.BytesIn(bin);
  }

  [[nodiscard]] std::size_t LeasedBytes() {
    const std::scoped_lock lock(mutex_);
    return bins_.LeasedBytes();
  }

  [[nodiscard]] Usage TotalUsage() {
    const std::scoped_lock lock(mutex_);
    return bins_.TotalUsage();
  }

  // Nothing if the cache is empty.
  [[nodiscard]] std::optional<Age> OldestAge() {
    const std::scoped_lock lock(mutex_);
    const Block* block = bins_.OldestOfAll();
    return block != nullptr ? std::optional(block->age) : std::nullopt;
  }

  // These two are for a block that is not in the cache.

  void CountLive(const Block& block, Source source) {
    const std::scoped_lock lock(mutex_);
    bins_.CountLive(block, source);
  }

  void CountFreed(const Block& block) {
    const std::scoped_lock lock(mutex_);
    bins_.CountFreed(block);
  }

 protected:
  template <typename... MutexArguments>
  Cache(CacheBudget& budget, BlockState state, MutexArguments... arguments)
      : mutex_(arguments...), bins_(budget, state) {}

  Mutex mutex_;
  Bins bins_;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
