// The heap's side of a domain's policy: where a miss looks before the heap grows, and which idle pages are kept.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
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
    bool replaces_bins;  // See DomainSetup.
  };

  HeapSupply(const Parts& parts, BlockMap& map, std::size_t large_bin)
      : parts_(parts),
        large_bin_(large_bin),
        sizer_(parts.heaps, parts.upstream),
        carver_(parts.heaps, map, large_bin) {}

  // --- Getting blocks.

  // Without growing. The further it has to look, the more it disturbs what the caches have.
  Refilled Find(const Miss& miss) {
    // The driver would notice a dead context, but a free range would not.
    const cudaError_t error = miss.home->Check();
    if (error != cudaSuccess || miss.home->IsKnownDead()) {
      return {nullptr, Source::kDriver, FirstError(error, cudaErrorContextIsDestroyed)};
    }
    Search search(parts_.back_end, miss);
    if (miss.arena->SurplusBytes() != 0) ReclaimAll(miss.arena->Surplus(), 0, Spare::kNothing);
    if (IsTimeToMerge(miss)) ReclaimAll(*miss.OwnCache(), large_bin_, Spare::kAllowance);
    const bool carves_first = HasMuchToCarve(miss);
    if (Block* block = carves_first ? CarveOwn(search) : nullptr) return {block, Source::kSameStream};
    if (Block* block = TakeIdle(search)) return {block};
    if (Block* block = carves_first ? nullptr : CarveOwn(search)) return {block, Source::kSameStream};
    // Small blocks cannot serve a large request. They go only to spare the heap from growing, since their pages can
    // move.
    Block* block = miss.size.bin == large_bin_ ? ReclaimFromAnyCache(search, large_bin_) : nullptr;
    return {block != nullptr ? block : ReclaimFromAnyCache(search, 0)};
  }

  // The block is still pending on the other stream, which is of the same context.
  Block* CarveFromAnyStream(const Miss& miss) {
    if (miss.size.bin != large_bin_) return nullptr;
    Search search(parts_.back_end, miss);
    Block* block = nullptr;
    miss.arena->AnyStreamCacheWith(large_bin_, [&](StreamCache& cache) { return (block = Carve(cache, search)); });
    return block;
  }

  Refilled Grow(const Miss& miss, bool last_resort) {
    Search search(parts_.back_end, miss);
    if (last_resort) ReclaimEverywhere();
    for (;;) {
      LentSpans lent = MayCarveOwn(miss) ? carver_.SpansIn(*miss.OwnCache(), *miss.home) : LentSpans{};
      search.draft.Prepare();
      const Growth growth = sizer_.Grow(*miss.home, {miss.size.bytes, std::move(lent), search.sharing, last_resort});
      if (growth.error != cudaSuccess) return {nullptr, Source::kDriver, growth.error, growth.over_hard_limit};
      Block* block = growth.piece.span ? KeepIfAlive(growth.piece, search) : CarveOwn(search);
      if (block != nullptr) return {block, Source::kDriver};
    }
  }

  // --- Giving memory up.

  // Every cache's finished blocks go back to the heap.
  void ReclaimEverywhere() noexcept {
    parts_.arenas.ForEachCache(CacheRow::kLeasing, [this](auto& cache) { ReclaimAll(cache, 0, Spare::kNothing); });
  }

  // The same, for a flush that leaves `keep_bytes`. With bins that would wait for the device if it released anything.
  cudaError_t ReclaimForFlush(std::size_t keep_bytes) noexcept {
    if (parts_.replaces_bins) parts_.arenas.RecallLeases();
    const bool drains = parts_.replaces_bins && parts_.cap.Taken() + parts_.heaps.IdlePageBytes() > keep_bytes;
    const cudaError_t error = drains ? parts_.back_end.DrainAll() : cudaSuccess;
    ReclaimEverywhere();
    return error;
  }

  // Whether the heap is mostly free, by more than the cap. Cached blocks may then be all that keeps its pages.
  [[nodiscard]] bool IsSparse() const noexcept {
    const std::size_t free = parts_.heaps.FreeBytes();
    const std::size_t in_blocks = SaturatingMinus(parts_.upstream.HardLimit().Taken(), free);
    return SaturatingMinus(free, in_blocks) > parts_.cap.Limit();
  }

  // Idle pages count against the cap, but yield to cached blocks. This leaves room for `bytes` more of those.
  cudaError_t FitUnderCap(std::size_t bytes, MayWait may_wait) noexcept {
    const Budget& cap = parts_.cap;
    if (cap.Limit() == kNoLimit) return cudaSuccess;
    const cudaError_t error = Shrink(SaturatingMinus(cap.Limit(), cap.Taken() + bytes), may_wait);
    SetCapAside();
    return error;
  }

  // Leaves at most `keep_bytes` in cached blocks and idle pages together.
  cudaError_t Trim(std::size_t keep_bytes) noexcept {
    parts_.arenas.RecallLeases();
    const std::size_t reserved = parts_.upstream.HardLimit().Taken();
    cudaError_t error = CloseDead();
    KeepFirstError(error, Shrink(SaturatingMinus(keep_bytes, parts_.cap.Taken()), MayWait::kYes));
    SetCapAside();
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
  struct Search {
    Search(BackEnd& back_end, const Miss& its_miss) : miss(its_miss), draft(back_end, its_miss) {}
    const Miss& miss;
    BackEnd::Draft draft;
    Sharing sharing = Sharing::kSameNode;
  };

  // Large blocks should merge before anything is split: left until nothing fits, they make the heap a fifth larger.
  // But asking after them costs a query, so all the streams together may keep a small share of the heap unasked.
  // A stream that mostly repeats its sizes keeps its blocks too.
  [[nodiscard]] bool IsTimeToMerge(const Miss& miss) const {
    StreamCache* own = miss.OwnCache();
    if (miss.size.bin != large_bin_ || own == nullptr || !own->MayHave(large_bin_)) return false;
    constexpr std::uint64_t kHitsOfARepeatingStream = 4;
    const std::size_t unasked = parts_.upstream.HardLimit().Taken() / 64;
    const std::size_t share = unasked / std::max<std::size_t>(miss.arena->BoundCaches(), 1);
    return own->WithBins([&](Bins& bins) {
      return bins.TakeRecentHits(large_bin_) < kHitsOfARepeatingStream && bins.BytesIn(large_bin_) > share;
    });
  }

  // Blocks are reclaimed under their cache's mutex, so each is always in sight of an allocation that is out of memory.
  template <typename Cache>
  void ReclaimAll(Cache& cache, std::size_t lowest_bin, Spare spare) {
    cache.GiveUpSettled(lowest_bin, spare, [this](Block& block) {
      parts_.back_end.Reclaim(block);
      return false;
    });
  }

  Block* ReclaimFromAnyCache(Search& search, std::size_t lowest_bin) {
    Block* block = nullptr;
    search.miss.arena->AnyStockedCache(search.miss.OwnCache(), [&](auto& cache) {
      if (lowest_bin == 0 || cache.MayHave(lowest_bin)) block = ReclaimUntilFit(cache, lowest_bin, search);
      return block != nullptr;
    });
    return block;
  }

  template <typename Cache>
  Block* ReclaimUntilFit(Cache& cache, std::size_t lowest_bin, Search& search) {
    const std::size_t bytes = search.miss.size.bytes;
    for (;;) {
      bool fits = false;
      cache.GiveUpSettled(lowest_bin, Spare::kAllowance, [&](Block& block) {
        const Zone zone = block.zone;
        fits = parts_.back_end.Reclaim(block) >= bytes && zone == ZoneOf(bytes);
        return fits;
      });
      if (!fits) return nullptr;
      if (Block* block = TakeIdle(search)) return block;  // Unless another thread has been quicker.
    }
  }

  Block* TakeIdle(Search& search) {
    search.draft.Prepare();
    const Piece piece = parts_.heaps.Take(*search.miss.home, search.miss.size.bytes, search.sharing);
    return piece.span ? KeepIfAlive(piece, search) : nullptr;
  }

  // Another context's pinned memory may have died with it. If the driver will not say, it is not risked either.
  Block* KeepIfAlive(const Piece& piece, Search& search) {
    Block& block = search.draft.Complete(piece);
    if (IsMemoryAlive(block, search.miss.home)) return &block;
    parts_.back_end.Reclaim(block);
    search.sharing = Sharing::kNone;
    return nullptr;
  }

  [[nodiscard]] bool MayCarveOwn(const Miss& miss) const {
    return miss.AcceptsPending() && miss.size.bin == large_bin_;
  }

  // An idle range is quicker to take. But where one stream keeps much of the heap pending, lasting blocks in stray idle
  // ranges would cut that up.
  [[nodiscard]] bool HasMuchToCarve(const Miss& miss) const {
    if (!MayCarveOwn(miss) || !miss.OwnCache()->MayHave(large_bin_)) return false;
    const std::size_t much = parts_.upstream.HardLimit().Taken() / 8;
    return miss.OwnCache()->WithBins([&](const Bins& bins) { return bins.BytesIn(large_bin_) > much; });
  }

  Block* CarveOwn(Search& search) {
    Block* block = MayCarveOwn(search.miss) ? Carve(*search.miss.OwnCache(), search) : nullptr;
    if (block == nullptr) return nullptr;
    search.miss.use->fence = std::exchange(block->owner.fence, nullptr);
    CloseAllUses(*block);
    return block;
  }

  Block* Carve(StreamCache& cache, Search& search) {
    Context* home = search.miss.home;
    const Span span = carver_.Carve(cache, *home, search.miss.size.bytes, search.draft.Prepare().owner);
    return span ? &search.draft.Complete({home, span}) : nullptr;
  }

  // In the place of bins, pages go back as cudaFree's memory does: after a wait for the whole device.
  cudaError_t Shrink(std::size_t keep_bytes, MayWait may_wait) noexcept {
    if (!parts_.replaces_bins) return sizer_.Shrink(keep_bytes, may_wait);
    if (may_wait == MayWait::kNo || parts_.heaps.IdlePageBytes() <= keep_bytes) return cudaSuccess;
    const cudaError_t error = parts_.back_end.DrainAll();
    return FirstError(error, sizer_.Shrink(keep_bytes, may_wait));
  }

  // A free that needs what is set aside first goes through Domain::MakeRoom.
  void SetCapAside() noexcept {
    if (parts_.cap.Limit() == kNoLimit) return parts_.cap.SetAside(0);
    parts_.cap.SetAside(IsSparse() ? parts_.cap.Limit() : parts_.heaps.IdlePageBytes());
  }

  const Parts parts_;
  const std::size_t large_bin_;
  HeapSizer sizer_;
  const Carver carver_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
