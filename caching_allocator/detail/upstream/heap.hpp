// The books of one context's heap: its pages, the free ranges in them, and the gaps where more can be mapped.
// It makes no CUDA call and has no lock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "../base/span.hpp"
#include "../gpu/context.hpp"
#include "../gpu/page_mapper.hpp"
#include "placement.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

enum class PageKind : std::uint8_t {
  kJoined,   // Mapped, and a block may reach into the next page.
  kWalled,   // Mapped, but no block reaches beyond it.
  kSegment,  // From cudaMalloc or cudaHostAlloc, and walled too.
};

struct Page {
  Span span;
  PageKind kind = PageKind::kJoined;
  bool is_idle = false;  // All of it is free.
};

// Blocks that a stream has freed but may still be using, in the order of their addresses. That stream alone may treat
// them as free.
using LentSpans = std::vector<Span>;

// Where a request can be served with the least new memory.
struct Site {
  Span gap;  // Empty if no gap will do.
  bool from_top = false;
  std::size_t missing = 0;  // The bytes to be mapped, at that end of the gap.
  Span neighbours;          // Holds the free ranges beside the gap that the request counts on.

  [[nodiscard]] Span Window(std::size_t bytes) const { return from_top ? gap.Tail(bytes) : gap.Head(bytes); }
};

// Apart from SetAddresses, a method that throws std::bad_alloc has changed nothing.
class Heap {
  using Pages = std::map<std::uintptr_t, Page>;

 public:
  // A page that the driver is making or releasing. It is off the books, and has the host memory to go on them.
  struct ClaimedPage {
    explicit ClaimedPage(const Page& its_page) : page(its_page) {}
    Page page;
    Pages::node_type entry = NewNode<Pages>();
    Placement::Wall wall = Placement::NewWall();
    Placement::Record record = Placement::NewRecord();
  };

  [[nodiscard]] const Placement& Free() const { return free_; }
  [[nodiscard]] std::size_t Bytes() const { return bytes_; }
  [[nodiscard]] bool IsEmpty() const { return bytes_ == 0 && in_transit_ == 0; }

  // Pages start from the middle, and spread both ways. A buffer that keeps growing then swaps between the two ends, and
  // each time needs only the difference.
  void SetAddresses(Span reserved) {
    // A margin keeps the pages apart from any segment.
    const Span addresses = Span::Between(reserved.start + kLeastPage, reserved.End() - kLeastPage);
    const std::size_t half = RoundDown(addresses.bytes / 2, kLeastPage);
    gaps_.RaiseWall(addresses.start + half, Placement::NewWall());
    gaps_.Add(addresses.Head(half));
    gaps_.Add(addresses.Tail(addresses.bytes - half));
    addresses_ = addresses;
  }

  // --- Ranges. The takers give an empty span if nothing fits.

  Span Take(std::size_t bytes) {
    return CutFrom(free_.Find(bytes, [&](Span range) { return MayCut(range, bytes) ? range : Span{}; }), bytes);
  }

  // The span overlaps one or more of the lent ones, and never lies in the middle of one.
  Span TakeWith(const LentSpans& lent, std::size_t bytes) {
    Span best;
    for (const Span range : free_.RangesWith(lent)) {
      if (range.bytes >= bytes && MayCut(range, bytes) && (!best || range.bytes < best.bytes)) best = range;
    }
    return CutFrom(best, bytes);
  }

  // Gives the free range that the span becomes part of.
  Span Give(Span span) {
    const Span range = free_.Add(span);
    if (range.bytes >= kLeastPage) NoteIdlePages(span, range);
    return range;
  }

  // --- Growing.

  [[nodiscard]] Site FindSite(std::size_t bytes, const LentSpans& lent, PageKind kind) const {
    const std::vector<Span> ranges = free_.RangesWith(lent);
    Site best;
    const auto consider = [&best](const Site& site) {
      if (site.missing <= site.gap.bytes && (!best.gap || site.missing < best.missing)) best = site;
    };
    gaps_.ForEach(0, [&](Span gap) {
      const Span whole = kind == PageKind::kJoined ? WithNeighbours(gap, ranges) : gap;
      const Span below = whole.Below(gap);
      const Span above = whole.Above(gap);
      if (gap.start != addresses_.start) consider({gap, false, SaturatingMinus(bytes, below.bytes), below});
      if (gap.End() != addresses_.End()) consider({gap, true, SaturatingMinus(bytes, above.bytes), above});
      if (whole.bytes >= bytes) consider({gap, false, gap.bytes, whole});
    });
    return best;
  }

  // --- Shrinking.

  // Those that can be released. Releasing a segment waits for its whole device, and unmapping a page never waits.
  [[nodiscard]] std::size_t IdlePageBytes(MayWait may_wait = MayWait::kYes) const {
    return idle_mapped_bytes_ + (may_wait == MayWait::kYes ? idle_segment_bytes_ : 0);
  }

  // The smallest ranges come first, since large ones are of more use. Gives an empty span if none is accepted.
  template <typename Predicate>
  [[nodiscard]] Page FindIdlePage(Predicate accepts) const {
    const Span found = free_.Find(kLeastPage, [&](Span range) {
      for (auto page = pages_.lower_bound(range.start); page != pages_.end(); ++page) {
        if (page->second.span.End() > range.End()) break;
        if (accepts(page->second)) return page->second.span;
      }
      return Span{};
    });
    return found ? pages_.at(found.start) : Page{};
  }

  // --- Pages in transit. Each that is claimed must then be either kept or dropped.

  // The spans fill one end of a gap, in order, unless they are for a segment, whose address is not known yet.
  std::vector<ClaimedPage> ClaimNew(const std::vector<Span>& spans, PageKind kind) {
    std::vector<ClaimedPage> claimed;
    claimed.reserve(spans.size());
    for (const Span span : spans) claimed.emplace_back(Page{span, kind});
    if (kind != PageKind::kSegment) gaps_.Remove(Span::Between(spans.front().start, spans.back().End()));
    in_transit_ += spans.size();
    return claimed;
  }

  ClaimedPage ClaimIdle(const Page& page) {
    ClaimedPage claimed(Page{page.span, page.kind});
    free_.Remove(page.span);
    NoteIdlePages(page.span, {});
    free_.LowerWall(page.span.start);
    pages_.erase(page.span.start);
    bytes_ -= page.span.bytes;
    ++in_transit_;
    return claimed;
  }

  void Keep(ClaimedPage& claimed) noexcept {
    const Span span = claimed.page.span;
    claimed.entry.key() = span.start;
    claimed.entry.mapped() = claimed.page;
    pages_.insert(std::move(claimed.entry));
    if (claimed.page.kind != PageKind::kJoined) free_.RaiseWall(span.start, std::move(claimed.wall));
    NoteIdlePages(span, free_.Add(span, std::move(claimed.record)));
    bytes_ += span.bytes;
    --in_transit_;
  }

  void Drop(ClaimedPage& claimed) noexcept {
    if (claimed.page.kind != PageKind::kSegment) gaps_.Add(claimed.page.span, std::move(claimed.record));
    --in_transit_;
  }

 private:
  // A walled page is as large as the request that it was made for. A far smaller block would keep all of it, and it is
  // better moved. A segment cannot be, without a wait.
  [[nodiscard]] bool MayCut(Span range, std::size_t bytes) const {
    if (range.bytes <= std::max(32 * kLeastPage, 8 * bytes)) return true;
    const auto page = pages_.find(range.start);
    return page == pages_.end() || page->second.kind != PageKind::kWalled || page->second.span.bytes != range.bytes;
  }

  // What remains stays beside a gap if it can, where growth can add to it.
  Span CutFrom(Span range, std::size_t bytes) {
    if (!range) return {};
    const bool from_top = gaps_.FirstOverlapping({range.start - 1, 1}) && !gaps_.FirstOverlapping({range.End(), 1});
    const Span cut = from_top ? range.Tail(bytes) : range.Head(bytes);
    free_.Remove(cut);
    if (range.bytes >= kLeastPage) NoteIdlePages(cut, {});
    return cut;
  }

  // For the pages that overlap a span which has just been freed or taken. `range` is the free range around it.
  void NoteIdlePages(Span span, Span range) noexcept {
    for (auto entry = std::prev(pages_.upper_bound(span.start)); entry != pages_.end() && entry->first < span.End();
         ++entry) {
      Page& page = entry->second;
      std::size_t& idle_bytes = page.kind == PageKind::kSegment ? idle_segment_bytes_ : idle_mapped_bytes_;
      idle_bytes -= page.is_idle ? page.span.bytes : 0;
      page.is_idle = page.span.Within(range).bytes == page.span.bytes;
      idle_bytes += page.is_idle ? page.span.bytes : 0;
    }
  }

  // `ranges` stand in for the free ranges that they contain.
  [[nodiscard]] Span WithNeighbours(Span gap, const std::vector<Span>& ranges) const {
    std::size_t below = free_.JoinedBelow(gap.start).bytes;
    std::size_t above = free_.JoinedAbove(gap.End()).bytes;
    const auto next = std::partition_point(ranges.begin(), ranges.end(), [gap](Span s) { return s.start < gap.start; });
    if (next != ranges.begin() && next[-1].End() == gap.start) below = next[-1].bytes;
    if (next != ranges.end() && next->start == gap.End()) above = next->bytes;
    return {gap.start - below, below + gap.bytes + above};
  }

  Span addresses_;  // Reserved for mapped pages. Segments lie elsewhere.
  Placement free_;
  Placement gaps_;
  Pages pages_;
  std::size_t bytes_ = 0;  // Of pages_.
  std::size_t idle_mapped_bytes_ = 0;
  std::size_t idle_segment_bytes_ = 0;
  std::size_t in_transit_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
