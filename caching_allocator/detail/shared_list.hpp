// Cached blocks that belong to no single stream: those used on several, and those left by streams that went quiet.
#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <vector>

#include "block.hpp"
#include "shelf.hpp"
#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A block arrives with all its events already recorded. This mutex may be held while taking a free list's, never the
// other way round. Methods that query events expect every context to have just been verified.
class SharedList {
 public:
  explicit SharedList(Shelving& shelving) : shelf_(shelving) {}

  [[nodiscard]] bool MayHave(std::size_t bin) const { return shelf_.MayHave(bin); }

  // False when the cap is full. A block with no age gets one.
  bool Put(Block& block) {
    const std::scoped_lock lock(mutex_);
    if (!shelf_.Lease(block.bytes)) return false;
    if (block.age == Age{}) block.age = shelf_.Now();
    shelf_.Push(block);
    return true;
  }

  // A finished block, with no use left. Pending ones go to the back, so none can hide the others for long.
  Block* Steal(const Size& size) {
    constexpr std::size_t kMostTries = 16;
    const std::scoped_lock lock(mutex_);
    for (std::size_t tries = std::min(shelf_.CountIn(size.bin), kMostTries); tries > 0; --tries) {
      Block* block = shelf_.Oldest(size);
      if (block == nullptr) return nullptr;
      if (AreMarksFinished(*block)) {
        CloseAllUses(*block);
        return Remove(block);
      }
      shelf_.Remove(*block);
      shelf_.Push(*block);
    }
    return nullptr;
  }

  Block* TakePending(const Size& size) {
    const std::scoped_lock lock(mutex_);
    return Remove(shelf_.Oldest(size));
  }

  Block* TakeOldestPending() {
    const std::scoped_lock lock(mutex_);
    return Remove(shelf_.OldestOfAll());
  }

  void TakeDead(BlockQueue& dead) {
    const std::scoped_lock lock(mutex_);
    shelf_.ForEachBlock([&](Block& block) {
      if (block.home->IsDead()) dead.PushBack(*Remove(&block));
    });
  }

  template <typename Action>
  auto WithShelf(Action action) {
    const std::scoped_lock lock(mutex_);
    return action(shelf_);
  }

  void AddUsage(bool verified, std::vector<Usage>& by_bin) {
    const std::scoped_lock lock(mutex_);
    shelf_.AddUsage(by_bin, [verified](Block& block) { return !verified || !AreMarksFinished(block); });
  }

 private:
  Block* Remove(Block* block) {
    if (block == nullptr) return nullptr;
    shelf_.Remove(*block);
    shelf_.ReturnUnusedLease();
    return block;
  }

  std::mutex mutex_;
  Shelf shelf_;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
