// Grows and shrinks the heaps of one domain. It calls the driver with their mutex released.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <vector>

#include "../base/lock_free.hpp"
#include "../base/size_classes.hpp"
#include "../base/span.hpp"
#include "heap.hpp"
#include "heaps.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// How much a heap grows by, in what pages, and when it moves an idle page instead. It has no lock.
// A page costs a driver call whatever its size, but one live block keeps the whole of it.
class GrowthPolicy {
 public:
  GrowthPolicy(const Budget& hard_limit, bool on_host) : hard_limit_(hard_limit), on_host_(on_host) {}

  // The bytes to ask for when `missing` would do. A young heap takes small steps.
  [[nodiscard]] std::size_t Step(std::size_t missing, Zone zone, std::size_t in_zone, std::size_t reserved) const {
    const std::size_t usual =
        zone == Zone::kSmall ? kUsualPage / 4 : std::clamp(reserved / 32, kUsualPage / 2, kUsualPage);
    return std::max(RoundUp(missing, kLeastPage), Fitted(std::min({usual, in_zone, reserved / 2})));
  }

  // A walled page that is just too small is of no use. So where freed ranges show that requests are rising, the next
  // has room for them to rise further. It gets more if the old one cannot be released without a wait.
  [[nodiscard]] static std::size_t Headroom(std::size_t bytes, const Heap& heap, const LentSpans& lent, PageKind kind) {
    if (kind == PageKind::kJoined) return bytes;
    const std::size_t idle = heap.Free().Largest();
    std::size_t largest = idle;
    for (const Span range : heap.Free().RangesWith(lent)) largest = std::max(largest, range.bytes);
    if (largest < bytes / 2 || largest >= bytes) return bytes;
    const std::size_t power = std::size_t{1} << HighestBit(bytes);
    return RoundUp(bytes, kind == PageKind::kSegment || largest > idle ? power : power / 4);
  }

  // Pages are larger in a large window, and in a large heap.
  [[nodiscard]] std::vector<Span> Pages(Span window, PageKind kind, std::size_t reserved) const {
    const std::size_t wanted = std::clamp(std::max(window.bytes / 2, reserved / 128), kUsualPage, 4 * kUsualPage);
    const std::size_t page = kind == PageKind::kJoined ? Fitted(wanted) : window.bytes;
    std::vector<Span> pages;
    for (; window; window = window.Above(pages.back())) pages.push_back(window.Head(std::min(page, window.bytes)));
    return pages;
  }

  // --- Moving: idle pages in the wrong place are released, to make up for the new ones.

  // The most that the heap should reserve, given the most that has been in blocks and the ranges taken so far.
  //
  // Taking ranges earns moves. While the heap moves more pages than it has earned, it may waste more memory instead:
  // hardly more at first, and at the most as much again as it uses. To stay below what it has reserved before would
  // cost moves too, and would not lower its peak.
  std::size_t Target(std::size_t peak_used, std::uint64_t takes) {
    earned_at_ = std::max(earned_at_, takes);
    const double debt = std::min(static_cast<double>(earned_at_ - takes) / (kTakesPerMove * kMostUnearnedMoves), 1.0);
    const double waste = kLeastWaste + (debt * debt * debt * debt);
    const std::size_t target = peak_used + static_cast<std::size_t>(waste * static_cast<double>(peak_used));
    return std::min(std::max(target, peak_reserved_), hard_limit_.Limit());
  }

  // To pin memory takes time by the byte.
  void NoteMove(std::size_t bytes) { earned_at_ += kTakesPerMove * (on_host_ ? bytes / kLeastPage : 1); }
  void NoteReserved(std::size_t bytes) { peak_reserved_ = std::max(peak_reserved_, bytes); }
  void ForgetHistory() { earned_at_ = peak_reserved_ = 0; }

 private:
  static constexpr std::size_t kUsualPage = std::size_t{32} << 20U;
  static constexpr double kLeastWaste = 1.0 / 16;
  static constexpr std::uint64_t kTakesPerMove = 64;  // A move takes about as long as this many misses.
  static constexpr std::uint64_t kMostUnearnedMoves = 96;

  // Under a hard limit, no page may be a large part of it.
  [[nodiscard]] std::size_t Fitted(std::size_t page) const {
    return std::max(RoundDown(std::min(page, hard_limit_.Limit() / 64), kLeastPage), kLeastPage);
  }

  const Budget& hard_limit_;
  const bool on_host_;
  std::size_t peak_reserved_ = 0;
  std::uint64_t earned_at_ = 0;  // The count of takes at which the moves so far will have been earned.
};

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

  // Releases idle pages until at most `keep_bytes` of them remain.
  cudaError_t Shrink(std::size_t keep_bytes, MayWait may_wait) noexcept {
    const std::size_t excess = SaturatingMinus(heaps_.IdlePageBytes(), keep_bytes);
    if (excess == 0 || heaps_.IdlePageBytes(may_wait) == 0) return cudaSuccess;
    std::optional<Turn> turn;
    if (may_wait == MayWait::kYes) turn.emplace(shrinkers_).Await();
    return Release(
        excess, [may_wait](const Context&, const Page& page) { return CanRelease(page, may_wait); }, keep_bytes);
  }

  // Gives up the idle pages of each context that the predicate accepts, and with the last one its addresses.
  template <typename Predicate>
  [[gnu::cold]] cudaError_t CloseIf(Predicate accepts) noexcept {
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
    Span window;      // Empty if the lent spans will do as they are. A segment's has no address yet.
    Span neighbours;  // Their idle pages must stay.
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
      SucceededElseClear(Release(kNoLimit, [](const Context&, const Page&) { return true; }));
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
    const Plan plan = may_map && heap.can_map ? PlanPages(heap, need) : PlanSegment(heap, need);
    if (!plan.window) return {};
    const std::size_t excess = Excess(lock, plan, need);
    const std::vector<Span> spans = policy_.Pages(plan.window, plan.kind, upstream_.HardLimit().Taken());
    std::vector<Heap::ClaimedPage> pages = heap.books.ClaimNew(spans, plan.kind);
    lock.unlock();

    MakeUpFor(plan, excess, need.last_resort ? MayWait::kYes : MayWait::kNo);
    const bool maps = plan.kind != PageKind::kSegment;
    const Range range =
        maps ? upstream_.Map(heap.home, heap.mapper, spans) : upstream_.Allocate(heap.home, plan.window.bytes);
    if (!maps) pages[0].page.span = Span::Of(range.address, plan.window.bytes);

    lock.lock();
    for (Heap::ClaimedPage& page : pages) range.error == cudaSuccess ? heap.books.Keep(page) : heap.books.Drop(page);
    policy_.NoteReserved(upstream_.HardLimit().Taken());
    if (range.error == cudaSuccess) return {heaps_.Take(lock, heap, need.bytes, need.sharing, mixing)};
    if (!maps || !MeansCannotMap(range.error)) return {{}, range.error, range.over_hard_limit};
    heap.can_map = false;
    return {};
  }

  // --- Planning, under the heaps' mutex.

  [[nodiscard]] Plan PlanPages(const ContextHeap& heap, const Need& need) const {
    const PageKind kind = upstream_.Kind().CanSpanPages() ? PageKind::kJoined : PageKind::kWalled;
    const Site site = heap.books.FindSite(need.bytes, need.lent, kind);
    if (!site.gap) return PlanSegment(heap, need);
    if (site.missing == 0) return {kind, {}, {}};
    return {kind, site.Window(std::min(Step(heap, need, site.missing, kind), site.gap.bytes)), site.neighbours};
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
    SucceededElseClear(Release(bytes, [&](const Context&, const Page& page) {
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
      error == cudaSuccess ? heap->books.Drop(*claimed) : heap->books.Keep(*claimed);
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
      const Page page = heap->books.FindIdlePage([&](const Page& idle) { return accepts(heap->home, idle); });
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
  GrowthPolicy policy_;  // Guarded by the heaps' mutex.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
