// Frees by callers who know that no work uses the block.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "../cache/domain.hpp"
#include "captures.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Such a free may come from a host function. A thread that holds one of our mutexes may be inside a CUDA call that
// waits for that very function. So the free never waits for a mutex: what it cannot do at once, a later call finishes.
template <typename = void>
class IdleFrees {
 public:
  IdleFrees(const SizeClasses& classes, Captures<>& captures) : classes_(classes), captures_(captures) {}

  // The block is claimed.
  void Begin(Block& block) {
    if (!FitsStreamCache(block) || !block.owner.cache->TryPutIdle(block)) Postpone(block);
  }

  // These two take no lock.
  [[nodiscard]] bool HasEverPostponed() const { return postponed_.load() != 0; }
  [[nodiscard]] bool HasUnfinished() const {
    const std::uint64_t finished = finished_.load();
    return finished != postponed_.load();
  }

  // Also sees through what another thread has begun. It makes no CUDA call.
  void Finish() noexcept {
    const std::scoped_lock lock(mutex_);
    for (Block* block = newest_.exchange(nullptr); block != nullptr; ++finished_) {
      Finish(*std::exchange(block, block->next));
    }
  }

 private:
  [[nodiscard]] bool FitsStreamCache(const Block& block) const {
    return block.HasOneStream() && block.bin != classes_.UncachedBin();
  }

  [[gnu::noinline]] void Postpone(Block& block) {
    ++postponed_;
    block.next = newest_.load();
    while (!newest_.compare_exchange_weak(block.next, &block)) {
    }
  }

  void Finish(Block& block) {
    if (block.foreign) {
      CloseForeignUses(block);
      block.foreign->graphs.freed_at.reset();  // Nothing says where in a graph its uses end.
    }
    if (FitsStreamCache(block) && block.owner.cache->PutIdle(block)) return;
    block.owner.EndWithoutWork();
    CountFreed(block);
    if (!captures_.Keep(block)) DomainOf(block).CacheOrHold(block);
  }

  const SizeClasses& classes_;
  Captures<>& captures_;
  alignas(kCacheLine) std::atomic<Block*> newest_{nullptr};  // The others follow through Block::next.
  std::atomic<std::uint64_t> postponed_{0};
  std::atomic<std::uint64_t> finished_{0};  // Written under mutex_.
  std::mutex mutex_;  // Held while blocks are in no cache, so that an allocation can wait for them.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
