// The graphs that have used blocks. A freed block waits here until its graphs have ended, and meanwhile serves later
// allocations of the capture that it was allocated in. A block that was allocated in a set belongs to the whole set.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "../cache/domain.hpp"
#include "../gpu/graph_handle.hpp"
#include "../gpu/graph_order.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A default handle names the stream of the current context.
template <typename = void>
class Captures {
 public:
  // `reuses` is false for memory that the CPU may write, since the CPU does not follow the graph's order.
  // `prefers_cached` is true for a program that was written for bins: see PassesOver.
  Captures(bool reuses, bool has_heap, bool prefers_cached)
      : reuses_(reuses), has_heap_(has_heap), prefers_cached_(prefers_cached) {}

  // When a stream is named for a block.
  enum class Occasion : std::uint8_t { kAllocation, kRecord, kFree };

  // Keeps the block for the graph that the stream is capturing, if any. On failure the graph may not know the block.
  cudaError_t Tie(Block& block, cudaStream_t stream, Occasion occasion) noexcept try {
    GraphUses& uses = block.Foreign().graphs;
    const std::uint64_t born_in = std::exchange(uses.born_in, 0);
    const std::scoped_lock lock(mutex_);
    CaptureInfo& capture = scratch_capture_;
    if (const cudaError_t error = Meet(stream, capture); error != cudaSuccess) return error;
    if (capture.graph == nullptr) return cudaSuccess;
    Graph& graph = graphs_.at(capture.id);
    DropEndedGraphs(uses);
    // From an earlier capture of the set. Its streams may have used the block since, with no fence.
    const bool inherits = born_in != 0 && born_in < graph.number && uses.AreOnlyOf(graph.keeper);
    const bool is_own = occasion == Occasion::kAllocation || born_in == graph.number || inherits;
    const CaptureId id = is_own ? graph.keeper : capture.id;
    if (std::count(uses.ids.begin(), uses.ids.end(), id) == 0) uses.ids.push_back(id);
    if (!is_own) return cudaSuccess;
    if (born_in != graph.number) uses.freed_at.emplace();
    graph.has_allocated = true;
    uses.born_in = graph.number;
    uses.needs_drain = uses.needs_drain || inherits;
    if (occasion == Occasion::kFree && reuses_) NoteEndOfUse(graph, capture, uses);
    return cudaSuccess;
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }

  // See AllocatorBase::JoinGraphSet. May throw std::bad_alloc.
  [[gnu::cold]] cudaError_t JoinSet(cudaStream_t stream, std::uint64_t set) {
    GraphWatch::KeepCodeLoaded();  // Before the lock.
    const std::scoped_lock lock(mutex_);
    CaptureInfo& capture = scratch_capture_;
    if (const cudaError_t error = Meet(stream, capture); error != cudaSuccess) return error;
    if (capture.graph == nullptr) return cudaErrorInvalidValue;
    Graph& graph = graphs_.at(capture.id);
    if (graph.set || graph.has_allocated) return graph.set == set ? cudaSuccess : cudaErrorInvalidValue;
    if (reuses_) graph.keeper = AddMemberTo(set);
    graph.set = set;
    return cudaSuccess;
  }

  // A block that this capture or its set has freed, and that the stream's next work will follow. It may be up to
  // `slack` bytes too large, or of any size if memory has run out, which kNoLimit says. It stays tied to the graph.
  Block* TakeFreed(cudaStream_t stream, Miss& miss, std::size_t slack) noexcept try {
    if (!reuses_) return nullptr;
    const std::scoped_lock lock(mutex_);
    CaptureInfo& capture = scratch_capture_;
    if (ReadCapture(stream, capture) != cudaSuccess || capture.graph == nullptr) return nullptr;
    const auto graph = graphs_.find(capture.id);
    if (graph == graphs_.end()) return nullptr;
    // A set's graphs are often one computation at several sizes. With more slack, results would keep large temporaries.
    if (graph->second.set) slack = std::max(slack, 2 * miss.size.bytes);
    return TakeFor(graph->second, capture, miss, slack);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  // Takes a freed block whose uses have all ended. False if no graph that lives has used it.
  bool Keep(Block& block) noexcept {
    if (!block.WasInGraph()) return false;
    const std::scoped_lock lock(mutex_);
    ReturnBlocksOfEnded();
    return KeepForNextGraph(block);
  }

  // Gives the blocks of graphs that have ended back to their domains. It never waits for a device.
  void Collect() noexcept {
    const std::scoped_lock lock(mutex_);
    ReturnBlocksOfEnded();
  }

  // These three take no lock.
  [[nodiscard]] bool HasNews() const { return watch_.HasNews(); }
  // False if no block in here could serve that bin. In a heap any can.
  [[nodiscard]] bool MayHave(std::size_t bin) const { return has_heap_ || kept_[bin % kept_.size()].load() != 0; }
  [[nodiscard]] std::uint64_t GraphsEnded() const { return ended_.load(); }

  BlockQueue TakeDead() noexcept {
    BlockQueue dead;
    const std::scoped_lock lock(mutex_);
    for (auto& [id, graph] : graphs_) {
      graph.kept.ForEach([&, &graph = graph](Block& block) {
        if (block.home->IsKnownDead()) dead.PushBack(Remove(graph, block));
      });
      for (auto entry = graph.reusable.begin(); entry != graph.reusable.end();) {
        entry = entry->second->home->IsKnownDead() ? graph.reusable.erase(entry) : std::next(entry);
      }
    }
    return dead;
  }

 private:
  // One capture's graph, or a set. A set keeps blocks as a graph does, and ends with the last of its members.
  struct Graph {
    BlockQueue kept;
    std::multimap<std::size_t, Block*> reusable;  // Of those, by size and then newest first.
    std::optional<std::uint64_t> set;             // The caller's name for it.
    std::size_t members = 0;                      // Of a set. The rest is a capture's.
    std::uint64_t number = 0;                     // Captures are counted from 1, as we meet them.
    CaptureId keeper = 0;                         // Of the blocks that it allocates: itself, or its set.
    bool has_allocated = false;
    GraphOrder order;
    std::map<std::size_t, std::size_t> passes_left;  // By block size. See PassesOver.
  };

  // Reads the stream's capture. If there is one, it has its Graph afterwards.
  cudaError_t Meet(cudaStream_t stream, CaptureInfo& capture) {
    if (const cudaError_t error = ReadCapture(stream, capture); error != cudaSuccess) return error;
    if (capture.graph == nullptr || graphs_.count(capture.id) != 0) return cudaSuccess;
    ReturnBlocksOfEnded();           // A program that only records streams makes no other call that would.
    std::map<CaptureId, Graph> one;  // Made first, since nothing may throw once the graph is watched.
    one[capture.id].keeper = capture.id;
    one[capture.id].number = ++captures_met_;
    const cudaError_t error = watch_.Watch(stream, capture);
    if (error == cudaSuccess) graphs_.merge(one);
    return error;
  }

  // Gives the set's id. CUDA counts its captures upwards, so sets are counted down from the top.
  CaptureId AddMemberTo(std::uint64_t set) {
    auto entry = graphs_.upper_bound(next_set_id_);
    while (entry != graphs_.end() && entry->second.set != set) ++entry;
    if (entry == graphs_.end()) entry = graphs_.try_emplace(next_set_id_--).first;
    entry->second.set = set;
    ++entry->second.members;
    return entry->first;
  }

  // If the driver will not say where the use ends, this capture simply does not reuse the block.
  static void NoteEndOfUse(Graph& graph, const CaptureInfo& capture, GraphUses& uses) noexcept try {
    if (uses.freed_at && graph.order.JoinEndOf(capture, *uses.freed_at) != cudaSuccess) uses.freed_at.reset();
  } catch (const std::bad_alloc&) {
    uses.freed_at.reset();
  }

  Block* TakeFor(Graph& graph, const CaptureInfo& capture, Miss& miss, std::size_t slack) {
    Graph& keeper = graphs_.at(graph.keeper);
    auto& reusable = keeper.reusable;
    GraphPoint& start = scratch_point_;
    start.MoveToStart();
    if (reusable.empty() || graph.order.JoinStartOfNext(capture, start) != cudaSuccess) return nullptr;
    const Size roomy = miss.size.WithSlack(slack);
    const auto first = reusable.lower_bound(roomy.bytes);
    std::size_t polls_left = slack == kNoLimit ? kNoLimit : 8;
    for (auto entry = first; entry != reusable.end() && roomy.IsServedBy(entry->first); ++entry) {
      Block& block = *entry->second;
      if (block.home != miss.home || !(HasFreedBefore(graph, block, start) || TryLend(block, graph, polls_left)))
        continue;
      if (prefers_cached_ && !graph.set && slack != kNoLimit && PassesOver(graph, miss)) return nullptr;
      reusable.erase(entry);
      return &Remove(keeper, block);
    }
    miss.is_growing = first != reusable.begin() && miss.size.JustBelow().IsServedBy(std::prev(first)->first);
    return nullptr;
  }

  // Whether one capture holds all the block's uses, and we know where they end.
  static bool EndsInItsCapture(Block& block) {
    const GraphUses& uses = block.foreign->graphs;
    return uses.born_in != 0 && uses.freed_at && block.HasNoStreamWork();
  }

  // A block that is reused so keeps that point, since its last user's work may outlast a FreeAsync on another branch.
  static bool HasFreedBefore(const Graph& graph, Block& block, const GraphPoint& point) {
    const GraphUses& uses = block.foreign->graphs;
    return uses.born_in == graph.number && EndsInItsCapture(block) && point.IsAtOrAfter(*uses.freed_at);
  }

  // The graphs of a set never overlap. So a capture may have, on any branch, a block that was free before we met it,
  // and whose fences show it idle. The block then counts as allocated in this capture.
  static bool TryLend(Block& block, const Graph& taker, std::size_t& polls_left) {
    GraphUses& uses = block.foreign->graphs;
    if (taker.number <= uses.captures_met_at_free || polls_left == 0) return false;
    const bool is_pending = FindPendingUse(block) != nullptr;
    polls_left -= is_pending ? 1 : 0;
    if (is_pending || HasUnfencedUse(block)) return false;
    uses.born_in = taker.number;
    uses.freed_at.emplace();
    return true;
  }

  // CUB hands out a bin's cached blocks in turn, so a program may fill one from outside the graph although it was
  // allocated after a temporary's free. So a capture passes its temporaries over once for each block that is cached.
  static bool PassesOver(Graph& graph, const Miss& miss) {
    const auto [entry, is_first] = graph.passes_left.try_emplace(miss.size.bytes);
    std::size_t& left = entry->second;
    if (is_first) left = miss.arena->CachedBytesIn(miss.size.bin) / miss.size.bytes;
    return std::exchange(left, SaturatingMinus(left, 1)) != 0;
  }

  void DropEndedGraphs(GraphUses& uses) const {
    const auto has_ended = [this](CaptureId id) { return graphs_.count(id) == 0; };
    uses.ids.erase(std::remove_if(uses.ids.begin(), uses.ids.end(), has_ended), uses.ids.end());
  }

  bool KeepForNextGraph(Block& block) {
    if (!block.foreign) return false;
    GraphUses& uses = block.foreign->graphs;
    DropEndedGraphs(uses);
    if (uses.ids.empty()) {
      if (uses.needs_drain) block.owner.state = Use::State::kLost;
      return false;
    }
    Graph& graph = graphs_[uses.ids.back()];
    DomainOf(block).Held().KeepForGraph(block);
    graph.kept.PushBack(block);
    ++kept_[block.bin % kept_.size()];
    uses.captures_met_at_free = captures_met_;
    const bool is_reusable = graph.members != 0 ? !block.in_unknown_graph : EndsInItsCapture(block);
    if (reuses_ && uses.ids.size() == 1 && is_reusable) OfferAgain(graph, block);
    return true;
  }

  static void OfferAgain(Graph& graph, Block& block) noexcept try {
    graph.reusable.emplace_hint(graph.reusable.lower_bound(block.bytes), block.bytes, &block);
  } catch (const std::bad_alloc&) {
    return;
  }

  Block& Remove(Graph& graph, Block& block) {
    graph.kept.Remove(block);
    DomainOf(block).Held().TakeFromGraph(block);
    --kept_[block.bin % kept_.size()];
    return block;
  }

  void ReturnBlocksOfEnded() {
    if (!HasNews()) return;
    for (const CaptureId id : watch_.TakeEnded()) {
      ++ended_;
      const CaptureId keeper = graphs_.at(id).keeper;
      ReturnBlocksOf(id);
      if (keeper != id && --graphs_.at(keeper).members == 0) ReturnBlocksOf(keeper);
    }
  }

  void ReturnBlocksOf(CaptureId id) {
    const auto ended = graphs_.extract(id);
    Graph& graph = ended.mapped();
    graph.kept.ForEach([&](Block& block) {
      if (!KeepForNextGraph(Remove(graph, block))) DomainOf(block).CacheOrHold(block);
    });
  }

  const bool reuses_;
  const bool has_heap_;
  const bool prefers_cached_;
  GraphWatch watch_;
  // Also held while blocks are on their way back to a domain, so that an allocation can wait for them.
  std::mutex mutex_;
  std::map<CaptureId, Graph> graphs_;                // Guarded by mutex_. Those that are not known to have ended.
  std::uint64_t captures_met_ = 0;                   // Guarded by mutex_.
  CaptureId next_set_id_ = ~CaptureId{0};            // Guarded by mutex_.
  std::atomic<std::uint64_t> ended_{0};              // Written under mutex_.
  std::array<std::atomic<std::size_t>, 64> kept_{};  // Written under mutex_. Blocks, by their bin.
  // Guarded by mutex_, and kept only to spare their allocation.
  CaptureInfo scratch_capture_;
  GraphPoint scratch_point_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
