// The heap's way: blocks are cut from pages, and freed memory merges and serves any size.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../upstream/heap_sizer.hpp"
#include "carver.hpp"
#include "growth_pause.hpp"
#include "supply.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class HeapSupply final : public Supply {
 public:
  using Supply::Supply;

  [[nodiscard]] bool HasFreeRanges() const override { return true; }

  void ReturnToHeapForCap(std::size_t bytes) override {
    if (!cap_.HasRoomFor(bytes) || IsSparse()) ReturnToHeapFromAll(kMostBlocksMoved);
  }

  // With bins, a flush waits for the device if it releases anything.
  cudaError_t ReturnToHeapForFlush(std::size_t keep_bytes) override {
    const bool replaces_bins = parts_.setup.replaces_bins;
    if (replaces_bins) parts_.arenas.RecallLeases();
    const cudaError_t error =
        replaces_bins && cap_.Taken() + heaps_.IdlePageBytes() > keep_bytes ? DrainAll() : cudaSuccess;
    ReturnToHeapFromAll();
    return error;
  }

  // Idle pages count against the cap, but yield to cached blocks.
  void FitUnderCap(std::size_t bytes, MayWait may_wait) override {
    if (ExceedsCap()) SucceededElseClear(Shrink(SaturatingMinus(cap_.Limit(), cap_.Taken() + bytes), may_wait));
    SetCapAside();
  }

  cudaError_t Trim(std::size_t keep_bytes) override {
    parts_.arenas.RecallLeases();
    const std::size_t reserved = parts_.upstream.HardLimit().Taken();
    cudaError_t error = CloseDead();
    KeepFirstError(error, Shrink(SaturatingMinus(keep_bytes, cap_.Taken()), MayWait::kYes));
    SetCapAside();
    if (parts_.upstream.HardLimit().Taken() < reserved) sizer_.ForgetHistory();
    return error;
  }

  Refilled Reserve(Context& home, std::size_t bytes) override {
    const Growth growth = sizer_.Reserve(home, bytes);
    return {nullptr, Source::kDriver, growth.error, growth.over_hard_limit};
  }

  void EndReservation() override {
    heaps_.ForEach([](ContextHeap& heap) { heap.books.StopKeeping(); });
  }

  [[gnu::cold]] bool ReturnUnusedBlocks() override {
    std::size_t blocks_left = kMostBlocksMoved;
    parts_.held.GiveUpSettledSurplus(ReturnUpTo{*this, blocks_left});
    parts_.arenas.ForEachCache(CacheRow::kLeasing, [&](auto& cache) {
      if (blocks_left != 0) cache.GiveUpFreedBefore(round_began_, ReturnUpTo{*this, blocks_left});
    });
    FitUnderCap(0, MayWait::kNo);
    return blocks_left != 0;
  }

  void BeginRound() override {
    ++parts_.budget.clock;
    round_began_ = parts_.budget.Now();
    heaps_.ForEach([](ContextHeap& heap) { heap.books.BeginRound(); });
  }

  bool ReleaseOldPages() override {
    const bool is_done = sizer_.ReleaseOldPages();
    SetCapAside();
    return is_done;
  }

  cudaError_t CloseDead() override {
    return sizer_.CloseIf([](const Context& context) { return context.IsKnownDead(); });
  }

  cudaError_t CloseAll() override {
    return sizer_.CloseIf([](const Context&) { return true; });
  }

  void AddCounters(MemoryStatistics& statistics) override { heaps_.AddCounters(statistics); }

 private:
  struct Search {
    Search(Supply& supply, const Miss& its_miss) : miss(its_miss), draft(supply, its_miss) {}
    const Miss& miss;
    Draft draft;
    Sharing sharing = Sharing::kSameNode;
    std::size_t returns_left = kMostBlocksMoved;
  };

  // Takes the blocks that a cache gives up, and says when it has had enough.
  struct ReturnUpTo {
    HeapSupply& supply;
    std::size_t& blocks_left;

    bool operator()(Block& block) const {
      supply.ReturnToHeap(block);
      return --blocks_left == 0;
    }
  };

  // --- Getting blocks. None of it waits for a stream.

  // The further the search has to go, the more it disturbs what the caches have.
  Refilled Cut(const Miss& miss) override {
    // The driver would notice a dead context, but a free range would not.
    const cudaError_t error = miss.home->Check();
    if (error != cudaSuccess || miss.home->IsKnownDead()) {
      return {nullptr, Source::kDriver, FirstError(error, cudaErrorContextIsDestroyed)};
    }
    Search search(*this, miss);
    parts_.held.GiveUpSettledSurplus(ReturnUpTo{*this, search.returns_left});
    if (IsTimeToGather(miss)) search.returns_left = ReturnToHeapFromAll(search.returns_left);
    if (IsTimeToMerge(miss)) ReturnToHeapFrom(search.returns_left, *miss.OwnCache(), large_bin_, Spare::kAllowance);
    const bool carves_first = HasMuchToCarve(miss);
    if (Block* block = carves_first ? CarveOwn(search) : nullptr) return {block, Source::kSameStream};
    if (Block* block = TakeIdle(search)) return {block};
    if (Block* block = carves_first ? nullptr : CarveOwn(search)) return {block, Source::kSameStream};
    // Small blocks cannot serve a large request.
    // They return to the heap only to spare it from growing, since their pages can move.
    Block* block = miss.size.bin == large_bin_ ? CutAfterReturns(search, large_bin_) : nullptr;
    if (block == nullptr) block = CutAfterReturns(search, 0);
    if (block != nullptr || heaps_.KeptBytes() == 0) return {block};
    // Reserve has promised no driver call, which matters more than the caches' allowances.
    ReturnToHeapFromAll(search.returns_left);
    return {TakeIdle(search)};
  }

  // Pending memory helps only if the request fits in it and the free ranges together.
  Block* CutAfterPause(const Miss& miss) override {
    if (miss.size.bin != large_bin_ || !pause_.IsAllowed()) return nullptr;
    const std::size_t pending =
        miss.arena->BytesToGiveUp(large_bin_, miss.AcceptsPending() ? miss.OwnCache() : nullptr);
    if (pending == 0 || pending + heaps_.FreeBytes() < miss.size.bytes) return nullptr;
    Search search(*this, miss);
    Block* block = nullptr;
    pause_.Take([&] { return (block = TakeIdle(search)) || (block = CutAfterReturns(search, large_bin_)); });
    return block;
  }

  Block* CutFromAnyStream(const Miss& miss) override {
    if (miss.size.bin != large_bin_) return nullptr;
    Search search(*this, miss);
    Block* block = nullptr;
    miss.arena->AnyStreamCacheWith(large_bin_, [&](StreamCache& cache) { return (block = Carve(cache, search)); });
    return block;
  }

  // What Cut has left in a cache is within that cache's allowance.
  bool PrefersStealing(const Miss& /*miss*/) override { return false; }

  Refilled TakeFromDriver(const Miss& miss, bool last_resort) override {
    Search search(*this, miss);
    if (last_resort) ReturnToHeapFromAll();
    for (;;) {
      LentSpans lent = MayCarveOwn(miss) ? carver_.SpansIn(*miss.OwnCache(), *miss.home) : LentSpans{};
      search.draft.Prepare();
      const Growth growth = sizer_.Grow(*miss.home, {miss.size.bytes, std::move(lent), search.sharing, last_resort});
      if (growth.error != cudaSuccess) return {nullptr, Source::kDriver, growth.error, growth.over_hard_limit};
      Block* block = growth.piece.span ? KeepIfAlive(growth.piece, search) : CarveOwn(search);
      if (block != nullptr) return {block, Source::kDriver};
    }
  }

  // Large blocks should merge before anything is split: left until nothing fits, they make the heap a fifth larger.
  // But asking after them costs a query, so all the streams together may keep a small share of the heap unasked.
  // A stream that mostly repeats its sizes keeps its blocks too, as does one whose large blocks may share a fence.
  [[nodiscard]] bool IsTimeToMerge(const Miss& miss) const {
    StreamCache* own = miss.OwnCache();
    if (miss.size.bin != large_bin_ || own == nullptr || !own->MayHave(large_bin_)) return false;
    constexpr std::uint64_t kHitsOfARepeatingStream = 4;
    const std::size_t unasked = parts_.upstream.HardLimit().Taken() / 64;
    const std::size_t share = unasked / std::max<std::size_t>(miss.arena->BoundCaches(), 1);
    const std::size_t shared = parts_.budget.sharing.permits.Limit() != 0 ? parts_.budget.sharing.most_bytes / 2 : 0;
    return own->BytesUnlessRepeating(large_bin_, kHitsOfARepeatingStream) > std::max(share, shared);
  }

  // In a reservation a small request always finds room, so cached small blocks would spread all over it. Unless it is
  // mostly free, the caches give their blocks back each time that such requests have taken a 32nd of the heap.
  bool IsTimeToGather(const Miss& miss) {
    if (miss.size.bin == large_bin_) return false;
    const std::size_t reserved = parts_.upstream.HardLimit().Taken();
    const std::size_t cut = small_bytes_cut_ += miss.size.bytes;
    if (cut < reserved / 32) return false;
    small_bytes_cut_.store(0);
    return heaps_.KeptBytes() != 0 && heaps_.FreeBytes() < reserved - (reserved / 4);
  }

  Block* CutAfterReturns(Search& search, std::size_t lowest_bin) {
    Block* block = nullptr;
    search.miss.arena->AnyStockedCache(search.miss.OwnCache(), [&](auto& cache) {
      if (lowest_bin == 0 || cache.MayHave(lowest_bin)) block = ReturnUntilFit(cache, lowest_bin, search);
      return block != nullptr || search.returns_left == 0;
    });
    return block;
  }

  template <typename Cache>
  Block* ReturnUntilFit(Cache& cache, std::size_t lowest_bin, Search& search) {
    const std::size_t bytes = search.miss.size.bytes;
    while (search.returns_left != 0) {
      bool fits = false;
      cache.GiveUpSettled(lowest_bin, Spare::kAllowance, [&](Block& block) {
        const Zone zone = block.zone;
        fits = ReturnToHeap(block) >= bytes && zone == ZoneOf(bytes);
        return --search.returns_left == 0 || fits;
      });
      if (!fits) return nullptr;
      if (Block* block = TakeIdle(search)) return block;  // Unless another thread has been quicker.
    }
    return nullptr;
  }

  Block* TakeIdle(Search& search) {
    search.draft.Prepare();
    const Piece piece = heaps_.Take(*search.miss.home, search.miss.size.bytes, search.sharing);
    return piece.span ? KeepIfAlive(piece, search) : nullptr;
  }

  // Another context's pinned memory may have died with it. If the driver will not say, it is not risked either.
  Block* KeepIfAlive(const Piece& piece, Search& search) {
    Block& block = search.draft.Complete(*piece.home, piece.span, piece.zone);
    if (IsMemoryAlive(block, search.miss.home)) return &block;
    ReturnToHeap(block);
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
    return miss.OwnCache()->BytesIn(large_bin_) > much;
  }

  Block* CarveOwn(Search& search) {
    Block* block = MayCarveOwn(search.miss) ? Carve(*search.miss.OwnCache(), search) : nullptr;
    if (block == nullptr) return nullptr;
    search.miss.use->fence = std::exchange(block->owner.fence, nullptr);
    CloseAllUses(*block);
    search.miss.OwnCache()->CountCarved(*search.miss.use, block->bytes);
    return block;
  }

  Block* Carve(StreamCache& cache, Search& search) {
    Context* home = search.miss.home;
    const Span span = carver_.Carve(cache, *home, search.miss.size.bytes, search.draft.Prepare().owner);
    return span ? &search.draft.Complete(*home, span) : nullptr;
  }

  // --- Giving memory back.

  bool TryReturnToHeap(Block& block) override {
    if (!block.HasNoStreamWork()) return false;
    ReturnToHeap(block);
    return true;
  }

  cudaError_t TakeMemoryBack(const Block& block) override {
    return heaps_.Give({block.home, block.GetSpan(), block.zone}) != 0 ? cudaSuccess : cudaErrorMemoryAllocation;
  }

  // Mapped pages are still there when their context has died, until we release them.
  [[nodiscard]] bool HasVanished(const Block& /*block*/) const override { return false; }

  // The heap calls no cudaFree that could stand in for the drain, so a full one would otherwise stay full for good.
  cudaError_t Drain(Context& context, bool /*has_every_block*/) override { return context.DrainOrSynchronize(); }

  [[nodiscard]] cudaError_t DrainAll() const { return parts_.setup.contexts.DrainAll(parts_.device); }

  // Gives a settled block back to the heap, or defers it if its fences do not show it idle. It makes no CUDA call.
  // Returns the size of the free range that the block has become part of.
  std::size_t ReturnToHeap(Block& block) {
    std::size_t merged = 0;
    if (IsFullyFenced(block)) {
      parts_.setup.map.Erase(block);
      merged = heaps_.Give({block.home, block.GetSpan(), block.zone});
    }
    merged != 0 ? DropDescriptor(block) : Defer(block);
    return merged;
  }

  // Blocks return to the heap under their cache's mutex, so an allocation that is out of memory always sees each.
  template <typename Cache>
  void ReturnToHeapFrom(std::size_t& blocks_left, Cache& cache, std::size_t lowest_bin, Spare spare) {
    if (blocks_left != 0) cache.GiveUpSettled(lowest_bin, spare, ReturnUpTo{*this, blocks_left});
  }

  // Gives how many more blocks it could have returned.
  [[gnu::noinline]] std::size_t ReturnToHeapFromAll(std::size_t most_blocks = kNoLimit) {
    parts_.arenas.ForEachCache(CacheRow::kLeasing,
                               [&](auto& cache) { ReturnToHeapFrom(most_blocks, cache, 0, Spare::kNothing); });
    return most_blocks;
  }

  // Whether the heap is mostly free, by more than the cap. Cached blocks may then be all that keeps its pages.
  [[nodiscard]] bool IsSparse() {
    const std::size_t free = heaps_.FreeBytes();
    const std::size_t in_blocks = SaturatingMinus(parts_.upstream.HardLimit().Taken(), free);
    return SaturatingMinus(free, in_blocks + heaps_.KeptBytes()) > cap_.Limit();
  }

  // In the place of bins, pages go back as cudaFree's memory does: after a wait for the whole device.
  cudaError_t Shrink(std::size_t keep_bytes, MayWait may_wait) {
    if (!parts_.setup.replaces_bins) return sizer_.Shrink(keep_bytes, may_wait);
    if (may_wait == MayWait::kNo || heaps_.IdlePageBytes() <= keep_bytes) return cudaSuccess;
    const cudaError_t error = DrainAll();
    return FirstError(error, sizer_.Shrink(keep_bytes, may_wait));
  }

  // A heap that is smaller than its cap has no need of the cap's books, which take the heaps' mutex.
  [[nodiscard]] bool ExceedsCap() const { return parts_.upstream.HardLimit().Taken() > cap_.Limit(); }

  // A free that needs what is set aside first goes through Domain::MakeRoom.
  void SetCapAside() {
    if (!ExceedsCap()) return cap_.SetAside(0);
    cap_.SetAside(IsSparse() ? cap_.Limit() : heaps_.IdlePageBytes());
  }

  Budget& cap_ = parts_.budget.cap;
  const std::size_t large_bin_ = parts_.setup.classes.ExactBin();
  std::uint64_t round_began_ = 0;  // By CacheBudget::Now. Only the thread that takes a step of Decay uses it.
  alignas(kCacheLine) std::atomic<std::size_t> small_bytes_cut_{0};  // See IsTimeToGather.
  Heaps heaps_{parts_.upstream, /*may_map=*/!parts_.setup.options.segments};
  HeapSizer sizer_{heaps_, parts_.upstream};
  const GrowthPause pause_{std::chrono::microseconds(parts_.setup.options.growth_pause_us)};
  const Carver carver_{heaps_, parts_.setup.map, large_bin_};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
