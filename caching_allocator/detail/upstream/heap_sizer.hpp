// Grows and shrinks the heaps of one domain. It calls the driver with their mutex released.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <vector>

#include "../base/turns.hpp"
#include "growth.hpp"
#include "heaps.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Releasing a segment waits for its whole device. Unmapping a page never waits.
enum class MayWait : std::uint8_t { kNo, kYes };

struct Need {
  std::size_t bytes = 0;
  LentSpans lent;
  // Memory has run out: use any node, release every idle page, and ask for no more than is missing.
  bool last_resort = false;
};

struct Growth {
  Piece piece;  // Empty with no error if the caller should look again, among its lent spans too.
  cudaError_t error = cudaSuccess;
  bool over_hard_limit = false;
};

class HeapSizer {
 public:
  HeapSizer(Heaps& heaps, Upstream& upstream)
      : heaps_(heaps), upstream_(upstream), policy_(upstream.HardLimit().Limit(), upstream.Kind().IsOnHost()) {}

  // May throw std::bad_alloc, and then has taken nothing.
  Growth Grow(Context& home, const Need& need) {
    Heaps::Handle heap;
    if (const cudaError_t error = heaps_.Open(home, ZoneOf(need.bytes), heap); error != cudaSuccess) return {{}, error};
    if (!need.last_resort) {
      const Turns::Turn turn = turns_.Share();
      return GrowBy(*heap, need, /*may_map=*/true);
    }
    const auto alone = turns_.Alone();
    const Growth growth = GrowBy(*heap, need, /*may_map=*/true);
    // A mapped page comes from one NUMA node, but cudaHostAlloc may use any.
    if (growth.error != cudaErrorMemoryAllocation || growth.over_hard_limit || !upstream_.Kind().IsOnHost())
      return growth;
    ClearLastError(growth.error);
    return GrowBy(*heap, need, /*may_map=*/false);
  }

  // Releases idle pages until at most `keep_bytes` of them remain.
  cudaError_t Shrink(std::size_t keep_bytes, MayWait may_wait) noexcept {
    const std::size_t excess = SaturatingMinus(heaps_.IdlePageBytes(), keep_bytes);
    if (excess == 0) return cudaSuccess;
    const Turns::Turn turn = turns_.Share();
    return Release(excess, [may_wait](const Context&, const Page& page) { return CanRelease(page, may_wait); });
  }

  // Gives up the idle pages of each context that the predicate accepts, and with the last one its addresses.
  template <typename Predicate>
  cudaError_t CloseIf(Predicate accepts) noexcept {
    const cudaError_t error = Release(kNoLimit, [&](const Context& home, const Page&) { return accepts(home); });
    heaps_.CloseEmptyIf(accepts);
    return error;
  }

  // After a trim, the past says nothing about what the heap should hold.
  void ForgetHistory() noexcept {
    const Heaps::Lock lock = heaps_.Enter();
    heaps_.ForgetPeak(lock);
    policy_.ForgetHistory();
  }

 private:
  struct Plan {
    PageKind kind = PageKind::kSegment;
    std::vector<Span> spans;  // Of the new pages. Empty if the lent spans will do as they are.
    Span neighbours;          // Their idle pages must stay.
    std::size_t excess = 0;   // The bytes of idle pages to release first.
  };

  static bool CanRelease(const Page& page, MayWait may_wait) {
    return may_wait == MayWait::kYes || page.kind != PageKind::kSegment;
  }

  Growth GrowBy(ContextHeap& heap, const Need& need, bool may_map) {
    const Reach reach = need.last_resort ? Reach::kAny : Reach::kAvoidGrowth;
    Heaps::Lock lock = heaps_.Enter();
    if (const Piece piece = heaps_.Take(lock, heap, need.bytes, reach); piece.span) return {piece};
    const Plan plan = MakePlan(lock, heap, need, may_map && heap.can_map);
    if (plan.spans.empty()) return {};
    std::vector<Heap::Transit> pages = heap.books.ClaimNew(plan.spans, plan.kind);
    lock.unlock();

    MakeUpFor(plan, need.last_resort ? MayWait::kYes : MayWait::kNo);
    const bool maps = plan.kind != PageKind::kSegment;
    const Range range =
        maps ? upstream_.Map(heap.mapper, plan.spans) : upstream_.Allocate(heap.home, plan.spans[0].bytes);
    if (!maps) pages[0].page.span = Span::Of(range.address, plan.spans[0].bytes);

    lock.lock();
    for (Heap::Transit& page : pages) range.error == cudaSuccess ? heap.books.Keep(page) : heap.books.Drop(page);
    policy_.NoteReserved(upstream_.HardLimit().Taken());
    if (range.error == cudaSuccess) return {heaps_.Take(lock, heap, need.bytes, reach)};
    if (!maps || !MeansCannotMap(range.error)) return {{}, range.error, range.over_hard_limit};
    heap.can_map = false;
    return {};
  }

  [[nodiscard]] Plan MakePlan(const Heaps::Lock& lock, const ContextHeap& heap, const Need& need, bool maps) {
    Plan plan;
    if (maps) plan.kind = upstream_.Kind().CanSpanPages() ? PageKind::kJoined : PageKind::kWalled;
    const Site site = heap.books.FindSite(
        plan.kind == PageKind::kJoined ? need.bytes : WalledBytes(heap, need, plan.kind), need.lent, plan.kind);
    if (!site.gap) plan.kind = PageKind::kSegment;
    Span window{0, WalledBytes(heap, need, plan.kind)};
    if (plan.kind != PageKind::kSegment) {
      if (site.missing == 0) return plan;
      window = site.Window(std::min(Step(heap, site.missing, need), site.gap.bytes));
      plan.neighbours = site.neighbours;
    }
    plan.spans = policy_.Pages(window, plan.kind, upstream_.HardLimit().Taken());
    const std::size_t target =
        need.last_resort ? 0 : policy_.Target(heaps_.PeakUsed(lock, need.bytes), heaps_.Takes(lock));
    plan.excess = SaturatingMinus(upstream_.HardLimit().Taken() + window.bytes, target);
    return plan;
  }

  [[nodiscard]] std::size_t Step(const ContextHeap& heap, std::size_t missing, const Need& need) const {
    return need.last_resort ? RoundUp(missing, kLeastPage)
                            : policy_.Step(missing, heap.zone, heap.books.Bytes(), upstream_.HardLimit().Taken());
  }

  [[nodiscard]] std::size_t WalledBytes(const ContextHeap& heap, const Need& need, PageKind kind) const {
    const std::size_t largest_free = need.last_resort ? 0 : heap.books.Free().Largest();
    return Step(heap, GrowthPolicy::Headroom(need.bytes, largest_free, kind), need);
  }

  // This is how a page moves: it is released here, and a new one is mapped where it is needed.
  void MakeUpFor(const Plan& plan, MayWait may_wait) noexcept {
    SucceededElseClear(Release(plan.excess, [&](const Context&, const Page& page) {
      const bool moves = CanRelease(page, may_wait) && !page.span.Within(plan.neighbours);
      if (moves) policy_.NoteMove(page.span.bytes);
      return moves;
    }));
  }

  // One page at a time, so that the others stay on offer. The predicate runs under the heaps' mutex.
  template <typename Predicate>
  cudaError_t Release(std::size_t bytes, Predicate accepts) noexcept try {
    while (bytes > 0) {
      Heaps::Handle heap;
      std::optional<Heap::Transit> claimed = ClaimIdlePage(accepts, heap);
      if (!claimed) break;
      const Page page = claimed->page;
      const cudaError_t error =
          page.kind == PageKind::kSegment ? upstream_.Free(heap->home, page.span) : upstream_.Unmap(page.span);
      const Heaps::Lock lock = heaps_.Enter();
      error == cudaSuccess ? heap->books.Drop(*claimed) : heap->books.Keep(*claimed);
      if (error != cudaSuccess) return error;
      bytes = SaturatingMinus(bytes, page.span.bytes);
    }
    return cudaSuccess;
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }

  template <typename Predicate>
  std::optional<Heap::Transit> ClaimIdlePage(Predicate accepts, Heaps::Handle& owner) {
    const Heaps::Lock lock = heaps_.Enter();
    for (const Heaps::Handle& heap : heaps_.All(lock)) {
      const Page page = heap->books.FindIdlePage([&](const Page& idle) { return accepts(heap->home, idle); });
      if (!page.span) continue;
      owner = heap;
      return heap->books.ClaimIdle(page);
    }
    return std::nullopt;
  }

  Heaps& heaps_;
  Upstream& upstream_;
  // Shared while pages are in transit, so that an allocation that is out of memory can wait until none is.
  Turns turns_;
  GrowthPolicy policy_;  // Guarded by the heaps' mutex.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
