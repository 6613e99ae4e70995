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

// A page decays this many rounds after the one in which it fell idle. See Decay.
inline constexpr int kRoundsToDecay = 4;

struct Page {
  Span span;
  PageKind kind = PageKind::kJoined;
  bool is_kept = false;          // Reserve has asked for it.
  bool is_idle = false;          // All of it is free, and it is not kept.
  std::uint64_t idle_since = 0;  // A round.

  [[nodiscard]] std::size_t KeptBytes() const { return is_kept ? span.bytes : 0; }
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

// A method that throws std::bad_alloc has changed nothing.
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

  // --- Addresses.

  [[nodiscard]] const std::vector<Span>& Addresses() const { return addresses_; }

  // Pages start from the middle, and spread both ways. A buffer that keeps growing then swaps between the two ends, and
  // each time needs only the difference.
  void AddAddresses(Span reserved) {
    Placement::Wall wall = Placement::NewWall();
    Placement::Record lower = Placement::NewRecord();
    Placement::Record upper = Placement::NewRecord();
    addresses_.push_back(reserved);
    const Span usable = Usable(reserved);
    const std::size_t half = RoundDown(usable.bytes / 2, kLeastPage);
    gaps_.RaiseWall(usable.start + half, std::move(wall));
    gaps_.Add(usable.Head(half), std::move(lower));
    gaps_.Add(usable.Tail(usable.bytes - half), std::move(upper));
  }

  // Takes a run of addresses off the books if it has no page, even in transit. Gives an empty span if none is so.
  Span TakeUnusedAddresses() noexcept {
    const auto unused = std::find_if(addresses_.begin(), addresses_.end(), [this](Span reserved) {
      const Span usable = Usable(reserved);
      return gaps_.JoinedAbove(usable.start).bytes + gaps_.JoinedBelow(usable.End()).bytes == usable.bytes;
    });
    if (unused == addresses_.end()) return {};
    const Span reserved = *unused;
    addresses_.erase(unused);
    gaps_.LowerWall(gaps_.JoinedAbove(Usable(reserved).start).End());
    gaps_.Remove(reserved);
    return reserved;
  }

  // The fewest addresses that can take a page of this size.
  static std::size_t AddressesFor(std::size_t bytes) { return 2 * (RoundUp(bytes, kLeastPage) + kLeastPage); }

  // --- Ranges. The takers give an empty span if nothing fits.

  Span Take(std::size_t bytes) {
    return CutFrom(free_.Find(bytes, [&](Span range) { return MayCut(range, bytes) ? range : Span{}; }), bytes);
  }

  // For a small block among large ones. Such blocks keep to the top, so that the ranges below them can merge.
  Span TakeAtTop(std::size_t bytes) {
    const Span range = free_.FindNearTop(bytes);
    return range && MayCut(range, bytes) ? CutFrom(range, bytes, /*at_top=*/true) : Take(bytes);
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
      if (!IsEndOfAddresses(gap.start)) consider({gap, false, SaturatingMinus(bytes, below.bytes), below});
      if (!IsEndOfAddresses(gap.End())) consider({gap, true, SaturatingMinus(bytes, above.bytes), above});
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
        if (page->second.is_idle && accepts(page->second)) return page->second.span;
      }
      return Span{};
    });
    return found ? pages_.at(found.start) : Page{};
  }

  [[nodiscard]] std::size_t KeptBytes() const { return kept_bytes_; }
  [[nodiscard]] std::size_t KeptOrComingBytes() const { return kept_bytes_ + kept_bytes_in_transit_; }

  void StopKeeping() noexcept {
    if (std::exchange(kept_bytes_, 0) == 0) return;
    for (auto& [start, page] : pages_) {
      if (std::exchange(page.is_kept, false)) NoteIdlePages(page.span, free_.FirstOverlapping(page.span));
    }
  }

  void BeginRound() { ++round_; }
  [[nodiscard]] bool HasDecayed(const Page& idle) const { return round_ >= idle.idle_since + kRoundsToDecay; }

  // --- Pages in transit. Each that is claimed must then be either admitted or dropped.

  // The spans fill one end of a gap, in order, unless they are for a segment, whose address is not known yet.
  std::vector<ClaimedPage> ClaimNew(const std::vector<Span>& spans, PageKind kind, bool is_kept) {
    std::vector<ClaimedPage> claimed;
    claimed.reserve(spans.size());
    for (const Span span : spans) claimed.emplace_back(Page{span, kind, is_kept});
    if (kind != PageKind::kSegment) gaps_.Remove(Span::Between(spans.front().start, spans.back().End()));
    in_transit_ += spans.size();
    for (const ClaimedPage& each : claimed) kept_bytes_in_transit_ += each.page.KeptBytes();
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

  void Admit(ClaimedPage& claimed) noexcept {
    const Span span = claimed.page.span;
    claimed.entry.key() = span.start;
    claimed.entry.mapped() = claimed.page;
    pages_.insert(std::move(claimed.entry));
    if (claimed.page.kind != PageKind::kJoined) free_.RaiseWall(span.start, std::move(claimed.wall));
    NoteIdlePages(span, free_.Add(span, std::move(claimed.record)));
    bytes_ += span.bytes;
    kept_bytes_ += claimed.page.KeptBytes();
    EndTransit(claimed.page);
  }

  void Drop(ClaimedPage& claimed) noexcept {
    if (claimed.page.kind != PageKind::kSegment) gaps_.Add(claimed.page.span, std::move(claimed.record));
    EndTransit(claimed.page);
  }

 private:
  void EndTransit(const Page& page) noexcept {
    --in_transit_;
    kept_bytes_in_transit_ -= page.KeptBytes();
  }

  // A margin keeps the pages apart from any segment, and from those of other addresses.
  static Span Usable(Span reserved) { return Span::Between(reserved.start + kLeastPage, reserved.End() - kLeastPage); }

  [[nodiscard]] bool IsEndOfAddresses(std::uintptr_t address) const {
    return std::any_of(addresses_.begin(), addresses_.end(), [address](Span reserved) {
      return address == Usable(reserved).start || address == Usable(reserved).End();
    });
  }

  // A walled page is as large as the request that it was made for. A far smaller block would keep all of it, and it is
  // better moved. A segment cannot be without a wait, and a kept page must not be.
  [[nodiscard]] bool MayCut(Span range, std::size_t bytes) const {
    if (range.bytes <= std::max(32 * kLeastPage, 8 * bytes)) return true;
    const auto page = pages_.find(range.start);
    if (page == pages_.end() || page->second.is_kept) return true;
    return page->second.kind != PageKind::kWalled || page->second.span.bytes != range.bytes;
  }

  // What remains stays beside a gap if it can, where growth can add to it.
  Span CutFrom(Span range, std::size_t bytes, bool at_top = false) {
    if (!range) return {};
    const bool from_top = gaps_.FirstOverlapping({range.start - 1, 1}) && !gaps_.FirstOverlapping({range.End(), 1});
    const Span cut = at_top || from_top ? range.Tail(bytes) : range.Head(bytes);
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
      page.is_idle = !page.is_kept && page.span.Within(range).bytes == page.span.bytes;
      page.idle_since = round_;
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

  std::vector<Span> addresses_;  // Reserved for mapped pages. Segments lie elsewhere.
  Placement free_;
  Placement gaps_;
  Pages pages_;
  std::size_t bytes_ = 0;  // Of pages_.
  std::size_t idle_mapped_bytes_ = 0;
  std::size_t idle_segment_bytes_ = 0;
  std::size_t kept_bytes_ = 0;
  std::size_t kept_bytes_in_transit_ = 0;
  std::size_t in_transit_ = 0;  // Pages.
  std::uint64_t round_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
