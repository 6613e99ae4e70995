// Gets blocks from the driver and gives them back. No list's mutex is held during any of this.
#pragma once

#include <algorithm>
#include <cstddef>
#include <new>

#include "arena.hpp"
#include "block_index.hpp"
#include "contexts.hpp"
#include "sanitizer.hpp"
#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// All that differs between device and pinned memory inside the engine.
struct Memory {
  bool pinned = false;
  unsigned pinned_flags = 0;

  cudaError_t Allocate(void** address, std::size_t bytes) const {
    return pinned ? cudaHostAlloc(address, bytes, pinned_flags | cudaHostAllocPortable) : cudaMalloc(address, bytes);
  }

  cudaError_t Free(void* address) const { return pinned ? cudaFreeHost(address) : cudaFree(address); }
};

struct Supply {
  Block* block = nullptr;  // No stream is using it.
  Source source = Source::kOtherStream;
  cudaError_t error = cudaSuccess;
  bool over_hard_limit = false;  // The error is ours, not the driver's.

  static Supply OverHardLimit() { return {nullptr, Source::kDriver, cudaErrorMemoryAllocation, true}; }
};

class Driver {
 public:
  Driver(Memory memory, BlockIndex& index, Contexts& contexts) : memory_(memory), index_(index), contexts_(contexts) {}

  Supply Create(Arena& arena, Context& home, const Size& size) {
    Block& block = index_.NewRecord();
    if (!arena.Account().reserved.TryTake(size.bytes)) {
      index_.Recycle(block);
      return Supply::OverHardLimit();
    }
    block.bytes = size.bytes;
    block.bin = size.bin;
    block.home = &home;
    block.arena = &arena;
    block.device = arena.Device();
    block.poisoned = false;
    if (const cudaError_t error = AllocateMemory(block); error != cudaSuccess) {
      Forget(block);
      return {nullptr, Source::kDriver, error};
    }
    try {
      index_.Insert(block);
    } catch (const std::bad_alloc&) {
      Succeeded(Release(block));
      throw;
    }
    return {&block, Source::kDriver};
  }

  // Waits until no stream uses the block, and gives it back. On failure it joins its arena's release queue.
  cudaError_t Release(Block& block) {
    index_.Erase(block);
    if (memory_.pinned && block.poisoned) AllowHostAccess(block.address, block.bytes);
    const cudaError_t error = WaitAndFree(block);
    if (error != cudaSuccess) {
      block.arena->ToRelease().Push(block);
      return error;
    }
    CloseAllUses(block);
    block.arena->Account().bytes -= block.bytes;
    Forget(block);
    return cudaSuccess;
  }

 private:
  void Forget(Block& block) {
    block.arena->Account().reserved.Give(block.bytes);
    index_.Recycle(block);
  }

  cudaError_t AllocateMemory(Block& block) const {
    DriverAccount& account = block.arena->Account();
    DeviceGuard guard;
    if (const cudaError_t error = guard.Enter(block.home->Device()); error != cudaSuccess) return error;
    ++account.allocations;
    const cudaError_t error = SparingCaptures([&] { return memory_.Allocate(&block.address, block.bytes); });
    if (error != cudaSuccess) return error;
    const std::size_t held = account.bytes += block.bytes;
    std::size_t peak = account.peak_bytes.load();
    while (peak < held && !account.peak_bytes.compare_exchange_weak(peak, held)) {
    }
    block.arena->AdvanceClock();
    return cudaSuccess;
  }

  cudaError_t WaitAndFree(Block& block) {
    // A reset has freed the memory already, and its address may by now be someone else's.
    if (const cudaError_t error = block.home->Verify(); error != cudaSuccess || block.home->IsDead()) return error;
    WaitForMarks(block);
    if (const cudaError_t error = DrainOtherDevices(block); error != cudaSuccess) return error;
    DeviceGuard guard;
    if (const cudaError_t error = guard.Enter(block.home->Device()); error != cudaSuccess) return error;
    ++block.arena->Account().frees;
    return SparingCaptures([&] { return memory_.Free(block.address); });
  }

  // cudaFree and cudaFreeHost wait for the device that allocated the memory, but for no other.
  cudaError_t DrainOtherDevices(Block& block) {
    bool lost = false;
    block.ForEachUse([&lost](const Use& use) { lost = lost || use.state == Use::State::kLost; });
    cudaError_t error = lost ? contexts_.FindAll() : cudaSuccess;
    contexts_.ForEach([&](Context& context) {
      if (&context != block.home && MayBeUnguardedOn(block, context)) error = FirstError(error, context.Drain());
    });
    return error;
  }

  static bool MayBeUnguardedOn(Block& block, const Context& context) {
    bool unguarded = false;
    block.ForEachUse([&](const Use& use) {
      if (use.state == Use::State::kGuarded) return;
      unguarded = unguarded || use.list == nullptr || use.list->GetContext() == &context;
    });
    return unguarded;
  }

  const Memory memory_;
  BlockIndex& index_;
  Contexts& contexts_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
