// Makes blocks from upstream's ranges, and gives them back once they are idle. No cache's mutex is held in any of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

#include "../base/sanitizer.hpp"
#include "../gpu/contexts.hpp"
#include "../upstream/upstream.hpp"
#include "arena.hpp"
#include "block_map.hpp"
#include "deferred_frees.hpp"
#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A request that the stream's own cache could not serve.
struct Miss {
  Size size;
  Arena* arena = nullptr;
  Context* home = nullptr;     // Where a new block would be allocated. The caller has just named it, so it is alive.
  StreamCache* own = nullptr;  // The stream's cache, if that is in this arena.
};

struct Refilled {
  Block* block = nullptr;  // Claimed, and idle.
  Source source = Source::kOtherStream;
  cudaError_t error = cudaSuccess;
  bool over_hard_limit = false;  // The error is ours, not the driver's.

  [[nodiscard]] bool IsOutOfMemory() const { return error == cudaErrorMemoryAllocation; }
  [[nodiscard]] bool IsDriverOutOfMemory() const { return IsOutOfMemory() && !over_hard_limit; }
};

class BackEnd {
 public:
  BackEnd(int device, Upstream& upstream, DeferredFrees& deferred, BlockMap& map, Contexts& contexts)
      : device_(device), upstream_(upstream), deferred_(deferred), map_(map), contexts_(contexts) {}

  // May throw std::bad_alloc, and then holds nothing.
  Refilled Create(const Miss& miss) {
    Block& block = map_.NewDescriptor();
    const Range range = upstream_.Allocate(*miss.home, miss.size.bytes);
    if (range.error != cudaSuccess) {
      map_.Recycle(block);
      return {nullptr, Source::kDriver, range.error, range.over_hard_limit};
    }
    block.address = range.address;
    block.bytes = miss.size.bytes;
    block.bin = static_cast<std::uint16_t>(miss.size.bin);
    block.home = miss.home;
    block.arena = miss.arena;
    block.device = static_cast<std::int16_t>(device_);
    block.poisoned = false;
    try {
      map_.Insert(block);
    } catch (const std::bad_alloc&) {
      SucceededElseClear(Release(block));
      throw;
    }
    return {&block, Source::kDriver};
  }

  // The one way back to the driver. No graph may have the block. If it fails, the block is deferred.
  cudaError_t Release(Block& block) {
    BlockQueue one;
    one.PushBack(block);
    const cudaError_t error = WaitUntilIdle(one);
    if (error == cudaSuccess) return FreeIdle(block);
    deferred_.Push(block);
    return error;
  }

  // The same, with one drain of each context for all the blocks. If that fails, one block must not hold up the rest.
  cudaError_t Release(BlockQueue& blocks) {
    const bool idle = SucceededElseClear(WaitUntilIdle(blocks));
    cudaError_t error = cudaSuccess;
    while (Block* block = blocks.PopFront()) KeepFirstError(error, idle ? FreeIdle(*block) : Release(*block));
    return error;
  }

 private:
  // Waits for the blocks' fences, and then once for each context in which they may have work that no fence covers.
  // Memory that has died needs no wait.
  cudaError_t WaitUntilIdle(const BlockQueue& blocks) {
    bool fenced = true;
    bool lost = false;
    blocks.ForEach([&](Block& block) {
      if (block.home->IsKnownDead()) return;
      WaitForFences(block);
      fenced = fenced && IsFullyFenced(block);
      lost = lost || block.FindUse([](const Use& use) { return use.state == Use::State::kLost; }) != nullptr;
    });
    if (fenced) return cudaSuccess;
    cudaError_t error = lost ? contexts_.MeetRunningDevices() : cudaSuccess;
    contexts_.ForEach([&](Context& context) { KeepFirstError(error, DrainIfBusy(context, blocks)); });
    return error;
  }

  static cudaError_t DrainIfBusy(Context& context, const BlockQueue& blocks) {
    bool busy = false;
    bool only_own_blocks = true;
    blocks.ForEach([&](Block& block) {
      if (!HasUnfencedWorkIn(context, block)) return;
      busy = true;
      only_own_blocks = only_own_blocks && block.home == &context;
    });
    const cudaError_t error = busy ? context.Drain() : cudaSuccess;
    if (error != cudaErrorMemoryAllocation || !only_own_blocks) return error;
    // Not even the drain's one byte is left. Freeing a block of the context is the very call that it would have made.
    ClearLastError(error);
    return cudaSuccess;
  }

  // A graph may have been launched on any stream of the contexts that the block has been in.
  static bool HasUnfencedWorkIn(const Context& context, Block& block) {
    if (block.home->IsKnownDead()) return false;
    if (block.WasInGraph() && block.home == &context) return true;
    return block.FindUse([&](const Use& use) {
      if (use.cache == nullptr || use.state == Use::State::kLost) return use.NeedsDrain();
      return (use.NeedsDrain() || block.WasInGraph()) && use.cache->GetContext() == &context;
    }) != nullptr;
  }

  cudaError_t FreeIdle(Block& block) {
    map_.Erase(block);  // First, since the driver may give the address to another thread at once.
    if (block.poisoned) AllowHostAccess(block.address, block.bytes);
    if (const cudaError_t error = upstream_.Free(*block.home, block.address, block.bytes); error != cudaSuccess) {
      deferred_.Push(block);
      return error;
    }
    CloseAllUses(block);
    map_.Recycle(block);
    return cudaSuccess;
  }

  const int device_;
  Upstream& upstream_;
  DeferredFrees& deferred_;
  BlockMap& map_;
  Contexts& contexts_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
