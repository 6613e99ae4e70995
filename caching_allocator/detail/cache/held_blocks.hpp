// A domain's freed blocks that are in no cache, and have not gone back to the heap or the driver either.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <new>
#include <vector>

#include "fence_queues.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class HeldBlocks {
 public:
  // These three take no lock.
  [[nodiscard]] std::size_t DeferredBytes() const { return deferred_bytes_.load(); }
  [[nodiscard]] std::size_t SurplusBytes() const { return surplus_bytes_.load(); }
  [[nodiscard]] std::size_t GraphBytes() const { return graph_bytes_.load(); }

  // --- Deferred blocks will never be reused, but cannot be released yet: no fence covers their last use, or their
  // release has failed.

  // Releasing them waits for the whole device, so a free takes that on only when there is a fair amount to gain.
  [[nodiscard]] bool AreManyDeferred() const {
    constexpr std::size_t kBlocks = 256;
    constexpr std::size_t kBytes = std::size_t{32} << 20U;
    return deferred_count_.load() >= kBlocks || DeferredBytes() >= kBytes;
  }

  void Defer(Block& block) {
    const std::scoped_lock lock(deferred_mutex_);
    block.Become(BlockState::kDeferred);
    deferred_.PushBack(block);
    ++deferred_count_;
    deferred_bytes_ += block.bytes;
  }

  // Offers at most that many blocks to the predicate, with no lock held. Those that it refuses go to the back.
  template <typename Predicate>
  void TakeDeferredIf(Predicate accepts, BlockQueue& taken, std::size_t most = kNoLimit) {
    Block* block = nullptr;
    for (std::size_t left = std::min(most, deferred_count_.load()); left > 0 && (block = PopDeferred()); --left) {
      accepts(*block) ? taken.PushBack(*block) : Defer(*block);
    }
  }

  // Takes the deferred blocks whose context has died. The others stay listed, so the caller needs no turn.
  void TakeDeadDeferred(BlockQueue& taken) {
    const std::scoped_lock lock(deferred_mutex_);
    deferred_.ForEach([&](Block& block) {
      if (block.home->IsKnownDead()) taken.PushBack(ClaimDeferred(block));
    });
  }

  // --- Surplus blocks found the cap full, in a call that must not wait for their release. Until another call releases
  // them, they serve misses.

  // The block has a fence on each of its streams. It is deferred if the host is out of memory.
  void AddSurplus(Block& block) noexcept try {
    const std::scoped_lock lock(surplus_mutex_);
    if (SurplusOf(block.arena) == nullptr) surplus_.push_back({block.arena, {}});
    SurplusOf(block.arena)->Add(block);
    block.Become(BlockState::kSurplus);
    surplus_bytes_ += block.bytes;
  } catch (const std::bad_alloc&) {
    Defer(block);
  }

  // Of a settled block.
  [[nodiscard]] bool HasSurplus(const Arena* arena, const Size& size) {
    if (SurplusBytes() == 0) return false;
    const std::scoped_lock lock(surplus_mutex_);
    return SurplusOf(arena) != nullptr && SurplusOf(arena)->HasSettled(size);
  }

  // A settled block, or null.
  Block* TakeSurplus(const Arena* arena, const Size& size) {
    if (SurplusBytes() == 0) return nullptr;
    const std::scoped_lock lock(surplus_mutex_);
    Block* block = SurplusOf(arena) != nullptr ? SurplusOf(arena)->TakeSettled(size) : nullptr;
    return block != nullptr ? &ClaimSurplus(*block) : nullptr;
  }

  // Gives `consume` the settled blocks, under the mutex, until it says that it has enough.
  template <typename Consume>
  void GiveUpSettledSurplus(Consume consume) {
    if (SurplusBytes() == 0) return;
    const std::scoped_lock lock(surplus_mutex_);
    for (Surplus& surplus : surplus_) {
      if (surplus.blocks.GiveUpSettled(0, [&](Block& block) { return consume(ClaimSurplus(block)); })) return;
    }
  }

  // Pending blocks too.
  template <typename Predicate>
  void TakeSurplusIf(Predicate accepts, BlockQueue& taken) {
    const std::scoped_lock lock(surplus_mutex_);
    for (Surplus& surplus : surplus_) {
      surplus.blocks.TakeIf(accepts).ForEach([&](Block& block) { taken.PushBack(ClaimSurplus(block)); });
    }
  }

  // --- Blocks that a graph still has. Captures lists them by their graphs, and calls these two under its mutex.

  void KeepForGraph(Block& block) {
    block.Become(BlockState::kInGraph);
    graph_bytes_ += block.bytes;
  }

  void TakeFromGraph(Block& block) {
    block.Claim(BlockState::kInGraph);
    graph_bytes_ -= block.bytes;
  }

 private:
  struct Surplus {
    const Arena* arena;
    FenceQueues blocks;
  };

  Block* PopDeferred() {
    const std::scoped_lock lock(deferred_mutex_);
    return deferred_.Front() != nullptr ? &ClaimDeferred(*deferred_.Front()) : nullptr;
  }

  Block& ClaimDeferred(Block& block) {
    deferred_.Remove(block);
    block.Claim(BlockState::kDeferred);
    --deferred_count_;
    deferred_bytes_ -= block.bytes;
    return block;
  }

  FenceQueues* SurplusOf(const Arena* arena) {
    for (Surplus& surplus : surplus_) {
      if (surplus.arena == arena) return &surplus.blocks;
    }
    return nullptr;
  }

  Block& ClaimSurplus(Block& block) {
    block.Claim(BlockState::kSurplus);
    surplus_bytes_ -= block.bytes;
    return block;
  }

  std::mutex deferred_mutex_;                   // May be taken under any cache's mutex.
  BlockQueue deferred_;                         // Guarded by deferred_mutex_.
  std::atomic<std::size_t> deferred_count_{0};  // Written under deferred_mutex_.
  std::atomic<std::size_t> deferred_bytes_{0};  // Written under deferred_mutex_.
  std::mutex surplus_mutex_;                    // Comes before a stream cache's mutex.
  std::vector<Surplus> surplus_;                // Guarded by surplus_mutex_.
  std::atomic<std::size_t> surplus_bytes_{0};   // Written under surplus_mutex_.
  std::atomic<std::size_t> graph_bytes_{0};     // Written under the mutex of Captures.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
