// How much a heap grows by, in what pages, and when it moves an idle page instead. It has no lock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../base/lock_free.hpp"
#include "../base/size_classes.hpp"
#include "../base/span.hpp"
#include "heap.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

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

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
