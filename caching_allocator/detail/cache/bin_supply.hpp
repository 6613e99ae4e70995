// CUB's way: each block is one allocation from the driver, and a freed block serves only its own bin.
#pragma once

#include "supply.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class BinSupply final : public Supply {
 public:
  using Supply::Supply;

 private:
  // False for a stream that other threads keep stealing small blocks from: see StealHistory.
  bool PrefersStealing(const Miss& miss) override {
    const CacheBudget& budget = parts_.budget;
    if (miss.OwnCache() == nullptr || miss.size.bytes > StealHistory::kLargestPrivateBlock) return true;
    if (!budget.cap.HasRoomFor(miss.size.bytes)) return true;
    // Under a tight cap, private blocks would crowd out larger ones, each of which then costs two calls of the driver.
    if (budget.cap_was_full.load() && miss.size.bytes > budget.cap.Limit() / 1024) return true;
    return !miss.OwnCache()->TryGrowPrivately(miss.size.bin);
  }

  Refilled TakeFromDriver(const Miss& miss, bool /*last_resort*/) override {
    Draft draft(*this, miss);
    draft.Prepare();
    const Range range = parts_.upstream.Allocate(*miss.home, miss.size.bytes);
    if (range.error != cudaSuccess) return {nullptr, Source::kDriver, range.error, range.over_hard_limit};
    return {&draft.Complete(*miss.home, Span::Of(range.address, miss.size.bytes)), Source::kDriver};
  }

  cudaError_t TakeMemoryBack(const Block& block) override { return parts_.upstream.Free(*block.home, block.GetSpan()); }

  [[nodiscard]] bool HasVanished(const Block& block) const override { return block.home->IsKnownDead(); }

  cudaError_t Drain(Context& context, bool has_every_block) override {
    const cudaError_t error = context.Drain();
    if (error != cudaErrorMemoryAllocation || !has_every_block) return error;
    // Not even the drain's one byte is left. Freeing a block of the context is the very call that it would have made.
    ClearLastError(error);
    return cudaSuccess;
  }
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
