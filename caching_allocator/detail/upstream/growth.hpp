// How much a heap grows by, in what pages, and when it moves an idle page instead. It has no lock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "../base/size_classes.hpp"
#include "../base/span.hpp"
#include "heap.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class GrowthPolicy {
 public:
  GrowthPolicy(std::size_t hard_limit, bool on_host) : hard_limit_(hard_limit), on_host_(on_host) {}

  // The bytes to ask for when `missing` would do. A page costs a driver call whatever its size, so small needs are
  // rounded up in proportion to the heap.
  [[nodiscard]] std::size_t Step(std::size_t missing, std::size_t reserved) const {
    return std::max(RoundUp(missing, kLeastPage), Fitted(std::min(reserved / 8, kUsualPage)));
  }

  // A walled page that is just too small is of no use. So where idle ones show that requests are rising, the next has
  // room for them to rise further: twice as much for a segment, which cannot be released without a wait.
  [[nodiscard]] static std::size_t Headroom(std::size_t bytes, std::size_t largest_free, PageKind kind) {
    if (kind == PageKind::kJoined || largest_free < bytes / 2) return bytes;
    const std::size_t power = std::size_t{1} << HighestBit(bytes);
    return RoundUp(bytes, kind == PageKind::kSegment ? power : power / 4);
  }

  // One live block keeps a whole page, so a large window has several.
  [[nodiscard]] std::vector<Span> Pages(Span window, PageKind kind) const {
    const std::size_t page = kind == PageKind::kJoined ? Fitted(std::max(kUsualPage, window.bytes / 8)) : window.bytes;
    std::vector<Span> pages;
    for (; window; window = window.Above(pages.back())) pages.push_back(window.Head(std::min(page, window.bytes)));
    return pages;
  }

  // --- Moving: idle pages in the wrong place are released, to make up for the new ones.

  // The most that the heap should hold, given the most that has been in blocks.
  [[nodiscard]] std::size_t Target(std::size_t peak) const { return std::min(peak + peak / 16 + earned_, hard_limit_); }

  // Each move earns a little room, in proportion to what it costs. So a workload that repeats stops paying for moves.
  void NoteMove(std::size_t bytes) { earned_ += on_host_ ? bytes / 4 : std::size_t{128} << 10U; }

  void ForgetHistory() { earned_ = 0; }

 private:
  static constexpr std::size_t kUsualPage = std::size_t{32} << 20U;

  // Under a hard limit, no page may be a large part of it.
  [[nodiscard]] std::size_t Fitted(std::size_t page) const {
    return std::max(RoundDown(std::min(page, hard_limit_ / 64), kLeastPage), kLeastPage);
  }

  const std::size_t hard_limit_;
  const bool on_host_;
  std::size_t earned_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
