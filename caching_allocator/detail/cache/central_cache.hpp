// Cached blocks that belong to no single stream: those used on several, and those left by streams that went quiet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>
#include <tuple>
#include <utility>
#include <vector>

#include "bins.hpp"
#include "block.hpp"
#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A block arrives with a fence on each of its streams. This mutex may be held while taking a stream cache's, never the
// other way round.
class CentralCache {
 public:
  // `state` is that of the blocks in here.
  CentralCache(CacheBudget& budget, BlockState state) : bins_(budget, state) {}

  [[nodiscard]] bool MayHave(std::size_t bin) const { return bins_.MayHave(bin); }

  // False when the cap is full, or the host's memory. A block with no age gets one.
  bool Put(Block& block, Aside aside) noexcept {
    const std::scoped_lock lock(mutex_);
    if (!bins_.Lease(block.bytes, aside)) return false;
    if (block.age == Age{}) block.age = bins_.Now();
    try {
      queues_.emplace(PlaceOf(block, FirstFence(block)), &block);
    } catch (const std::bad_alloc&) {
      bins_.ReturnUnusedLease();
      return false;
    }
    bins_.Push(block);
    return true;
  }

  // A block with no pending fence.
  Block* StealSettled(const Size& size) {
    const std::scoped_lock lock(mutex_);
    auto entry = queues_.lower_bound({size.bin, kIdle, size.bytes, {}});
    const auto in_bin = [&] { return entry != queues_.end() && entry->first.bin == size.bin; };
    if (in_bin() && entry->first.stream == kIdle && size.IsServedBy(entry->second->bytes)) return &Remove(entry);
    for (entry = queues_.lower_bound({size.bin, kIdle + 1, 0, {}}); in_bin();) {
      if (!size.IsServedBy(entry->second->bytes)) {
        ++entry;
      } else if (Block* block = RemoveOrPassOver(entry)) {
        return block;
      }
    }
    return nullptr;
  }

  // As a stream cache's, but it has no allowance.
  template <typename Consume>
  void GiveUpSettled(std::size_t lowest_bin, Spare /*spare*/, Consume consume) {
    const std::scoped_lock lock(mutex_);
    for (auto entry = queues_.lower_bound({lowest_bin, kIdle, 0, {}}); entry != queues_.end();) {
      if (Block* block = RemoveOrPassOver(entry); block != nullptr && consume(*block)) return;
    }
  }

  // The block that `choose` picks from the bins, if any. It may be pending.
  template <typename Choose>
  Block* TakePending(Choose choose) {
    const std::scoped_lock lock(mutex_);
    Block* block = choose(bins_);
    return block != nullptr ? &Remove(Find(*block)) : nullptr;
  }

  template <typename Predicate>
  void TakePendingIf(Predicate accepts, BlockQueue& taken) {
    const std::scoped_lock lock(mutex_);
    for (auto entry = queues_.begin(); entry != queues_.end();) {
      const auto candidate = entry++;
      if (accepts(*candidate->second)) taken.PushBack(Remove(candidate));
    }
  }

  template <typename Action>
  auto WithBins(Action action) {
    const std::scoped_lock lock(mutex_);
    return action(bins_);
  }

  void ReturnUnusedLease() {
    WithBins([](Bins& bins) { bins.ReturnUnusedLease(); });
  }

  void AddUsage(std::vector<Usage>& by_bin) {
    const std::scoped_lock lock(mutex_);
    bins_.AddUsage(by_bin, [](Block& block) { return FindPendingUse(block) != nullptr || !IsFullyFenced(block); });
  }

  [[nodiscard]] bool IsConsistent() {
    const std::scoped_lock lock(mutex_);
    bool consistent = bins_.IsConsistent() && queues_.size() == bins_.TotalUsage().cached_blocks;
    for (const auto& [place, block] : queues_) {
      const Place right = PlaceOf(*block, FirstFence(*block));
      consistent = consistent && !(place < right) && !(right < place) && !block->WasInGraph();
    }
    return consistent;
  }

 private:
  static constexpr StreamKey kIdle = 0;

  // Each bin has a queue of idle blocks, and then one for each stream. A block stands in the queue of its first fence.
  struct Place {
    std::size_t bin;
    StreamKey stream;
    std::uint64_t rank;  // The fence's sequence number, or an idle block's size.
    Age age;

    bool operator<(const Place& other) const {
      return std::tie(bin, stream, rank, age) < std::tie(other.bin, other.stream, other.rank, other.age);
    }
  };
  using Queues = std::multimap<Place, Block*>;

  static Use* FirstFence(Block& block) {
    return block.FindUse([](const Use& use) { return use.fence != nullptr; });
  }

  static Place PlaceOf(const Block& block, const Use* first) {
    if (first == nullptr) return {block.bin, kIdle, block.bytes, block.age};
    return {block.bin, first->fence->stream, first->fence->sequence, block.age};
  }

  Queues::iterator Find(Block& block) {
    auto entry = queues_.lower_bound(PlaceOf(block, FirstFence(block)));
    while (entry->second != &block) ++entry;
    return entry;
  }

  // Removes the block if it is settled, and moves on. One that is pending shows that so is the rest of its queue, so a
  // search costs by the streams that are waited for, however many blocks wait.
  Block* RemoveOrPassOver(Queues::iterator& entry) {
    const Use* pending = FindPendingUse(*entry->second);
    if (pending == nullptr) return &Remove(entry++);
    entry = PassOver(entry, *pending);
    return nullptr;
  }

  // Gives the next entry that may be settled. If the queue's own fence has finished, the block moves to another queue.
  Queues::iterator PassOver(Queues::iterator entry, const Use& pending) {
    Block& block = *entry->second;
    if (FirstFence(block) == &pending) return queues_.lower_bound({block.bin, entry->first.stream + 1, 0, {}});
    Queues::node_type node = queues_.extract(entry++);
    for (Use* settled = nullptr; (settled = FirstFence(block)) != &pending;) DropSettledFence(*settled);
    node.key() = PlaceOf(block, &pending);
    queues_.insert(std::move(node));
    return entry;
  }

  // An unfenced use must stay, for the block's release. With no cache it stands for every context.
  static void DropSettledFence(Use& use) {
    const bool unfenced = use.NeedsDrain();
    Close(use);
    if (unfenced) use.state = Use::State::kUnfenced;
  }

  Block& Remove(Queues::iterator entry) {
    Block& block = *entry->second;
    queues_.erase(entry);
    bins_.Remove(block);
    bins_.ReturnUnusedLease();
    return block;
  }

  std::mutex mutex_;
  Bins bins_;      // Guarded by mutex_.
  Queues queues_;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
