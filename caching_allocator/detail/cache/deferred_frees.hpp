// Freed blocks that will never be reused, but cannot go back to the driver yet: no fence covers their last use,
// or releasing them has failed.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>

#include "block.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class DeferredFrees {
 public:
  [[nodiscard]] std::size_t Count() const { return count_.load(); }
  [[nodiscard]] std::size_t Bytes() const { return bytes_.load(); }

  // Releasing waits for the whole device, so a free takes that on only when there is a fair amount to gain.
  [[nodiscard]] bool IsLong() const {
    constexpr std::size_t kBlocks = 256;
    constexpr std::size_t kBytes = std::size_t{32} << 20U;
    return Count() >= kBlocks || Bytes() >= kBytes;
  }

  void Push(Block& block) {
    const std::scoped_lock lock(mutex_);
    block.Become(BlockState::kDeferred);
    blocks_.PushBack(block);
    ++count_;
    bytes_ += block.bytes;
  }

  // Offers the first `count` blocks to the predicate, with no lock held. Those that it refuses go to the back.
  template <typename Predicate>
  void TakeIf(std::size_t count, Predicate accepts, BlockQueue& taken) {
    for (Block* block = nullptr; count > 0 && (block = Pop()) != nullptr; --count) {
      accepts(*block) ? taken.PushBack(*block) : Push(*block);
    }
  }

 private:
  Block* Pop() {
    const std::scoped_lock lock(mutex_);
    Block* block = blocks_.PopFront();
    if (block == nullptr) return nullptr;
    block->Claim(BlockState::kDeferred);
    --count_;
    bytes_ -= block->bytes;
    return block;
  }

  std::mutex mutex_;
  BlockQueue blocks_;                  // Guarded by mutex_.
  std::atomic<std::size_t> count_{0};  // Written under mutex_.
  std::atomic<std::size_t> bytes_{0};  // Written under mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
