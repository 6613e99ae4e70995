// Cached blocks that belong to no single stream: those used on several, and those left by streams that went quiet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <vector>

#include "cache.hpp"
#include "fence_queues.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// This cache's mutex may be held while taking a stream cache's, never the other way round.
class CentralCache : public Cache<std::mutex> {
 public:
  explicit CentralCache(CacheBudget& budget) : Cache(budget, BlockState::kCentralCached) {}

  // The block has a fence on each of its streams, and gets an age if it has none. False when the cap is full, or the
  // host's memory.
  bool Put(Block& block, Aside aside) noexcept {
    const std::scoped_lock lock(mutex_);
    if (!bins_.Lease(block.bytes, aside)) return false;
    if (block.age == Age{}) block.age = bins_.Now();
    try {
      queues_.Add(block);
    } catch (const std::bad_alloc&) {
      bins_.ReturnUnusedLease();
      return false;
    }
    bins_.Push(block);
    return true;
  }

  // --- The rest is as in a stream cache, but there is no allowance.

  Block* StealSettled(const Size& size) {
    const std::scoped_lock lock(mutex_);
    Block* block = queues_.TakeSettled(size);
    return block != nullptr ? &RemoveFromBins(*block) : nullptr;
  }

  template <typename Consume>
  void GiveUpSettled(std::size_t lowest_bin, Spare /*spare*/, Consume consume) {
    const std::scoped_lock lock(mutex_);
    queues_.GiveUpSettled(lowest_bin, [&](Block& block) { return consume(RemoveFromBins(block)); });
  }

  // Only a miss could use these blocks, and it may as well find them in the heap. So their age does not matter.
  template <typename Consume>
  void GiveUpFreedBefore(std::uint64_t /*time*/, Consume consume) {
    GiveUpSettled(0, Spare::kNothing, consume);
  }

  template <typename Choose>
  Block* TakePending(Choose choose) {
    const std::scoped_lock lock(mutex_);
    Block* block = choose(bins_);
    return block != nullptr ? &Remove(*block) : nullptr;
  }

  template <typename Predicate>
  [[gnu::noinline]] void TakePendingIf(Predicate accepts, BlockQueue& taken) {
    const std::scoped_lock lock(mutex_);
    bins_.ForEachBlock([&](Block& block) {
      if (accepts(block)) taken.PushBack(Remove(block));
    });
  }

  void ReturnUnusedLease() {
    const std::scoped_lock lock(mutex_);
    bins_.ReturnUnusedLease();
  }

  void AddUsage(std::vector<Usage>& by_bin) {
    const std::scoped_lock lock(mutex_);
    bins_.AddUsage(by_bin, [](Block& block) { return FindPendingUse(block) != nullptr || !IsFullyFenced(block); });
  }

  [[nodiscard]] bool IsConsistent() {
    const std::scoped_lock lock(mutex_);
    return bins_.IsConsistent() && queues_.IsConsistent() && queues_.Count() == bins_.TotalUsage().cached_blocks;
  }

 private:
  Block& Remove(Block& block) {
    queues_.Remove(block);
    return RemoveFromBins(block);
  }

  Block& RemoveFromBins(Block& block) {
    bins_.Remove(block);
    bins_.ReturnUnusedLease();
    return block;
  }

  FenceQueues queues_;  // Guarded by mutex_. The same blocks as in bins_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
