#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "../base/lock_free.hpp"
#include "../base/size_classes.hpp"
#include "../base/span.hpp"
#include "../gpu/context.hpp"
#include "../gpu/fence.hpp"
#include "../gpu/graph_order.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Arena;
class StreamCache;
struct Holder;

// One stream's work on a block. While it names a cache, that cache stays bound to the stream.
struct Use {
  enum class State : std::uint8_t {
    kIdle,      // There is no work.
    kOpen,      // The caller may still be queueing work. `fence`, if any, covers the block's previous use.
    kFenced,    // The work ends when `fence` finishes.
    kUnfenced,  // No fence covers the work. Only a wait for the stream's whole context does.
    kLost,      // As kUnfenced, and errors have hidden which context that is.
  };

  StreamCache* cache = nullptr;  // Null for a stream that could not be identified, as during a capture.
  cudaStream_t stream = nullptr;
  Fence* fence = nullptr;
  std::uint32_t detachments = 0;  // The cache's count when the use began. If it has changed, `stream` may be dead.
  State state = State::kIdle;
  bool located = true;           // Whether the allocator has met the stream's context.
  bool owed_by_capture = false;  // Only the stream's next call can record the fence, and that may never come.

  [[nodiscard]] bool IsOpen() const { return state == State::kOpen; }
  [[nodiscard]] bool NeedsDrain() const { return state == State::kUnfenced || state == State::kLost; }

  // For an open use whose work needs no fence: there was none, or another stream follows it.
  void EndWithoutWork() { state = fence != nullptr ? State::kFenced : State::kIdle; }
};

// The captures that have named a block.
struct GraphUses {
  std::vector<CaptureId> ids;  // A set stands for those of its captures that have allocated the block.
  // The number of the capture that allocated the block, or has it from its set. Zero once any other has named it.
  std::uint64_t born_in = 0;
  std::optional<GraphPoint> freed_at;      // Where its uses in that graph end, if that is known.
  std::uint64_t captures_met_at_free = 0;  // Zero until the block is first freed to its graphs.
  std::optional<Caller> caller;            // Who named a default stream during a capture. Unknown if several did.
  bool needs_drain = false;                // No fence covers some work from between two captures of its set.

  [[nodiscard]] bool AreOnlyOf(CaptureId id) const { return ids.size() == 1 && ids.front() == id; }
  [[nodiscard]] bool WasKeptForGraph() const { return captures_met_at_free != 0; }
};

// What few blocks need. While the block is live it is guarded by UseTracker::MutexOf.
struct ForeignUses {
  Use leading;                // The stream that allocated or frees the block, when it cannot be the owner.
  std::vector<Use> recorded;  // From RecordStream.
  GraphUses graphs;

  [[nodiscard]] bool IsEmpty() const { return !leading.IsOpen() && recorded.empty() && graphs.ids.empty(); }
};

// Every change of state is to or from kClaimed.
enum class BlockState : std::uint8_t {
  kSpare,          // A descriptor with no memory, in the block map.
  kClaimed,        // One thread has it to itself.
  kLive,           // A caller has it.
  kStreamCached,   // In its owner's stream cache, and guarded by that mutex.
  kCentralCached,  // In its arena's central cache, and guarded by that mutex.
  kSurplus,        // In its arena's surplus, and guarded by that mutex.
  kInGraph,        // Kept for a graph, and guarded by the mutex of Captures.
  kDeferred,       // Among the deferred frees, and guarded by that mutex.
};

// Orders cached blocks by how long they have been idle: CacheBudget::Now, then frees into the block's cache.
using Age = std::pair<std::uint64_t, std::uint64_t>;

// One thread's share of the room below a label's peak: see LabelPeak.
struct alignas(kCacheLine) PeakShare {
  explicit PeakShare(Holder& its_label) : label(its_label) {}

  Holder& label;
  std::atomic<std::size_t> room{0};
};

// Who holds a live block, and since when. It stays empty unless labels or reports are in use.
struct Tag {
  static constexpr std::int64_t kNoTime = INT64_MAX;

  PeakShare* share = nullptr;  // Null if the block has no label.
  Holder* stack = nullptr;
  std::int64_t time = kNoTime;
};

// One range of memory. Its state says who may touch the fields.
struct alignas(kCacheLine) Block {
  // The address while the block is live, else null. A free claims the block by swapping this, so of two frees only one
  // succeeds, and a descriptor that has been recycled for another address is left alone. While
  // BlockMap::ForEachLive copies the block, it is the descriptor's own address instead.
  std::atomic<void*> live{nullptr};
  void* address = nullptr;
  std::size_t bytes = 0;
  std::size_t requested = 0;
  Context* home = nullptr;  // The memory dies with it.
  Arena* arena = nullptr;
  Block* previous = nullptr;
  Block* next = nullptr;

  Use owner;  // The stream whose cache counts the block while it is live. With no cache, the central one does.
  std::unique_ptr<ForeignUses> foreign;
  Age age;
  std::uint16_t bin = 0;
  std::atomic<std::int16_t> device{0};  // The domain's, for a free that has yet to claim the block.
  BlockState state = BlockState::kSpare;
  bool in_unknown_graph = false;  // Freed in a capture whose graph could not be given a reference.
  Zone zone = Zone::kLarge;       // Which of its home's heaps it is cut from, if any.
  std::uint8_t maker = 0;         // For Descriptors.

  // A warm call touches these only if labels or reports are in use.
  Tag tag;
  Block* older = nullptr;  // For Descriptors.

  // Waits out a copy, which takes a few instructions.
  [[nodiscard]] void* LiveAddress() const {
    void* seen = live.load();
    for (; Rarely(seen == this); seen = live.load()) std::this_thread::yield();
    return seen;
  }

  // For a block that has just been claimed from its caller.
  void EndTag() {
    if (tag.share != nullptr) tag.share->room.fetch_add(bytes, std::memory_order_relaxed);
    tag = {};
  }

  [[nodiscard]] Span GetSpan() const { return Span::Of(address, bytes); }

  void Claim([[maybe_unused]] BlockState from) {
    assert(state == from);
    state = BlockState::kClaimed;
  }

  void Become(BlockState to) {
    assert(state == BlockState::kClaimed);
    state = to;
  }

  // Hands the block to a caller, after which any thread may claim it.
  void Publish() {
    Become(BlockState::kLive);
    live.store(address, std::memory_order_release);
  }

  // May throw std::bad_alloc. The record stays for the block's later users.
  ForeignUses& Foreign() {
    if (!foreign) foreign = std::make_unique<ForeignUses>();
    return *foreign;
  }

  [[nodiscard]] bool HasOneStream() const {
    return Usually(owner.IsOpen()) && (Usually(!foreign) || foreign->IsEmpty());
  }
  [[nodiscard]] bool WasInGraph() const { return in_unknown_graph || (foreign && !foreign->graphs.ids.empty()); }
  [[nodiscard]] bool HasNoStreamWork() {
    return !in_unknown_graph && FindUse([](const Use& use) { return use.state != Use::State::kIdle; }) == nullptr;
  }
  [[nodiscard]] const Use& LeadingUse() const {
    return Rarely(foreign != nullptr) && foreign->leading.IsOpen() ? foreign->leading : owner;
  }

  // The first use that the predicate accepts, or null.
  template <typename Predicate>
  Use* FindUse(Predicate accepts) {
    if (accepts(owner)) return &owner;
    if (!foreign) return nullptr;
    if (accepts(foreign->leading)) return &foreign->leading;
    for (Use& use : foreign->recorded) {
      if (accepts(use)) return &use;
    }
    return nullptr;
  }

  template <typename Visit>
  void ForEachUse(Visit visit) {
    FindUse([&visit](Use& use) {
      visit(use);
      return false;
    });
  }
};

static_assert(sizeof(Block) == 3 * kCacheLine);

// Links blocks through their own fields, so that a free never allocates.
class BlockQueue {
 public:
  [[nodiscard]] Block* Front() const { return front_; }
  [[nodiscard]] Block* Back() const { return back_; }

  void PushBack(Block& block) { InsertBefore(nullptr, block); }

  // Null stands for the end.
  void InsertBefore(Block* next, Block& block) {
    block.next = next;
    block.previous = std::exchange(next != nullptr ? next->previous : back_, &block);
    (block.previous != nullptr ? block.previous->next : front_) = &block;
  }

  void Remove(Block& block) {
    (block.previous != nullptr ? block.previous->next : front_) = block.next;
    (block.next != nullptr ? block.next->previous : back_) = block.previous;
  }

  Block* PopFront() {
    Block* block = front_;
    if (block != nullptr) Remove(*block);
    return block;
  }

  // The visitor may remove the block that it is given.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Block* block = front_; block != nullptr;) visit(*std::exchange(block, block->next));
  }

 private:
  Block* front_ = nullptr;
  Block* back_ = nullptr;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
