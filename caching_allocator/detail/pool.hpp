// The engine behind both allocators: the life of a block from allocate to free. docs/design.md explains the whole.
#pragma once

#include <cstddef>
#include <utility>

#include "../options.hpp"
#include "graph_hold.hpp"
#include "janitor.hpp"
#include "streams.hpp"
#include "supplier.hpp"
#include "usher.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Request {
  int device = kNoDevice;  // Where device memory is wanted. kNoDevice: the current one, or an attached stream's own.
  std::size_t bytes = 0;
  cudaStream_t stream = nullptr;
  Reuse reuse = Reuse::kInStreamOrder;
};

class Pool {
 public:
  Pool(const Options& options, bool pinned, SizeClasses classes)
      : pinned_(pinned),
        evict_oldest_(options.evict_oldest),
        classes_(std::move(classes)),
        arenas_(options, pinned, classes_.BinCount()),
        driver_({pinned, options.pinned_flags}, index_, contexts_),
        supplier_(driver_, janitor_, contexts_, options.wait_for_pending) {}

  [[nodiscard]] const SizeClasses& Classes() const { return classes_; }
  BlockIndex& Index() { return index_; }
  Contexts& GetContexts() { return contexts_; }
  Arenas& GetArenas() { return arenas_; }
  Streams& GetStreams() { return streams_; }
  Janitor& GetJanitor() { return janitor_; }
  Usher& GetUsher() { return usher_; }

  // The block is the caller's alone until it is published through Block::live.
  // May throw std::bad_alloc, and then holds nothing.
  cudaError_t Allocate(const Request& request, Block*& block) {
    int device = request.device;
    StreamIdentity stream{request.stream, streams_.AttachedKey(request.stream)};
    if (stream.key == 0) {
      if (const cudaError_t error = IdentifyUnattached(stream, device); error != cudaSuccess) return error;
    }
    const Size size = classes_.Classify(request.bytes);
    FreeList* list = streams_.FindList(stream.key);
    if (list != nullptr && Serves(*list, device)) {
      block = list->Take(stream.key, stream.handle, size, request.reuse);
      if (block != nullptr && IsMemoryValid(*block, list->GetContext())) return cudaSuccess;
      if (block != nullptr) Discard(*block);
    }
    return AllocateElsewhere(device, stream, size, block);
  }

  // The block has been claimed. It is consumed even on failure.
  cudaError_t Free(Block& block) noexcept {
    if (!block.others.empty()) Usher::DropUsesOfOwnStream(block);
    if (!block.HasOneStream() || !IsCacheable(block)) return FreeSlowly(block, cudaSuccess);
    const PutResult result = block.owner.list->Put(block);
    return result.outcome == PutResult::Outcome::kCached ? cudaSuccess : AfterRefusal(block, result);
  }

 private:
  // --- Allocating.

  cudaError_t IdentifyUnattached(StreamIdentity& stream, int& device) const {
    if (const cudaError_t error = Identify(stream.handle, device, stream); error != cudaSuccess) return error;
    if (device == kNoDevice) device = stream.device;
    const bool needs_device = device == kNoDevice && (!pinned_ || stream.IsCapturing());
    return needs_device ? cudaGetDevice(&device) : cudaSuccess;
  }

  [[nodiscard]] bool Serves(const FreeList& list, int device) const {
    return pinned_ || device == kNoDevice || device == list.GetArena().Device();
  }

  [[gnu::noinline]] cudaError_t AllocateElsewhere(int device, const StreamIdentity& stream, const Size& size,
                                                  Block*& block) {
    ScopedUse use;
    use.Get() = UnidentifiedUse(stream.handle);
    if (!stream.IsCapturing()) {
      if (const cudaError_t error = streams_.Open(stream, use.Get()); error != cudaSuccess) return error;
    }
    Order order{size};
    if (const cudaError_t error = Address(order, device, use.Get().list); error != cudaSuccess) return error;
    const Supply supply = supplier_.Fill(order);
    if (supply.error != cudaSuccess) return supply.error;

    // A capturing stream, or one on another device than the memory, cannot own the block.
    block = supply.block;
    block->requested = size.requested;
    (order.own != nullptr ? block->owner : block->guest) = use.HandOn();
    WithOwnersShelf(*block, [&](Shelf& shelf) { shelf.CountLive(*block, supply.source); });
    const cudaError_t error = stream.IsCapturing() ? HoldForGraph(*block, stream.handle) : cudaSuccess;
    if (error != cudaSuccess) Discard(*block);
    return error;
  }

  cudaError_t Address(Order& order, int device, FreeList* list) {
    if (list != nullptr && Serves(*list, device)) {
      order = {order.size, &list->GetArena(), list->GetContext(), list};
      return cudaSuccess;
    }
    if (const cudaError_t error = contexts_.Find(device, order.home); error != cudaSuccess) return error;
    return arenas_.Find(device, order.arena);
  }

  // Gives up a block that is counted as live, but that the caller has not seen.
  [[gnu::noinline]] static void Discard(Block& block) {
    block.ForEachUse([](Use& use) { use.state = Use::State::kGuarded; });
    WithOwnersShelf(block, [&block](Shelf& shelf) { shelf.CountFreed(block); });
    block.arena->ToRelease().Push(block);
  }

  // --- Freeing.

  [[nodiscard]] bool IsCacheable(const Block& block) const { return block.bin != classes_.UncachedBin(); }

  [[gnu::noinline]] cudaError_t AfterRefusal(Block& block, PutResult result) {
    if (result.outcome == PutResult::Outcome::kOverCap && janitor_.MakeRoom(*block.arena, block.bytes, evict_oldest_)) {
      result = block.owner.list->Put(block);
    }
    if (result.outcome == PutResult::Outcome::kCached) return cudaSuccess;
    return FreeSlowly(block, result.error);
  }

  // Records an event on each of the block's streams, and only then lets anyone else see it.
  [[gnu::noinline]] cudaError_t FreeSlowly(Block& block, cudaError_t error) {
    block.ForEachUse([&](Use& use) { error = FirstError(error, usher_.Guard(block, use)); });
    WithOwnersShelf(block, [&block](Shelf& shelf) { shelf.CountFreed(block); });
    const bool dead = block.home->IsDead();
    if (!dead && (error != cudaSuccess || !IsFullyGuarded(block))) {
      block.arena->ToRelease().Push(block);
    } else if (dead || !IsCacheable(block) || !TryShare(block)) {
      error = FirstError(error, driver_.Release(block));
    }
    janitor_.ForgetResetDevices();
    return error;
  }

  bool TryShare(Block& block) {
    Arena& arena = *block.arena;
    block.age = {};
    return arena.Shared().Put(block) ||
           (janitor_.MakeRoom(arena, block.bytes, evict_oldest_) && arena.Shared().Put(block));
  }

  const bool pinned_;
  const bool evict_oldest_;
  const SizeClasses classes_;
  BlockIndex index_;
  Contexts contexts_;
  Arenas arenas_;
  Streams streams_{contexts_, arenas_};
  Usher usher_{streams_, contexts_};
  Driver driver_;
  Janitor janitor_{driver_, index_, contexts_, arenas_, streams_};
  Supplier supplier_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
