// Makes and recycles the blocks' descriptors. It has no lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>

#include "block.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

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

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
