// Owns the blocks' descriptors and finds them by address.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "../base/brief_mutex.hpp"
#include "../base/lookup_table.hpp"
#include "block.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline constexpr std::size_t kThreadSlots = 64;

// Spreads threads over a few slots, so that they seldom share one.
inline std::uint8_t ThreadSlot() {
  static std::atomic<std::size_t> threads{0};
  thread_local const auto slot = static_cast<std::uint8_t>(threads++ % kThreadSlots);
  return slot;
}

// A copy of what is known of a live block.
struct BlockView {
  void* address = nullptr;
  std::size_t requested = 0;
  std::size_t bytes = 0;
  int device = 0;
  cudaStream_t stream = nullptr;
  Tag tag;
};

// Makes and recycles the blocks' descriptors. It has no lock, and only ForEach needs none of its owner's.
//
// Where different threads' descriptors lie side by side, the CPU's prefetcher drags each into its neighbour's cache,
// which costs attached streams a fifth of their rate. So each is allocated singly, from its thread's part of the host's
// memory, and goes back to the thread that made it.
class Descriptors {
 public:
  Descriptors() = default;
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors() {
    for (Block* block = newest_.load(); block != nullptr;) delete std::exchange(block, block->older);
  }

  // Claimed. May throw std::bad_alloc.
  Block& Take() {
    const std::uint8_t maker = ThreadSlot();
    Block* block = spare_[maker].Back();
    for (std::size_t other = 0; block == nullptr && spare_count_ > kMostSpares; ++other) block = spare_[other].Back();
    if (block != nullptr) {
      spare_[block->maker].Remove(*block);
      --spare_count_;
    } else {
      block = new Block;
      block->maker = maker;
      block->older = newest_.load();
      newest_.store(block);
    }
    block->Claim(BlockState::kSpare);
    return *block;
  }

  void Return(Block& block) {
    block.Become(BlockState::kSpare);
    spare_[block.maker].PushBack(block);
    ++spare_count_;
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Block* block = newest_.load(); block != nullptr; block = block->older) visit(*block);
  }

 private:
  static constexpr std::size_t kMostSpares = 256;  // Beyond these, a thread takes another's.

  std::atomic<Block*> newest_{nullptr};
  std::array<BlockQueue, kThreadSlots> spare_;
  std::size_t spare_count_ = 0;
};

// Descriptors are recycled but never deleted, so one found without the lock is always safe to look at.
class BlockMap {
 public:
  // Takes a live block from its caller. Null for any other pointer.
  Block* Claim(void* pointer) {
    Block* block = by_address_.Find(KeyOf(pointer));
    if (Rarely(block == nullptr)) return nullptr;
    for (void* expected = pointer; Rarely(!block->live.compare_exchange_strong(expected, nullptr));
         expected = pointer) {
      if (block->LiveAddress() != pointer) return nullptr;
    }
    block->Claim(BlockState::kLive);
    return block;
  }

  [[nodiscard]] bool IsListed(const void* pointer) const { return by_address_.Find(KeyOf(pointer)) != nullptr; }

  [[nodiscard]] bool IsLive(const void* pointer) const {
    const Block* block = by_address_.Find(KeyOf(pointer));
    return block != nullptr && block->LiveAddress() == pointer;
  }

  [[nodiscard]] bool IsLiveOnAnotherDevice(const void* pointer, int device) const {
    const Block* block = by_address_.Find(KeyOf(pointer));
    return block != nullptr && block->LiveAddress() == pointer && block->device.load() != device;
  }

  // The live block that contains the pointer, or null. May throw std::bad_alloc.
  Block* FindLive(const void* pointer) {
    Block* block = by_address_.Find(KeyOf(pointer));
    if (block != nullptr && block->LiveAddress() == pointer) return block;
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
    descriptors_.ForEach([&](Block& block) {
      // A descriptor that has been live cannot be given other memory while we hold the mutex.
      if (block.live != nullptr && predicate(block) && block.live.exchange(nullptr) != nullptr) claimed.PushBack(block);
    });
    displaced_.ForEach([&](Block& block) {
      if (!predicate(block)) return;
      displaced_.Remove(block);
      claimed.PushBack(block);
    });
    claimed.ForEach([](Block& block) {
      block.Claim(BlockState::kLive);
      block.EndTag();
    });
    return claimed;
  }

  // The visitor gets a copy of each live block, and runs under no lock. Other threads may allocate and free meanwhile.
  template <typename Visit>
  void ForEachLive(Visit visit) {
    descriptors_.ForEach([&](Block& block) {
      if (BlockView view; block.live.load() != nullptr && CopyIfLive(block, view)) visit(view);
    });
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
    descriptors_.ForEach([&](const Block& block) {
      if (block.state == state && block.device == device) bytes += block.bytes;
    });
    return bytes;
  }

 private:
  using InOrder = std::map<std::uint64_t, Block*>;

  // A free cannot claim the block meanwhile: see Block::LiveAddress. Holders of the mutex never meet such a block.
  [[gnu::noinline]] bool CopyIfLive(Block& block, BlockView& view) {
    const std::scoped_lock lock(mutex_);
    void* address = block.live.load();
    if (address == nullptr || !block.live.compare_exchange_strong(address, &block)) return false;
    // RecordStream may be giving `foreign` to a block that has an owner, so only another's is read.
    const Use& use = block.owner.IsOpen() ? block.owner : block.LeadingUse();
    view = {address, block.requested, block.bytes, block.device.load(), use.stream, block.tag};
    block.live.store(address);
    return true;
  }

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
