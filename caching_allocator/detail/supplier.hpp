// Finds a block for an allocation that the stream's own list could not serve.
#pragma once

#include <cstddef>
#include <mutex>

#include "arena.hpp"
#include "driver.hpp"
#include "janitor.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Order {
  Size size;
  Arena* arena = nullptr;
  Context* home = nullptr;  // Where a new block would be allocated. It is known not to have been reset.
  FreeList* own = nullptr;  // The stream's list, if it has one in this arena.
};

class Supplier {
 public:
  Supplier(Driver& driver, Janitor& janitor, Contexts& contexts, bool wait_for_pending)
      : driver_(driver), janitor_(janitor), contexts_(contexts), wait_for_pending_(wait_for_pending) {}

  Supply Fill(const Order& order) {
    janitor_.OnMiss(*order.arena, order.home);
    // Releasing the cache would not help.
    if (order.size.bytes > order.arena->Account().reserved.Limit()) return Supply::OverHardLimit();
    Block* cached = ShouldGrow(order) ? nullptr : Steal(order);
    if (cached == nullptr && wait_for_pending_) cached = WaitForPending(order);
    janitor_.ForgetResetDevices();
    if (cached != nullptr) return {cached};
    const Supply created = Create(order);
    return created.error == cudaErrorMemoryAllocation ? Recover(order, created) : created;
  }

 private:
  // Threads whose blocks finish at once could pass too few of them around for ever, with a query at every allocation.
  // So a stream that keeps being robbed gets its own, if they are small. Large blocks stay shared to save memory.
  [[nodiscard]] bool ShouldGrow(const Order& order) const {
    constexpr std::size_t kLargestPrivateBlock = std::size_t{1} << 20U;
    if (order.own == nullptr || order.size.bytes > kLargestPrivateBlock || wait_for_pending_) return false;
    if (!order.arena->Cap().HasRoomFor(order.size.bytes)) return false;
    return order.own->WithShelf([&order](Shelf& shelf) { return shelf.TakeRobberyCredit(order.size.bin); });
  }

  static bool CheckUsable(Block& block, const Context* vouched) {
    if (IsMemoryValid(block, vouched)) return true;
    block.arena->ToRelease().Push(block);
    return false;
  }

  Block* Steal(const Order& order) {
    Block* block = order.arena->Steal(order.size, order.own, order.home, contexts_);
    return block != nullptr && CheckUsable(*block, order.home) ? block : nullptr;
  }

  static Block* WaitForPending(const Order& order) {
    Block* block = order.arena->TakePending(order.size, order.own);
    if (block == nullptr) return nullptr;
    WaitForMarks(*block);
    if (!IsFullyGuarded(*block)) {
      order.arena->ToRelease().Push(*block);
      return nullptr;
    }
    CloseAllUses(*block);
    return CheckUsable(*block, order.home) ? block : nullptr;
  }

  Supply Create(const Order& order) { return driver_.Create(*order.arena, *order.home, order.size); }

  // Other threads may take what we release, so we go on for as long as there is more to release.
  Supply Recover(const Order& order, Supply supply) {
    constexpr int kMostRounds = 16;
    Arena& arena = *order.arena;
    // Pinned blocks that died with another device count towards the hard limit until that reset is noticed.
    if (supply.over_hard_limit && arena.Device() == kNoDevice) contexts_.VerifyAll(order.home);
    janitor_.SettleResets();
    const std::scoped_lock lock(arena.FlushMutex());
    for (int round = 0; round < kMostRounds && supply.error == cudaErrorMemoryAllocation; ++round) {
      if (!supply.over_hard_limit) (void)cudaGetLastError();
      ++arena.Account().out_of_memory_retries;
      if (Block* block = WaitForPending(order)) return {block};
      Succeeded(janitor_.TrimLocked(arena, supply.over_hard_limit ? CachedBytesThatFit(order) : 0));
      supply = Create(order);
      arena.RecallLeases();
      if (arena.Cap().Taken() == 0) break;
    }
    return supply;
  }

  static std::size_t CachedBytesThatFit(const Order& order) {
    const Budget& reserved = order.arena->Account().reserved;
    order.arena->RecallLeases();
    const std::size_t room = reserved.Limit() - reserved.Taken() + order.arena->Cap().Taken();
    return room > order.size.bytes ? room - order.size.bytes : 0;
  }

  Driver& driver_;
  Janitor& janitor_;
  Contexts& contexts_;
  const bool wait_for_pending_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
