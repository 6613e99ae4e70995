// The heap's side of a domain's policy: where a miss looks before the heap grows, and which idle pages are kept.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "../upstream/heap_sizer.hpp"
#include "arenas.hpp"
#include "back_end.hpp"
#include "carver.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// None of it waits for a stream. The methods that give a block may throw std::bad_alloc.
class HeapSupply {
 public:
  struct Parts {
    Heaps& heaps;
    Upstream& upstream;
    BackEnd& back_end;
    Arenas& arenas;
    Budget& cap;
  };

  HeapSupply(const Parts& parts, BlockMap& map, std::size_t large_bin)
      : parts_(parts),
        large_bin_(large_bin),
        sizer_(parts.heaps, parts.upstream),
        carver_(parts.heaps, map, large_bin) {}

  // --- Getting blocks.

  // Without growing. The further it has to look, the more it disturbs what the caches have.
  Refilled Find(const Miss& miss) {
    BackEnd::Draft draft(parts_.back_end, miss);
    StreamCache* own = miss.OwnCache();
    if (IsTimeToMerge(miss)) Reclaim(*own, large_bin_, Spare::kAllowance, kNoLimit);
    Refilled found{TakeIdle(miss, draft)};
    if (found.block == nullptr) found = CarveOwn(miss, draft);
    const auto reclaim_until_fit = [&](auto& cache) {
      while (found.block == nullptr && Reclaim(cache, 0, Spare::kAllowance, miss.size.bytes))
        found.block = TakeIdle(miss, draft);
      return found.block != nullptr;
    };
    if (found.block == nullptr && (own == nullptr || !reclaim_until_fit(*own)))
      miss.arena->AnyStockedCacheBut(own, reclaim_until_fit);
    return found;
  }

  // The block is still pending on the other stream.
  Block* CarveFromAnyStream(const Miss& miss) {
    BackEnd::Draft draft(parts_.back_end, miss);
    Block* block = nullptr;
    if (miss.size.bin != large_bin_) return block;
    miss.arena->AnyStreamCacheWith(large_bin_, [&](StreamCache& cache) { return (block = Carve(cache, miss, draft)); });
    return block;
  }

  Refilled Grow(const Miss& miss, bool last_resort) {
    BackEnd::Draft draft(parts_.back_end, miss);
    if (last_resort) ReclaimEverywhere();
    for (;;) {
      const Need need{miss.size.bytes, MayCarveOwn(miss) ? carver_.SpansIn(*miss.OwnCache(), *miss.home) : LentSpans{},
                      last_resort};
      draft.Prepare();
      const Growth growth = sizer_.Grow(*miss.home, need);
      if (growth.error != cudaSuccess) return {nullptr, Source::kDriver, growth.error, growth.over_hard_limit};
      Block* block = growth.piece.span ? KeepIfAlive(growth.piece, miss, draft) : CarveOwn(miss, draft).block;
      if (block != nullptr) return {block, Source::kDriver};
    }
  }

  // --- Giving memory up.

  // Every cache's finished blocks go back to the heap.
  void ReclaimEverywhere() noexcept {
    parts_.arenas.ForEachCache(CacheRow::kLeasing,
                               [this](auto& cache) { Reclaim(cache, 0, Spare::kNothing, kNoLimit); });
  }

  // Idle pages count against the cap, but yield to cached blocks. This leaves room for `bytes` more of those.
  cudaError_t FitUnderCap(std::size_t bytes, MayWait may_wait) noexcept {
    Budget& cap = parts_.cap;
    if (cap.Limit() == kNoLimit) return cudaSuccess;
    return KeepIdlePages(SaturatingMinus(cap.Limit(), cap.Taken() + bytes), may_wait);
  }

  // Leaves at most `keep_bytes` in cached blocks and idle pages together.
  cudaError_t Trim(std::size_t keep_bytes) noexcept {
    parts_.arenas.RecallLeases();
    const std::size_t reserved = parts_.upstream.HardLimit().Taken();
    cudaError_t error = CloseDead();
    KeepFirstError(error, KeepIdlePages(SaturatingMinus(keep_bytes, parts_.cap.Taken()), MayWait::kYes));
    if (parts_.upstream.HardLimit().Taken() < reserved) sizer_.ForgetHistory();
    return error;
  }

  cudaError_t CloseDead() noexcept {
    return sizer_.CloseIf([](const Context& context) { return context.IsKnownDead(); });
  }

  cudaError_t CloseAll() noexcept {
    return sizer_.CloseIf([](const Context&) { return true; });
  }

 private:
  // Large blocks should merge before anything is split: left until nothing fits, they make the heap a fifth larger.
  // But asking after them costs a query, so all the streams together may keep a small share of the heap unasked.
  [[nodiscard]] bool IsTimeToMerge(const Miss& miss) const {
    StreamCache* own = miss.OwnCache();
    if (miss.size.bin != large_bin_ || own == nullptr || !own->MayHave(large_bin_)) return false;
    const std::size_t share =
        parts_.upstream.HardLimit().Taken() / 64 / std::max<std::size_t>(miss.arena->BoundCaches(), 1);
    return own->WithBins([this](const Bins& bins) { return bins.BytesIn(large_bin_); }) > share;
  }

  // Gives finished blocks back to the heap, until that has made a free range of this size. False if it has not.
  // They move under the cache's mutex, so that each is always in sight of an allocation that is out of memory.
  template <typename Cache>
  bool Reclaim(Cache& cache, std::size_t lowest_bin, Spare spare, std::size_t bytes) {
    bool made = false;
    cache.GiveUpSettled(lowest_bin, spare, [&](Block& block) {
      const bool in_zone = block.zone == ZoneOf(bytes);
      return made = parts_.back_end.Reclaim(block) >= bytes && in_zone;
    });
    return made;
  }

  [[nodiscard]] bool MayCarveOwn(const Miss& miss) const {
    return miss.AcceptsPending() && miss.size.bin == large_bin_;
  }

  Refilled CarveOwn(const Miss& miss, BackEnd::Draft& draft) {
    Block* block = MayCarveOwn(miss) ? Carve(*miss.OwnCache(), miss, draft) : nullptr;
    if (block == nullptr) return {};
    miss.use->fence = std::exchange(block->owner.fence, nullptr);
    CloseAllUses(*block);
    return {block, Source::kSameStream};
  }

  Block* TakeIdle(const Miss& miss, BackEnd::Draft& draft) {
    draft.Prepare();
    const Piece piece = parts_.heaps.Take(*miss.home, miss.size.bytes);
    return piece.span ? KeepIfAlive(piece, miss, draft) : nullptr;
  }

  // Another context's pinned memory may have died with it. If the driver will not say, the range is not risked either.
  Block* KeepIfAlive(const Piece& piece, const Miss& miss, BackEnd::Draft& draft) {
    Block& block = draft.Complete(piece);
    if (IsMemoryAlive(block, miss.home)) return &block;
    parts_.back_end.Defer(block);
    return nullptr;
  }

  Block* Carve(StreamCache& cache, const Miss& miss, BackEnd::Draft& draft) {
    Use& use = draft.Prepare().owner;
    const Span span = carver_.Carve(cache, *miss.home, miss.size.bytes, use);
    return span ? &draft.Complete({miss.home, span}) : nullptr;
  }

  cudaError_t KeepIdlePages(std::size_t keep_bytes, MayWait may_wait) noexcept {
    const cudaError_t error = sizer_.Shrink(keep_bytes, may_wait);
    parts_.cap.SetAside(parts_.cap.Limit() != kNoLimit ? parts_.heaps.IdlePageBytes() : 0);
    return error;
  }

  const Parts parts_;
  const std::size_t large_bin_;
  HeapSizer sizer_;
  const Carver carver_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
