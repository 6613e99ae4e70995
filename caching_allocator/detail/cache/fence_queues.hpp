// Freed blocks that belong to no single stream, queued by the fence that they wait for. A stream's fences finish in
// order, so one pending block shows that the rest of its queue is pending too. A search therefore costs by the streams
// that are waited for, however many blocks wait.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>
#include <utility>

#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Guarded by its owner's mutex. The searches poll fences, and so take the mutexes of stream caches.
class FenceQueues {
 public:
  [[nodiscard]] std::size_t Count() const { return queues_.size(); }

  // The block has a fence on each of its streams. May throw std::bad_alloc.
  void Add(Block& block) { queues_.emplace(PlaceOf(block), &block); }

  void Remove(Block& block) {
    auto entry = queues_.lower_bound(PlaceOf(block));
    while (entry->second != &block) ++entry;
    queues_.erase(entry);
  }

  // Among the blocks that are already known to be settled.
  [[nodiscard]] bool HasSettled(const Size& size) { return FindSettled(size) != queues_.end(); }

  // A block with no pending fence, or null. Settled blocks of other sizes move to their bin's first queue on the way.
  Block* TakeSettled(const Size& size) {
    auto entry = FindSettled(size);
    if (entry != queues_.end()) return &Take(entry);
    entry = queues_.lower_bound({size.bin, kSettled + 1, 0, {}});
    for (std::size_t moves_left = kMostBlocksMoved;
         moves_left != 0 && entry != queues_.end() && entry->first.bin == size.bin;) {
      const Use* pending = FindPendingUse(*entry->second);
      if (pending == nullptr && size.IsServedBy(entry->second->bytes)) return &Take(entry);
      entry = PassOver(entry, pending, moves_left);
    }
    return nullptr;
  }

  // Gives `consume` the settled blocks of that bin and above, until it says that it has enough. True if it has.
  template <typename Consume>
  bool GiveUpSettled(std::size_t lowest_bin, Consume consume) {
    std::size_t moves_left = kMostBlocksMoved;
    for (auto entry = queues_.lower_bound({lowest_bin, kSettled, 0, {}}); moves_left != 0 && entry != queues_.end();) {
      if (const Use* pending = FindPendingUse(*entry->second)) {
        entry = PassOver(entry, pending, moves_left);
      } else if (consume(Take(entry++))) {
        return true;
      }
    }
    return false;
  }

  // Pending blocks too.
  template <typename Predicate>
  BlockQueue TakeIf(Predicate accepts) {
    BlockQueue taken;
    for (auto entry = queues_.begin(); entry != queues_.end();) {
      const auto candidate = entry++;
      if (accepts(*candidate->second)) taken.PushBack(Take(candidate));
    }
    return taken;
  }

  [[nodiscard]] bool IsConsistent() const {
    bool consistent = true;
    for (const auto& [place, block] : queues_) {
      const Place right = PlaceOf(*block);
      consistent = consistent && !(place < right) && !(right < place) && !block->WasInGraph();
    }
    return consistent;
  }

 private:
  static constexpr StreamKey kSettled = 0;

  // Each bin has a queue of settled blocks, and then one for each stream. A block stands in that of its first fence.
  struct Place {
    std::size_t bin;
    StreamKey stream;
    std::uint64_t rank;  // The fence's sequence number, or a settled block's size.
    Age age;

    bool operator<(const Place& other) const {
      return std::tie(bin, stream, rank, age) < std::tie(other.bin, other.stream, other.rank, other.age);
    }
  };
  using Queues = std::multimap<Place, Block*>;

  static Use* FirstFence(Block& block) {
    return block.FindUse([](const Use& use) { return use.fence != nullptr; });
  }

  static Place PlaceOf(Block& block) {
    const Use* first = FirstFence(block);
    if (first == nullptr) return {block.bin, kSettled, block.bytes, block.age};
    return {block.bin, first->fence->stream, first->fence->sequence, block.age};
  }

  Queues::iterator FindSettled(const Size& size) {
    const auto entry = queues_.lower_bound({size.bin, kSettled, size.bytes, {}});
    const bool is_settled = entry != queues_.end() && entry->first.bin == size.bin && entry->first.stream == kSettled;
    return is_settled && size.IsServedBy(entry->second->bytes) ? entry : queues_.end();
  }

  // Gives the next entry that may be settled. `pending` is the block's first pending use, or null. If the queue's own
  // fence has finished, the block moves to another queue.
  Queues::iterator PassOver(Queues::iterator entry, const Use* pending, std::size_t& moves_left) {
    Block& block = *entry->second;
    if (FirstFence(block) == pending) return queues_.lower_bound({block.bin, entry->first.stream + 1, 0, {}});
    --moves_left;
    Queues::node_type node = queues_.extract(entry++);
    for (Use* settled = nullptr; (settled = FirstFence(block)) != pending;) DropSettledFence(*settled);
    node.key() = PlaceOf(block);
    queues_.insert(std::move(node));
    return entry;
  }

  // An unfenced use must stay, for the block's release. With no cache it stands for every context.
  static void DropSettledFence(Use& use) {
    const bool unfenced = use.NeedsDrain();
    Close(use);
    if (unfenced) use.state = Use::State::kUnfenced;
  }

  Block& Take(Queues::iterator entry) {
    Block& block = *entry->second;
    queues_.erase(entry);
    return block;
  }

  Queues queues_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
