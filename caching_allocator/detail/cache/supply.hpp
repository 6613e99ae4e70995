// Where a domain's blocks come from, and where their memory goes back to. Bins and the heap are its two kinds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "../gpu/contexts.hpp"
#include "../upstream/upstream.hpp"
#include "arenas.hpp"
#include "block_map.hpp"
#include "held_blocks.hpp"
#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A request that the stream's own cache could not serve.
struct Miss {
  Size size;
  Reuse reuse = Reuse::kWhenFinished;
  Arena* arena = nullptr;
  Context* home = nullptr;  // Where a new block would be allocated. The caller has just named it, so it is alive.
  // The stream's open use, if its cache is in this arena. It gets a fence if the block that is found is still pending.
  Use* use = nullptr;
  // A slightly smaller block lies unused, and can be neither merged nor released. Without room to grow, a rising size
  // would leave one such block behind at each step.
  bool is_growing = false;

  [[nodiscard]] StreamCache* OwnCache() const { return use != nullptr ? use->cache : nullptr; }
  [[nodiscard]] bool AcceptsPending() const { return use != nullptr && reuse == Reuse::kInStreamOrder; }
};

// The answer to a miss.
struct Refilled {
  Block* block = nullptr;  // Claimed, and with no use.
  Source source = Source::kOtherStream;
  cudaError_t error = cudaSuccess;
  bool over_hard_limit = false;  // The error is ours, not the driver's.

  [[nodiscard]] bool IsOutOfMemory() const { return error == cudaErrorMemoryAllocation; }
  [[nodiscard]] bool IsDriverOutOfMemory() const { return IsOutOfMemory() && !over_hard_limit; }

  // Before another try, so that a success leaves nothing in CUDA's last error.
  void ClearDriverError() const {
    if (!over_hard_limit) ClearLastError(error);
  }
};

// What every domain of an allocator is built from.
struct DomainSetup {
  const Options& options;
  MemoryKind kind;
  const SizeClasses& classes;
  BlockMap& map;
  Contexts& contexts;
  DriverListener listener;
  // The environment has switched the heap on for a program that was written for bins. That program may count on
  // cudaFree's wait for the whole device, so whatever bins would have released waits in the same way.
  bool replaces_bins;
};

// The methods that give a block may throw std::bad_alloc, and then hold nothing but a deferred block.
class Supply {
 public:
  struct Parts {
    int device;
    const DomainSetup& setup;
    CacheBudget& budget;
    Arenas& arenas;
    Upstream& upstream;
    HeldBlocks& held;
  };

  explicit Supply(const Parts& parts) : parts_(parts) {}
  Supply(const Supply&) = delete;
  Supply& operator=(const Supply&) = delete;
  virtual ~Supply() = default;

  // --- Getting blocks.

  // From the memory that the domain already has, or else from the driver.
  Refilled FindOrGrow(const Miss& miss) {
    const Refilled found = Find(miss);
    if (found.block != nullptr || found.error != cudaSuccess) return found;
    const Miss roomy = miss.is_growing || HasOutgrownSurplus(miss) ? WithRoomToGrow(miss) : miss;
    const Refilled grown = Grow(roomy, /*last_resort=*/false);
    if (!grown.IsOutOfMemory() || roomy.size.bytes == miss.size.bytes) return grown;
    grown.ClearDriverError();
    return Grow(miss, /*last_resort=*/false);
  }

  // `last_resort`: memory has run out, so the heap uses all that it has and asks for no more than is missing.
  Refilled Grow(const Miss& miss, bool last_resort) {
    const Refilled grown = TakeFromDriver(miss, last_resort);
    if (grown.block != nullptr) ++parts_.budget.clock;
    return grown;
  }

  // Takes a cached block of the size, and waits for its work. Null if there is none.
  Block* WaitForPending(const Miss& miss) {
    Block* block = miss.arena->TakePending(miss.size, miss.OwnCache());
    if (block == nullptr) return nullptr;
    WaitForFences(*block);
    return TryReuse(*block, miss) ? block : nullptr;
  }

  // --- Giving blocks back. No cache's mutex is held.

  // Waits until the block is idle, and gives it back. No graph may have the block. If it fails, the block is deferred.
  [[gnu::noinline]] cudaError_t Release(Block& block) {
    BlockQueue one;
    one.PushBack(block);
    const cudaError_t error = WaitUntilIdle(one);
    if (error == cudaSuccess) return GiveBack(block);
    Defer(block);
    return error;
  }

  // The same, with one drain of each context for all the blocks. If that fails, one block must not hold up the rest.
  [[gnu::noinline]] cudaError_t Release(BlockQueue& blocks) {
    const bool idle = SucceededElseClear(WaitUntilIdle(blocks));
    cudaError_t error = cudaSuccess;
    while (Block* block = blocks.PopFront()) KeepFirstError(error, idle ? GiveBack(*block) : Release(*block));
    return error;
  }

  // For a block that the cap has no room for, in a call that must not wait.
  void ReturnToHeapOrHold(Block& block) {
    if (TryReturnToHeap(block)) return;
    IsFullyFenced(block) && !parts_.setup.options.no_cache ? parts_.held.AddSurplus(block) : Defer(block);
  }

  // For a block whose context has died. It never waits, so a heap's range that may be in use elsewhere is deferred.
  [[gnu::noinline]] cudaError_t GiveBackDead(Block& block) {
    Unfence(block);
    bool busy = !HasVanished(block) && FindPendingUse(block) != nullptr;
    parts_.setup.contexts.ForEach(
        [&](Context& context) { busy = busy || (!context.IsKnownDead() && HasUnfencedWorkIn(context, block)); });
    if (!busy) return GiveBack(block);
    Defer(block);
    return cudaSuccess;
  }

  // --- Memory that is in no block. Only the heap has any, so with bins these do nothing.

  [[nodiscard]] virtual bool HasFreeRanges() const { return false; }
  // Takes back finished blocks if the cap needs that, to have room for `bytes` more.
  virtual void ReturnToHeapForCap(std::size_t /*bytes*/) {}
  // Takes back every finished block, for a flush that leaves `keep_bytes`.
  virtual cudaError_t ReturnToHeapForFlush(std::size_t /*keep_bytes*/) { return cudaSuccess; }
  // Releases idle pages until the cap has room for `bytes` more of cached blocks.
  virtual void FitUnderCap(std::size_t /*bytes*/, MayWait /*may_wait*/) {}
  // Leaves at most `keep_bytes` in cached blocks and idle pages together.
  virtual cudaError_t Trim(std::size_t /*keep_bytes*/) { return cudaSuccess; }
  // See AllocatorBase::Reserve. May throw std::bad_alloc.
  virtual Refilled Reserve(Context& /*home*/, std::size_t /*bytes*/) { return {nullptr, {}, cudaErrorNotSupported}; }
  virtual void EndReservation() {}
  // These three are for Decay. Two of them do a bounded part of their work, and say whether that was all.
  virtual bool ReturnUnusedBlocks() { return true; }
  virtual void BeginRound() {}
  virtual bool ReleaseOldPages() { return true; }
  // These two give up the idle pages and the addresses of the dead contexts, or of all.
  virtual cudaError_t CloseDead() { return cudaSuccess; }
  virtual cudaError_t CloseAll() { return cudaSuccess; }
  virtual void AddCounters(MemoryStatistics& /*statistics*/) {}

 protected:
  // A block that has no memory yet. The descriptor comes first, since putting a range back may throw.
  class Draft {
   public:
    Draft(Supply& supply, const Miss& miss) : supply_(supply), map_(supply.parts_.setup.map), miss_(miss) {}
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft() {
      if (block_ != nullptr) map_.ReturnDescriptor(*block_);
    }

    Block& Prepare() { return *(block_ != nullptr ? block_ : block_ = &map_.NewDescriptor()); }

    // Follows Prepare. If it throws std::bad_alloc, the memory is given back, or deferred if it is pending.
    Block& Complete(Context& home, Span span, Zone zone = Zone::kLarge) {
      Block& block = *std::exchange(block_, nullptr);
      block.address = span.Pointer();
      block.bytes = span.bytes;
      block.bin = static_cast<std::uint16_t>(miss_.size.bin);
      block.home = &home;
      block.zone = zone;
      block.arena = miss_.arena;
      block.device = static_cast<std::int16_t>(supply_.parts_.device);
      try {
        map_.Insert(block);
      } catch (const std::bad_alloc&) {
        block.owner.fence != nullptr ? supply_.Defer(block) : ClearLastError(supply_.GiveBack(block));
        throw;
      }
      return block;
    }

   private:
    Supply& supply_;
    BlockMap& map_;
    const Miss& miss_;
    Block* block_ = nullptr;
  };

  void Defer(Block& block) { parts_.held.Defer(block); }

  // For a block whose memory has been given back.
  void DropDescriptor(Block& block) {
    CloseAllUses(block);
    parts_.setup.map.ReturnDescriptor(block);
  }

  const Parts parts_;

 private:
  // --- What differs between bins and the heap.

  // A block that is cut from free memory. It gives neither a block nor an error if there is none.
  virtual Refilled Cut(const Miss& /*miss*/) { return {}; }
  // A block that is cut from memory which falls free within a short time.
  virtual Block* CutAfterPause(const Miss& /*miss*/) { return nullptr; }
  // A block that is cut from another stream's pending memory, and is still pending there.
  virtual Block* CutFromAnyStream(const Miss& /*miss*/) { return nullptr; }
  // Takes a block back with no CUDA call, if no stream has work on it.
  virtual bool TryReturnToHeap(Block& /*block*/) { return false; }
  // Whether another cache's idle block is better than new memory.
  virtual bool PrefersStealing(const Miss& miss) = 0;
  virtual Refilled TakeFromDriver(const Miss& miss, bool last_resort) = 0;
  // Takes the memory of an idle block that is no longer in the block map.
  virtual cudaError_t TakeMemoryBack(const Block& block) = 0;
  // Whether the block's memory has ended with its context.
  [[nodiscard]] virtual bool HasVanished(const Block& block) const = 0;
  // Waits for the context before a release. `has_every_block`: it allocated each block that it may be using.
  virtual cudaError_t Drain(Context& context, bool has_every_block) = 0;

  // --- Finding.

  Refilled Find(const Miss& miss) {
    const Options& options = parts_.setup.options;
    const bool would_wait = options.wait_in_stream || options.wait_for_pending;
    Refilled found = Cut(miss.is_growing ? WithRoomToGrow(miss) : miss);
    if (found.error != cudaSuccess) return found;
    if (found.block == nullptr) found.block = TakeSurplus(miss);
    if (found.block == nullptr && (would_wait || PrefersStealing(miss))) found.block = Steal(miss);
    if (found.block == nullptr && options.wait_in_stream) found.block = WaitInStream(miss);
    if (found.block == nullptr && options.wait_for_pending) found.block = WaitForPending(miss);
    if (found.block == nullptr) found.block = CutAfterPause(miss);
    return found;
  }

  [[nodiscard]] Miss WithRoomToGrow(Miss miss) const {
    miss.size = parts_.setup.classes.WithRoomToGrow(miss.size);
    return miss;
  }

  // Of a block with no pending fence. It is deferred unless that shows it idle, and its memory is alive.
  bool TryReuse(Block& block, const Miss& miss) {
    const bool usable = IsFullyFenced(block) && IsMemoryAlive(block, miss.home);
    usable ? CloseAllUses(block) : Defer(block);
    return usable;
  }

  // A block that is a quarter too large could cost a request its room under the hard limit. So there are none beyond
  // the limit's first 16th, and together they waste at most a 64th of it. The limit itself then bounds the surplus.
  [[nodiscard]] bool IsSurplusLimited(const Miss& miss) const {
    const Budget& hard_limit = parts_.upstream.HardLimit();
    return miss.size.bytes > SaturatingMinus(hard_limit.Limit() / 16, hard_limit.Taken());
  }

  [[nodiscard]] bool HasOutgrownSurplus(const Miss& miss) const {
    return !IsSurplusLimited(miss) && parts_.held.HasSurplus(miss.arena, miss.size.JustBelow());
  }

  Block* TakeSurplus(const Miss& miss) {
    Block* block =
        parts_.held.TakeSurplus(miss.arena, IsSurplusLimited(miss) ? miss.size : miss.size.WithSlackToGrow());
    return block != nullptr && TryReuse(*block, miss) ? block : nullptr;
  }

  Block* Steal(const Miss& miss) {
    while (Block* block = miss.arena->Steal(miss.size, miss.OwnCache())) {
      if (TryReuse(*block, miss)) return block;
    }
    return nullptr;
  }

  // Only within one context: the stream's new fence will stand for the others, and would end with its context.
  Block* WaitInStream(const Miss& miss) {
    if (!miss.AcceptsPending()) return nullptr;
    Block* block = miss.arena->TakePendingIn(*miss.home, miss.size);
    if (block == nullptr) block = CutFromAnyStream(miss);
    if (block == nullptr) return nullptr;
    if (HasOwedFence(*block)) {  // No stream can wait for an owed fence without a barrier.
      if (!miss.arena->PutInCentral(*block, Aside::kUse)) Defer(*block);
      return nullptr;
    }
    if (IsFullyFenced(*block) && IsMemoryAlive(*block, miss.home) && OrderAfterUses(*miss.use, *block)) {
      CloseAllUses(*block);
      return block;
    }
    Defer(*block);
    return nullptr;
  }

  // --- Releasing.

  // Waits for the blocks' fences, and then once for each context in which they may have work that no fence covers.
  [[gnu::noinline]] cudaError_t WaitUntilIdle(const BlockQueue& blocks) {
    bool fenced = true;
    bool lost = false;
    blocks.ForEach([&](Block& block) {
      if (HasVanished(block)) return;
      WaitForFences(block);
      fenced = fenced && IsFullyFenced(block);
      lost = lost || block.FindUse([](const Use& use) { return use.state == Use::State::kLost; }) != nullptr;
    });
    if (fenced) return cudaSuccess;
    Contexts& contexts = parts_.setup.contexts;
    cudaError_t error = lost ? contexts.MeetRunningDevices() : cudaSuccess;
    contexts.ForEach([&](Context& context) { KeepFirstError(error, DrainIfBusy(context, blocks)); });
    return error;
  }

  cudaError_t DrainIfBusy(Context& context, const BlockQueue& blocks) {
    bool busy = false;
    bool has_every_block = true;
    blocks.ForEach([&](Block& block) {
      if (!HasUnfencedWorkIn(context, block)) return;
      busy = true;
      has_every_block = has_every_block && block.home == &context;
    });
    return busy ? Drain(context, has_every_block) : cudaSuccess;
  }

  // A block is still tied to a graph here only if its memory has died. That graph may be running in any context.
  bool HasUnfencedWorkIn(const Context& context, Block& block) const {
    if (HasVanished(block)) return false;
    return block.WasInGraph() || block.FindUse([&](const Use& use) {
      if (use.cache == nullptr || use.state == Use::State::kLost) return use.NeedsDrain();
      return use.NeedsDrain() && use.cache->GetContext() == &context;
    }) != nullptr;
  }

  [[gnu::noinline]] cudaError_t GiveBack(Block& block) {
    parts_.setup.map.Erase(block);  // First, since its address may go to another thread at once.
    const cudaError_t error = TakeMemoryBack(block);
    error == cudaSuccess ? DropDescriptor(block) : Defer(block);
    return error;
  }
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
