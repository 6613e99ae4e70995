// Owns the Block records and finds them by address.
#pragma once

#include <cstdint>
#include <deque>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "block.hpp"
#include "lookup_table.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Records are recycled but never deleted, so one found without the lock is always safe to look at.
class BlockIndex {
 public:
  // Takes a live block from its caller. Null for any other pointer.
  Block* Claim(void* pointer) {
    Block* block = by_address_.Find(KeyOf(pointer));
    return block != nullptr && block->live.compare_exchange_strong(pointer, nullptr) ? block : nullptr;
  }

  [[nodiscard]] bool IsLiveOnAnotherDevice(const void* pointer, int device) const {
    const Block* block = by_address_.Find(KeyOf(pointer));
    return block != nullptr && block->live.load() == pointer && block->device.load() != device;
  }

  // The live block that contains the pointer, or null.
  Block* FindLive(const void* pointer) {
    Block* block = by_address_.Find(KeyOf(pointer));
    if (block != nullptr && block->live.load() == pointer) return block;
    const std::scoped_lock lock(mutex_);
    const auto after = in_order_.upper_bound(KeyOf(pointer));
    if (after == in_order_.begin()) return nullptr;
    const auto& [start, before] = *std::prev(after);
    return before->live.load() != nullptr && KeyOf(pointer) - start < before->bytes ? before : nullptr;
  }

  template <typename Predicate>
  BlockQueue ClaimIf(Predicate predicate) {
    BlockQueue claimed;
    const std::scoped_lock lock(mutex_);
    for (const auto& [address, block] : in_order_) {
      if (predicate(*block) && block->live.exchange(nullptr) != nullptr) claimed.PushBack(*block);
    }
    for (Block* block = displaced_.Front(); block != nullptr;) {
      Block& candidate = *std::exchange(block, block->next);
      if (!predicate(candidate)) continue;
      displaced_.Remove(candidate);
      claimed.PushBack(candidate);
    }
    return claimed;
  }

  Block& NewRecord() {
    const std::scoped_lock lock(mutex_);
    Block* spare = spare_.PopFront();
    return spare != nullptr ? *spare : records_.emplace_back();
  }

  void Recycle(Block& block) {
    const std::scoped_lock lock(mutex_);
    spare_.PushBack(block);
  }

  // Replaces a block of the same address, which a device reset can leave behind. If it throws, nothing has changed.
  void Insert(Block& block) {
    const std::scoped_lock lock(mutex_);
    by_address_.ReserveOne();
    Block* dead = std::exchange(in_order_[KeyOf(block.address)], &block);
    if (dead != nullptr && dead->live.exchange(nullptr) != nullptr) displaced_.PushBack(*dead);
    by_address_.Insert(KeyOf(block.address), &block);
  }

  void Erase(const Block& block) {
    const std::scoped_lock lock(mutex_);
    if (by_address_.Find(KeyOf(block.address)) != &block) return;
    by_address_.Erase(KeyOf(block.address));
    in_order_.erase(KeyOf(block.address));
  }

 private:
  LookupTable<Block*> by_address_;  // Written under mutex_.
  std::mutex mutex_;
  std::map<std::uint64_t, Block*> in_order_;  // Guarded by mutex_. For interior pointers.
  std::deque<Block> records_;                 // Guarded by mutex_.
  BlockQueue displaced_;                      // Guarded by mutex_. Still counted as live, until their reset is noticed.
  BlockQueue spare_;                          // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
