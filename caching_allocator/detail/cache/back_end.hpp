// Makes blocks from upstream's ranges, and gives them back once they are idle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "../gpu/contexts.hpp"
#include "../upstream/heaps.hpp"
#include "arena.hpp"
#include "block_map.hpp"
#include "deferred_frees.hpp"
#include "miss.hpp"
#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// No cache's mutex is held in any of it, but for Reclaim.
class BackEnd {
 public:
  // A block that has no memory yet. Its descriptor comes first, since a range cannot always be put back without a
  // throw.
  class Draft {
   public:
    Draft(BackEnd& back_end, const Miss& miss) : back_end_(back_end), miss_(miss) {}
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft() {
      if (block_ != nullptr) back_end_.map_.Recycle(*block_);
    }

    // May throw std::bad_alloc.
    Block& Prepare() { return *(block_ != nullptr ? block_ : block_ = &back_end_.map_.NewDescriptor()); }

    // Follows Prepare. If it throws std::bad_alloc, the memory is given back, or deferred if it is pending.
    Block& Complete(const Piece& piece) {
      Block& block = *std::exchange(block_, nullptr);
      block.address = piece.span.Pointer();
      block.bytes = piece.span.bytes;
      block.bin = static_cast<std::uint16_t>(miss_.size.bin);
      block.home = piece.home;
      block.zone = piece.zone;
      block.arena = miss_.arena;
      block.device = static_cast<std::int16_t>(back_end_.device_);
      try {
        back_end_.map_.Insert(block);
      } catch (const std::bad_alloc&) {
        block.owner.fence != nullptr ? back_end_.Defer(block) : ClearLastError(back_end_.GiveBack(block));
        throw;
      }
      return block;
    }

   private:
    BackEnd& back_end_;
    const Miss& miss_;
    Block* block_ = nullptr;
  };

  // With `heaps`, blocks go back to them and not to the driver.
  BackEnd(int device, Upstream& upstream, Heaps* heaps, DeferredFrees& deferred, BlockMap& map, Contexts& contexts)
      : device_(device), upstream_(upstream), heaps_(heaps), deferred_(deferred), map_(map), contexts_(contexts) {}

  // One driver allocation. May throw std::bad_alloc.
  Refilled Create(const Miss& miss) {
    Draft draft(*this, miss);
    draft.Prepare();
    const Range range = upstream_.Allocate(*miss.home, miss.size.bytes);
    if (range.error != cudaSuccess) return {nullptr, Source::kDriver, range.error, range.over_hard_limit};
    return {&draft.Complete({miss.home, Span::Of(range.address, miss.size.bytes)}), Source::kDriver};
  }

  void Defer(Block& block) { deferred_.Push(block); }

  [[nodiscard]] cudaError_t DrainAll() const { return contexts_.DrainAll(device_); }

  // Gives a settled block back to the heap, if its fences show it idle. It makes no CUDA call.
  // Returns the size of the free range that the block has become part of.
  std::size_t Reclaim(Block& block) {
    const std::size_t merged = IsFullyFenced(block) ? GiveToHeap(block) : 0;
    merged != 0 ? Recycle(block) : Defer(block);
    return merged;
  }

  // For a block whose context has died. It never waits, so a heap's range that may be in use elsewhere is deferred.
  cudaError_t Forget(Block& block) {
    Unfence(block);
    bool busy = !HasVanished(block) && FindPendingUse(block) != nullptr;
    contexts_.ForEach(
        [&](Context& context) { busy = busy || (!context.IsKnownDead() && HasUnfencedWorkIn(context, block)); });
    if (!busy) return GiveBack(block);
    Defer(block);
    return cudaSuccess;
  }

  // Waits until the block is idle, and gives it back. No graph may have the block. If it fails, the block is deferred.
  cudaError_t Release(Block& block) {
    BlockQueue one;
    one.PushBack(block);
    const cudaError_t error = WaitUntilIdle(one);
    if (error == cudaSuccess) return GiveBack(block);
    deferred_.Push(block);
    return error;
  }

  // The same, with one drain of each context for all the blocks. If that fails, one block must not hold up the rest.
  cudaError_t Release(BlockQueue& blocks) {
    const bool idle = SucceededElseClear(WaitUntilIdle(blocks));
    cudaError_t error = cudaSuccess;
    while (Block* block = blocks.PopFront()) KeepFirstError(error, idle ? GiveBack(*block) : Release(*block));
    return error;
  }

 private:
  // A heap's mapped pages are still there when their context has died, until we release them.
  [[nodiscard]] bool HasVanished(const Block& block) const { return heaps_ == nullptr && block.home->IsKnownDead(); }

  // Waits for the blocks' fences, and then once for each context in which they may have work that no fence covers.
  cudaError_t WaitUntilIdle(const BlockQueue& blocks) {
    bool fenced = true;
    bool lost = false;
    blocks.ForEach([&](Block& block) {
      if (HasVanished(block)) return;
      WaitForFences(block);
      fenced = fenced && IsFullyFenced(block);
      lost = lost || block.FindUse([](const Use& use) { return use.state == Use::State::kLost; }) != nullptr;
    });
    if (fenced) return cudaSuccess;
    cudaError_t error = lost ? contexts_.MeetRunningDevices() : cudaSuccess;
    contexts_.ForEach([&](Context& context) { KeepFirstError(error, DrainIfBusy(context, blocks)); });
    return error;
  }

  cudaError_t DrainIfBusy(Context& context, const BlockQueue& blocks) const {
    bool busy = false;
    bool only_own_blocks = true;
    blocks.ForEach([&](Block& block) {
      if (!HasUnfencedWorkIn(context, block)) return;
      busy = true;
      only_own_blocks = only_own_blocks && block.home == &context;
    });
    if (!busy) return cudaSuccess;
    if (heaps_ != nullptr) return context.DrainOrSynchronize();  // A full heap would otherwise stay full for good.
    const cudaError_t error = context.Drain();
    if (error != cudaErrorMemoryAllocation || !only_own_blocks) return error;
    // Not even the drain's one byte is left. Freeing a block of the context is the very call that it would have made.
    ClearLastError(error);
    return cudaSuccess;
  }

  // A block is still tied to a graph here only if its memory has died. That graph may be running in any context.
  bool HasUnfencedWorkIn(const Context& context, Block& block) const {
    if (HasVanished(block)) return false;
    return block.WasInGraph() || block.FindUse([&](const Use& use) {
      if (use.cache == nullptr || use.state == Use::State::kLost) return use.NeedsDrain();
      return use.NeedsDrain() && use.cache->GetContext() == &context;
    }) != nullptr;
  }

  cudaError_t GiveBack(Block& block) {
    const cudaError_t error = heaps_ != nullptr ? OutOfMemoryIf(GiveToHeap(block) == 0) : GiveToDriver(block);
    error == cudaSuccess ? Recycle(block) : Defer(block);
    return error;
  }

  static cudaError_t OutOfMemoryIf(bool failed) { return failed ? cudaErrorMemoryAllocation : cudaSuccess; }

  // Both unlist the block first, since its address may go to another thread at once.

  cudaError_t GiveToDriver(Block& block) {
    map_.Erase(block);
    return upstream_.Free(*block.home, block.GetSpan());
  }

  std::size_t GiveToHeap(Block& block) {
    map_.Erase(block);
    return heaps_->Give({block.home, block.GetSpan(), block.zone});
  }

  void Recycle(Block& block) {
    CloseAllUses(block);
    map_.Recycle(block);
  }

  const int device_;
  Upstream& upstream_;
  Heaps* const heaps_;
  DeferredFrees& deferred_;
  BlockMap& map_;
  Contexts& contexts_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
