// Owns the blocks' descriptors and finds them by address.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "../base/brief_mutex.hpp"
#include "../base/lookup_table.hpp"
#include "descriptors.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Descriptors are recycled but never deleted, so one found without the lock is always safe to look at.
class BlockMap {
 public:
  // Takes a live block from its caller. Null for any other pointer.
  Block* Claim(void* pointer) {
    Block* block = by_address_.Find(KeyOf(pointer));
    if (block == nullptr || !block->live.compare_exchange_strong(pointer, nullptr)) return nullptr;
    block->Claim(BlockState::kLive);
    return block;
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
    displaced_.ForEach([&](Block& block) {
      if (!predicate(block)) return;
      displaced_.Remove(block);
      claimed.PushBack(block);
    });
    claimed.ForEach([](Block& block) { block.Claim(BlockState::kLive); });
    return claimed;
  }

  Block& NewDescriptor() {
    const std::scoped_lock lock(mutex_);
    return descriptors_.Take();
  }

  void Recycle(Block& block) {
    const std::scoped_lock lock(mutex_);
    descriptors_.Return(block);
  }

  // Replaces a block of the same address, which a dead context can leave behind. If it throws, nothing has changed.
  void Insert(Block& block) {
    const std::scoped_lock lock(mutex_);
    by_address_.ReserveOne();
    List(block, in_order_[KeyOf(block.address)]);
  }

  void Erase(const Block& block) {
    const std::scoped_lock lock(mutex_);
    Unlist(block);
  }

  // For a block that is not live. One that has been displaced stays so.
  void Move(Block& block, void* address) noexcept {
    if (address == block.address) return;
    const std::scoped_lock lock(mutex_);
    InOrder::node_type entry = Unlist(block);
    block.address = address;
    if (!entry) return;
    entry.key() = KeyOf(address);
    entry.mapped() = nullptr;
    List(block, in_order_.insert(std::move(entry)).position->second);
  }

  // For Validate: no other thread may be in the allocator.
  [[nodiscard]] std::size_t BytesIn(BlockState state, int device) const {
    std::size_t bytes = 0;
    for (const Block& block : descriptors_.All())
      bytes += block.state == state && block.device == device ? block.bytes : 0;
    return bytes;
  }

 private:
  using InOrder = std::map<std::uint64_t, Block*>;

  // `entry` is the address's in in_order_, and by_address_ has room.
  void List(Block& block, Block*& entry) {
    Block* dead = std::exchange(entry, &block);
    if (dead != nullptr && dead->live.exchange(nullptr) != nullptr) displaced_.PushBack(*dead);
    by_address_.Insert(KeyOf(block.address), &block);
  }

  InOrder::node_type Unlist(const Block& block) {
    if (by_address_.Find(KeyOf(block.address)) != &block) return {};
    by_address_.Erase(KeyOf(block.address));
    return in_order_.extract(KeyOf(block.address));
  }

  LookupTable<Block*> by_address_;  // Written under mutex_.
  BriefMutex mutex_;
  InOrder in_order_;         // Guarded by mutex_. For interior pointers.
  Descriptors descriptors_;  // Guarded by mutex_.
  BlockQueue displaced_;     // Guarded by mutex_. Still live, until their context is found dead.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
