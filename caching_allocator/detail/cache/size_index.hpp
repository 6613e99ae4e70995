// Finds a block by its size, in a bin that has too many blocks of other sizes to walk past.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>

#include "block.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

enum class End : std::uint8_t { kOldest, kNewest };

// A block's size must not change while it is in here. The methods that add blocks may throw std::bad_alloc.
class SizeIndex {
 public:
  explicit SizeIndex(const BlockQueue& blocks) {
    blocks.ForEach([this](Block& block) { Add(block); });
  }

  void Add(Block& block) { blocks_.emplace(KeyOf(block), &block); }

  void Remove(const Block& block) {
    auto entry = blocks_.lower_bound(KeyOf(block));
    while (entry->second != &block) ++entry;
    blocks_.erase(entry);
  }

  // Of the smallest blocks that serve the size. Null if there is none.
  [[nodiscard, gnu::noinline]] Block* Find(const Size& size, End end) const {
    const auto oldest = blocks_.lower_bound({size.bytes, {}});
    if (oldest == blocks_.end() || !size.IsServedBy(oldest->first.first)) return nullptr;
    return end == End::kOldest ? oldest->second : std::prev(blocks_.lower_bound({oldest->first.first + 1, {}}))->second;
  }

 private:
  using Key = std::pair<std::size_t, Age>;

  static Key KeyOf(const Block& block) { return {block.bytes, block.age}; }

  std::multimap<Key, Block*> blocks_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
