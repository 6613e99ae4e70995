// Grows and shrinks the heaps of one domain. It calls the driver with their mutex released.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <vector>

#include "growth_policy.hpp"
#include "heaps.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Need {
  std::size_t bytes = 0;
  LentSpans lent;
  Sharing sharing = Sharing::kSameNode;
  // Memory has run out: use any node and zone, release every idle page, and ask for no more than is missing.
  bool last_resort = false;
};

struct Growth {
  // Empty with no error if the caller should try its lent spans, and then ask again.
  Piece piece;
  cudaError_t error = cudaSuccess;
  bool over_hard_limit = false;
};

class HeapSizer {
 public:
  HeapSizer(Heaps& heaps, Upstream& upstream)
      : heaps_(heaps), upstream_(upstream), policy_(upstream.HardLimit(), upstream.Kind().IsOnHost()) {}

  // May throw std::bad_alloc, and then has taken nothing.
  Growth Grow(Context& home, const Need& need) {
    Heaps::Handle heap;
    if (const cudaError_t error = heaps_.Open(home, ZoneOf(need.bytes), heap); error != cudaSuccess) return {{}, error};
    if (need.bytes > heaps_.Capacity()) return {{}, cudaErrorMemoryAllocation};
    return need.last_resort ? GrowAsLastResort(*heap, need) : GrowOnce(*heap, need, /*may_map=*/true);
  }

  // Adds kept pages, until the context has that many bytes of them. May throw std::bad_alloc, and then has taken none.
  [[gnu::cold]] Growth Reserve(Context& home, std::size_t bytes) {
    Heaps::Handle heap;
    if (const cudaError_t error = heaps_.Open(home, Zone::kLarge, heap); error != cudaSuccess) return {{}, error};
    if (bytes > std::min({heaps_.Capacity(), upstream_.HardLimit().Limit(), kLargestRequest})) {
      return {{}, cudaErrorMemoryAllocation};
    }
    Turn turn(reservers_);
    // A turn is passed over only in OnReserve, so any kept pages that are still in transit are certain to arrive.
    turn.Await(kCallbackPatience);
    const Trip trip(upstream_.InTransit());
    Heaps::Lock lock = heaps_.Enter();
    Range range;
    while (range.error == cudaSuccess && heap->books.KeptOrComingBytes() < bytes) {
      range = AddKeptPages(lock, *heap, RoundUp(bytes - heap->books.KeptOrComingBytes(), kLeastPage));
    }
    return {{}, range.error, range.over_hard_limit};
  }

  // Releases some of the pages that have decayed. False if there may be more.
  [[gnu::cold]] bool ReleaseOldPages() noexcept {
    std::size_t released = 0;
    constexpr std::size_t kMostBytes = std::size_t{128} << 20U;
    const cudaError_t error = Release(kMostBytes, [&](const ContextHeap& heap, const Page& page) {
      const bool is_old = CanRelease(page, MayWait::kNo) && heap.books.HasDecayed(page);
      released += is_old ? page.span.bytes : 0;
      return is_old;
    });
    if (released != 0) ForgetHistory();
    return !SucceededElseClear(error) || released < kMostBytes;
  }

  // Releases idle pages until at most `keep_bytes` of them remain.
  cudaError_t Shrink(std::size_t keep_bytes, MayWait may_wait) noexcept {
    const std::size_t excess = SaturatingMinus(heaps_.IdlePageBytes(), keep_bytes);
    if (excess == 0 || heaps_.IdlePageBytes(may_wait) == 0) return cudaSuccess;
    std::optional<Turn> turn;
    if (may_wait == MayWait::kYes) turn.emplace(shrinkers_).Await();
    return Release(
        excess, [may_wait](const ContextHeap&, const Page& page) { return CanRelease(page, may_wait); }, keep_bytes);
  }

  // Gives up the idle pages of each context that the predicate accepts, and with the last one its addresses.
  template <typename Predicate>
  [[gnu::cold]] cudaError_t CloseIf(Predicate accepts) noexcept {
    heaps_.ForEach([&](ContextHeap& heap) {
      if (accepts(heap.home)) heap.books.StopKeeping();
    });
    const cudaError_t error =
        Release(kNoLimit, [&](const ContextHeap& heap, const Page&) { return accepts(heap.home); });
    heaps_.CloseEmptyIf(accepts);
    return error;
  }

  // After a trim or a decay, the past says nothing about what the heap should hold.
  void ForgetHistory() noexcept {
    const Heaps::Lock lock = heaps_.Enter();
    heaps_.ForgetPeak(lock);
    policy_.ForgetHistory();
  }

 private:
  struct Plan {
    PageKind kind = PageKind::kSegment;
    Span window;      // A segment's has no address yet.
    Span neighbours;  // Their idle pages must stay.
    bool is_kept = false;
  };

  static bool CanRelease(const Page& page, MayWait may_wait) {
    return may_wait == MayWait::kYes || page.kind != PageKind::kSegment;
  }

  [[gnu::cold]] Growth GrowAsLastResort(ContextHeap& heap, Need need) {
    if (need.sharing != Sharing::kNone) need.sharing = Sharing::kAnyNode;
    Growth growth = GrowOnce(heap, need, /*may_map=*/true);
    // The neighbours that were spared may be larger than the request needs.
    if (growth.error == cudaErrorMemoryAllocation && heaps_.IdlePageBytes() != 0) {
      if (!growth.over_hard_limit) ClearLastError(growth.error);
      SucceededElseClear(Release(kNoLimit, [](const ContextHeap&, const Page&) { return true; }));
      growth = GrowOnce(heap, need, /*may_map=*/true);
    }
    if (growth.error != cudaErrorMemoryAllocation || growth.over_hard_limit) return growth;
    // A plain allocation has the last word. cudaHostAlloc, for one, may use any NUMA node.
    ClearLastError(growth.error);
    return GrowOnce(heap, need, /*may_map=*/false);
  }

  Growth GrowOnce(ContextHeap& heap, const Need& need, bool may_map) {
    const Mixing mixing = need.last_resort ? Mixing::kAlways : Mixing::kLargeAmongSmall;
    const Trip trip(upstream_.InTransit());
    Heaps::Lock lock = heaps_.Enter();
    if (const Piece piece = heaps_.Take(lock, heap, need.bytes, need.sharing, mixing); piece.span) return {piece};
    const Site site = may_map && heap.can_map ? heap.books.FindSite(need.bytes, need.lent, MappedKind()) : Site{};
    if (site.gap ? site.missing == 0 : may_map && TryExtend(lock, heap, need.bytes)) return {};
    const Plan plan = site.gap ? PlanPages(heap, need, site) : PlanSegment(heap, need);
    const Range range = AddPages(lock, heap, plan, Excess(lock, plan, need), need.last_resort);
    if (range.address == nullptr) return {{}, range.error, range.over_hard_limit};
    return {heaps_.Take(lock, heap, need.bytes, need.sharing, mixing)};
  }

  // --- These three let go of the mutex while they call the driver.

  // With no error, the caller should see whether it must ask again.
  Range AddKeptPages(Heaps::Lock& lock, ContextHeap& heap, std::size_t bytes) {
    // As for a walled page, no free range beside the gap counts.
    const Site site = heap.can_map ? heap.books.FindSite(bytes, {}, PageKind::kWalled) : Site{};
    if (!site.gap && TryExtend(lock, heap, bytes)) return {};
    Plan plan = site.gap ? Plan{MappedKind(), site.Window(bytes), {}} : Plan{PageKind::kSegment, {0, bytes}, {}};
    plan.is_kept = true;
    return AddPages(lock, heap, plan, /*excess=*/0, /*last_resort=*/false);
  }

  bool TryExtend(Heaps::Lock& lock, ContextHeap& heap, std::size_t bytes) {
    if (!heap.can_map) return false;
    const std::size_t runs_added = heap.runs_added;
    lock.unlock();
    const bool is_extended = heaps_.Extend(heap, runs_added, bytes);
    lock.lock();
    return is_extended;
  }

  // First releases `excess` bytes of idle pages. It gives neither an address nor an error if the heap turns out to
  // need segments.
  Range AddPages(Heaps::Lock& lock, ContextHeap& heap, const Plan& plan, std::size_t excess, bool last_resort) {
    const std::vector<Span> spans = policy_.Pages(plan.window, plan.kind, upstream_.HardLimit().Taken());
    std::vector<Heap::ClaimedPage> pages = heap.books.ClaimNew(spans, plan.kind, plan.is_kept);
    lock.unlock();

    MakeUpFor(plan, excess, last_resort ? MayWait::kYes : MayWait::kNo);
    const bool maps = plan.kind != PageKind::kSegment;
    const Range range =
        maps ? upstream_.Map(heap.home, heap.mapper, spans) : upstream_.Allocate(heap.home, plan.window.bytes);
    if (!maps) pages[0].page.span = Span::Of(range.address, plan.window.bytes);

    lock.lock();
    for (Heap::ClaimedPage& page : pages) range.error == cudaSuccess ? heap.books.Admit(page) : heap.books.Drop(page);
    policy_.NoteReserved(upstream_.HardLimit().Taken());
    if (!maps || !MeansCannotMap(range.error)) return range;
    heap.can_map = false;
    return {};
  }

  // --- Planning, under the heaps' mutex.

  [[nodiscard]] PageKind MappedKind() const {
    return upstream_.Kind().CanSpanPages() ? PageKind::kJoined : PageKind::kWalled;
  }

  [[nodiscard]] Plan PlanPages(const ContextHeap& heap, const Need& need, const Site& site) const {
    const std::size_t bytes = std::min(Step(heap, need, site.missing, MappedKind()), site.gap.bytes);
    return {MappedKind(), site.Window(bytes), site.neighbours};
  }

  [[nodiscard]] Plan PlanSegment(const ContextHeap& heap, const Need& need) const {
    return {PageKind::kSegment, {0, Step(heap, need, need.bytes, PageKind::kSegment)}, {}};
  }

  // More than is missing is asked for only while the hard limit has room for it.
  [[nodiscard]] std::size_t Step(const ContextHeap& heap, const Need& need, std::size_t missing, PageKind kind) const {
    const Budget& limit = upstream_.HardLimit();
    const std::size_t room = need.last_resort ? 0 : RoundDown(limit.Room(), kLeastPage);
    const std::size_t most = missing + (limit.Limit() / 64);  // The page may last, and another request need its room.
    const std::size_t roomy = std::min(GrowthPolicy::Headroom(missing, heap.books, need.lent, kind), most);
    return std::clamp(room, RoundUp(missing, kLeastPage),
                      policy_.Step(roomy, heap.zone, heap.books.Bytes(), limit.Taken()));
  }

  // The bytes of idle pages that should go first.
  std::size_t Excess(const Heaps::Lock& lock, const Plan& plan, const Need& need) {
    if (need.last_resort) return kNoLimit;
    const std::size_t target = policy_.Target(heaps_.PeakUsed(lock, need.bytes), heaps_.Takes(lock));
    return SaturatingMinus(upstream_.HardLimit().Taken() + plan.window.bytes, target);
  }

  // --- Releasing.

  // This is how a page moves: it is released here, and a new one is mapped where it is needed.
  void MakeUpFor(const Plan& plan, std::size_t bytes, MayWait may_wait) noexcept {
    SucceededElseClear(Release(bytes, [&](const ContextHeap&, const Page& page) {
      const bool moves = CanRelease(page, may_wait) && !page.span.Within(plan.neighbours);
      if (moves) policy_.NoteMove(page.span.bytes);  // The first page that is accepted is released.
      return moves;
    }));
  }

  // One page at a time, so that the others stay on offer. It stops early if only `keep_bytes` are idle, since
  // another thread may be releasing too. The predicate runs under the heaps' mutex.
  template <typename Predicate>
  cudaError_t Release(std::size_t bytes, Predicate accepts, std::size_t keep_bytes = 0) noexcept try {
    // Pages that fall idle meanwhile do not prolong the release.
    if (bytes > 0) bytes = std::min(bytes, heaps_.IdlePageBytes());
    while (bytes > 0 && heaps_.IdlePageBytes() > keep_bytes) {
      const Trip trip(upstream_.InTransit());
      Heaps::Handle heap;
      std::optional<Heap::ClaimedPage> claimed = ClaimIdlePage(accepts, heap);
      if (!claimed) break;
      const Page page = claimed->page;
      const cudaError_t error = page.kind == PageKind::kSegment ? upstream_.Free(heap->home, page.span)
                                                                : upstream_.Unmap(heap->home, page.span);
      const Heaps::Lock lock = heaps_.Enter();
      error == cudaSuccess ? heap->books.Drop(*claimed) : heap->books.Admit(*claimed);
      if (error != cudaSuccess) return error;
      bytes = SaturatingMinus(bytes, page.span.bytes);
    }
    return cudaSuccess;
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }

  template <typename Predicate>
  std::optional<Heap::ClaimedPage> ClaimIdlePage(Predicate accepts, Heaps::Handle& owner) {
    const Heaps::Lock lock = heaps_.Enter();
    for (const Heaps::Handle& heap : heaps_.All(lock)) {
      const Page page = heap->books.FindIdlePage([&](const Page& idle) { return accepts(*heap, idle); });
      if (!page.span) continue;
      owner = heap;
      return heap->books.ClaimIdle(page);
    }
    return std::nullopt;
  }

  Heaps& heaps_;
  Upstream& upstream_;
  // Threads that unmap side by side only queue in the driver. In turns they unmap less, as pages are reused meanwhile.
  Transit shrinkers_;
  Transit reservers_;    // In turns, so that two threads do not both add what is missing.
  GrowthPolicy policy_;  // Guarded by the heaps' mutex.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
