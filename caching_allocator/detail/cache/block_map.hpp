// Owns the blocks' descriptors and finds them by address.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "../base/brief_mutex.hpp"
#include "../base/lookup_table.hpp"
#include "block.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Makes and recycles the blocks' descriptors. It has no lock.
//
// Where different threads' descriptors lie side by side, the CPU's prefetcher drags each into its neighbour's cache,
// which costs attached streams a fifth of their rate. So each is allocated singly, from its thread's part of the host's
// memory, and goes back to the thread that made it.
class Descriptors {
 public:
  // Claimed. May throw std::bad_alloc.
  Block& Take() {
    const std::uint8_t maker = ThisMaker();
    Block* block = spare_[maker].Back();
    for (std::size_t other = 0; block == nullptr && spare_count_ > kMostSpares; ++other) block = spare_[other].Back();
    if (block != nullptr) {
      spare_[block->maker].Remove(*block);
      --spare_count_;
    } else {
      block = &all_.emplace_back();
      block->maker = maker;
    }
    block->Claim(BlockState::kSpare);
    return *block;
  }

  void Return(Block& block) {
    block.Become(BlockState::kSpare);
    spare_[block.maker].PushBack(block);
    ++spare_count_;
  }

  std::list<Block>& All() { return all_; }
  [[nodiscard]] const std::list<Block>& All() const { return all_; }

 private:
  static constexpr std::size_t kMakers = 64;
  static constexpr std::size_t kMostSpares = 256;  // Beyond these, a thread takes another's.

  static std::uint8_t ThisMaker() {
    static std::atomic<std::size_t> threads{0};
    thread_local const auto maker = static_cast<std::uint8_t>(threads++ % kMakers);
    return maker;
  }

  std::list<Block> all_;
  std::array<BlockQueue, kMakers> spare_;
  std::size_t spare_count_ = 0;
};

// Descriptors are recycled but never deleted, so one found without the lock is always safe to look at.
class BlockMap {
 public:
  // Takes a live block from its caller. Null for any other pointer.
  Block* Claim(void* pointer) {
    Block* block = by_address_.Find(KeyOf(pointer));
    if (Rarely(block == nullptr || !block->live.compare_exchange_strong(pointer, nullptr))) return nullptr;
    block->Claim(BlockState::kLive);
    return block;
  }

  [[nodiscard]] bool IsListed(const void* pointer) const { return by_address_.Find(KeyOf(pointer)) != nullptr; }

  [[nodiscard]] bool IsLive(const void* pointer) const {
    const Block* block = by_address_.Find(KeyOf(pointer));
    return block != nullptr && block->live.load() == pointer;
  }

  [[nodiscard]] bool IsLiveOnAnotherDevice(const void* pointer, int device) const {
    const Block* block = by_address_.Find(KeyOf(pointer));
    return block != nullptr && block->live.load() == pointer && block->device.load() != device;
  }

  // The live block that contains the pointer, or null. May throw std::bad_alloc.
  Block* FindLive(const void* pointer) {
    Block* block = by_address_.Find(KeyOf(pointer));
    if (block != nullptr && block->live.load() == pointer) return block;
    const std::scoped_lock lock(mutex_);
    if (!in_order_) in_order_ = PutInOrder();
    const auto after = in_order_->upper_bound(KeyOf(pointer));
    if (after == in_order_->begin()) return nullptr;
    const auto& [start, before] = *std::prev(after);
    return before->live.load() != nullptr && KeyOf(pointer) - start < before->bytes ? before : nullptr;
  }

  template <typename Predicate>
  BlockQueue ClaimIf(Predicate predicate) {
    BlockQueue claimed;
    const std::scoped_lock lock(mutex_);
    for (Block& block : descriptors_.All()) {
      // A descriptor that has been live cannot be given other memory while we hold the mutex.
      if (block.live != nullptr && predicate(block) && block.live.exchange(nullptr) != nullptr) claimed.PushBack(block);
    }
    displaced_.ForEach([&](Block& block) {
      if (!predicate(block)) return;
      displaced_.Remove(block);
      claimed.PushBack(block);
    });
    claimed.ForEach([](Block& block) { block.Claim(BlockState::kLive); });
    return claimed;
  }

  // May throw std::bad_alloc.
  std::vector<const void*> LiveAddresses() {
    std::vector<const void*> addresses;
    const std::scoped_lock lock(mutex_);
    for (const Block& block : descriptors_.All()) {
      if (const void* address = block.live.load()) addresses.push_back(address);
    }
    return addresses;
  }

  Block& NewDescriptor() {
    const std::scoped_lock lock(mutex_);
    return descriptors_.Take();
  }

  void ReturnDescriptor(Block& block) {
    const std::scoped_lock lock(mutex_);
    descriptors_.Return(block);
  }

  // Replaces a block of the same address, which a dead context can leave behind. If it throws, nothing has changed.
  void Insert(Block& block) {
    const std::scoped_lock lock(mutex_);
    by_address_.ReserveOne();
    if (in_order_) (*in_order_)[KeyOf(block.address)] = &block;
    List(block);
  }

  void Erase(const Block& block) {
    const std::scoped_lock lock(mutex_);
    if (Unlist(block) && in_order_) in_order_->erase(KeyOf(block.address));
  }

  // For a block that is not live. One that has been displaced stays so.
  void Move(Block& block, void* address) noexcept {
    if (address == block.address) return;
    const std::scoped_lock lock(mutex_);
    const bool was_listed = Unlist(block);
    const void* before = std::exchange(block.address, address);
    if (!was_listed) return;
    List(block);
    if (!in_order_) return;
    InOrder::node_type entry = in_order_->extract(KeyOf(before));
    entry.key() = KeyOf(address);
    in_order_->insert(std::move(entry)).position->second = &block;
  }

  // For Validate: no other thread may be in the allocator.
  [[nodiscard]] std::size_t BytesIn(BlockState state, int device) const {
    std::size_t bytes = 0;
    for (const Block& block : descriptors_.All()) {
      if (block.state == state && block.device == device) bytes += block.bytes;
    }
    return bytes;
  }

 private:
  using InOrder = std::map<std::uint64_t, Block*>;

  // by_address_ has room.
  void List(Block& block) {
    Block* dead = by_address_.Insert(KeyOf(block.address), &block);
    if (dead != nullptr && dead->live.exchange(nullptr) != nullptr) displaced_.PushBack(*dead);
  }

  bool Unlist(const Block& block) {
    if (by_address_.Find(KeyOf(block.address)) != &block) return false;
    by_address_.Erase(KeyOf(block.address));
    return true;
  }

  [[nodiscard]] InOrder PutInOrder() const {
    InOrder blocks;
    by_address_.ForEach([&blocks](std::uint64_t address, Block* block) { blocks.emplace(address, block); });
    return blocks;
  }

  LookupTable<Block*> by_address_;  // Written under mutex_.
  BriefMutex mutex_;
  // Guarded by mutex_. It would slow every miss, so it is kept only once an interior pointer has been looked up.
  std::optional<InOrder> in_order_;
  Descriptors descriptors_;  // Guarded by mutex_.
  BlockQueue displaced_;     // Guarded by mutex_. Still live, until their context is found dead.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
