// Free ranges of addresses, merged with their neighbours and found by best fit. It makes no CUDA call and has no lock,
// and its records lie outside the memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "../base/span.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// An entry for a map or a set, which can later be inserted without a throw.
template <typename Container>
typename Container::node_type NewNode() {
  Container one;
  return one.extract(one.emplace().first);
}

// A method that throws std::bad_alloc has changed nothing.
class Placement {
  using BySize = std::set<std::pair<std::size_t, std::uintptr_t>>;
  using ByStart = std::map<std::uintptr_t, BySize::const_iterator>;

 public:
  using Wall = std::set<std::uintptr_t>::node_type;

  // The host memory that one range needs.
  struct Record {
    ByStart::node_type by_start;
    BySize::node_type by_size;
  };

  static Record NewRecord() { return {NewNode<ByStart>(), NewNode<BySize>()}; }
  static Wall NewWall() { return NewNode<std::set<std::uintptr_t>>(); }

  [[nodiscard]] std::size_t Bytes() const { return bytes_; }
  [[nodiscard]] std::size_t Largest() const { return by_size_.empty() ? 0 : by_size_.rbegin()->first; }

  // No range reaches across a wall. One must be raised before the addresses above it are added.
  void RaiseWall(std::uintptr_t address, Wall wall) noexcept {
    wall.value() = address;
    walls_.insert(std::move(wall));
  }

  void LowerWall(std::uintptr_t address) { walls_.erase(address); }

  // The span overlaps no range. Gives the range that it becomes part of. With a record it cannot throw.
  Span Add(Span span, Record record = {}) {
    const auto above = by_start_.lower_bound(span.start);
    const auto below = above != by_start_.begin() ? std::prev(above) : by_start_.end();
    const bool joins_below = below != by_start_.end() && SpanOf(below).End() == span.start && !HasWall(span.start);
    const bool joins_above = above != by_start_.end() && above->first == span.End() && !HasWall(span.End());
    const Span merged =
        Span::Between(joins_below ? below->first : span.start, joins_above ? SpanOf(above).End() : span.End());
    const auto next = joins_above ? std::next(above) : above;
    if (joins_below) record = Extract(below);
    if (joins_above) record = Extract(above);
    Insert(next, merged, record.by_start ? std::move(record) : NewRecord());
    return merged;
  }

  // Removes whatever is free of the span. It can throw only if that leaves both ends of a range.
  void Remove(Span span) {
    for (auto range = FirstEndingAfter(span.start); range != by_start_.end() && SpanOf(range).Within(span);) {
      const Span below = SpanOf(range).Below(span);
      const Span above = SpanOf(range).Above(span);
      Record second = below && above ? NewRecord() : Record{};
      Record first = Extract(range++);
      if (below) Insert(range, below, std::exchange(first, std::move(second)));
      if (above) Insert(range, above, std::move(first));
    }
  }

  // --- Searches. Each gives an empty span if there is none.

  // Offers the ranges of at least that size to `choose`, until it gives a span. The best fit comes first:
  // the smallest, and of those the lowest.
  template <typename Choose>
  [[nodiscard]] Span Find(std::size_t bytes, Choose choose) const {
    for (auto range = by_size_.lower_bound({bytes, 0}); range != by_size_.end(); ++range) {
      if (const Span chosen = choose(Span{range->second, range->first})) return chosen;
    }
    return {};
  }

  // The highest range of at least that size. Only so many are looked at, from the top.
  [[nodiscard]] Span FindNearTop(std::size_t bytes) const {
    constexpr int kMostRanges = 1024;
    auto range = by_start_.end();
    for (int seen = 0; seen < kMostRanges && range != by_start_.begin(); ++seen) {
      if (SpanOf(--range).bytes >= bytes) return SpanOf(range);
    }
    return {};
  }

  template <typename Visit>
  void ForEach(std::size_t least_bytes, Visit visit) const {
    (void)Find(least_bytes, [&visit](Span range) {
      visit(range);
      return Span{};
    });
  }

  [[nodiscard]] Span FirstOverlapping(Span span) const {
    const auto range = FirstEndingAfter(span.start);
    return range != by_start_.end() && SpanOf(range).Within(span) ? SpanOf(range) : Span{};
  }

  // The range that a span starting at the address would merge with, and the one that a span ending there would.
  [[nodiscard]] Span JoinedBelow(std::uintptr_t address) const {
    const Span range = FirstOverlapping({address - 1, 1});
    return range && range.End() == address && !HasWall(address) ? range : Span{};
  }

  [[nodiscard]] Span JoinedAbove(std::uintptr_t address) const {
    const auto range = by_start_.find(address);
    return range != by_start_.end() && !HasWall(address) ? SpanOf(range) : Span{};
  }

  // The ranges that would hold these spans, were they added. Both lists are in the order of addresses.
  [[nodiscard]] std::vector<Span> RangesWith(const std::vector<Span>& spans) const {
    std::vector<Span> ranges;
    for (const Span span : spans) {
      if (ranges.empty() || ranges.back().End() != span.start || HasWall(span.start)) {
        const std::size_t below = JoinedBelow(span.start).bytes;
        ranges.push_back({span.start - below, below});
      }
      ranges.back().bytes += span.bytes + JoinedAbove(span.End()).bytes;
    }
    return ranges;
  }

 private:
  static Span SpanOf(ByStart::const_iterator range) { return {range->first, range->second->first}; }

  [[nodiscard]] bool HasWall(std::uintptr_t address) const { return walls_.count(address) != 0; }

  [[nodiscard]] ByStart::const_iterator FirstEndingAfter(std::uintptr_t address) const {
    const auto next = by_start_.upper_bound(address);
    return next != by_start_.begin() && SpanOf(std::prev(next)).End() > address ? std::prev(next) : next;
  }

  Record Extract(ByStart::const_iterator range) {
    const auto by_size = range->second;
    bytes_ -= by_size->first;
    return {by_start_.extract(range), by_size_.extract(by_size)};
  }

  // `next` is the range above it.
  void Insert(ByStart::const_iterator next, Span range, Record record) {
    bytes_ += range.bytes;
    record.by_size.value() = {range.bytes, range.start};
    record.by_start.key() = range.start;
    record.by_start.mapped() = by_size_.insert(std::move(record.by_size)).position;
    by_start_.insert(next, std::move(record.by_start));
  }

  ByStart by_start_;
  BySize by_size_;
  std::set<std::uintptr_t> walls_;
  std::size_t bytes_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
