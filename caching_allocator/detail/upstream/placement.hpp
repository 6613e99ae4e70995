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
  using ByStart = std::map<std::uintptr_t, std::size_t>;
  using BySize = std::set<std::pair<std::size_t, std::uintptr_t>>;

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

  // The span overlaps no range. With a record it cannot throw.
  void Add(Span span, Record record = {}) {
    const Span below = JoinedBelow(span.start);
    const Span above = JoinedAbove(span.End());
    if (below) record = Extract(below);
    if (above) record = Extract(above);
    Insert({span.start - below.bytes, below.bytes + span.bytes + above.bytes},
           record.by_start ? std::move(record) : NewRecord());
  }

  // Removes whatever is free of the span. It can throw only if that leaves both ends of a range.
  void Remove(Span span) {
    while (const Span range = FirstOverlapping(span)) {
      const Span below = range.Below(span);
      const Span above = range.Above(span);
      Record second = below && above ? NewRecord() : Record{};
      Record first = Extract(range);
      if (below) Insert(below, std::exchange(first, std::move(second)));
      if (above) Insert(above, std::move(first));
    }
  }

  // --- Searches. Each gives an empty span if there is none.

  // The smallest range of at least that size, and of those the lowest.
  [[nodiscard]] Span BestFit(std::size_t bytes) const {
    return Find(bytes, [](Span range) { return range; });
  }

  // Offers the ranges of at least that size to `choose`, smallest first, until it gives a span.
  template <typename Choose>
  [[nodiscard]] Span Find(std::size_t bytes, Choose choose) const {
    for (auto range = by_size_.lower_bound({bytes, 0}); range != by_size_.end(); ++range) {
      if (const Span chosen = choose(Span{range->second, range->first})) return chosen;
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
    auto range = by_start_.upper_bound(span.start);
    if (range != by_start_.begin() && SpanOf(std::prev(range)).End() > span.start) --range;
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
  static Span SpanOf(ByStart::const_iterator range) { return {range->first, range->second}; }

  [[nodiscard]] bool HasWall(std::uintptr_t address) const { return walls_.count(address) != 0; }

  Record Extract(Span range) {
    bytes_ -= range.bytes;
    return {by_start_.extract(range.start), by_size_.extract({range.bytes, range.start})};
  }

  void Insert(Span range, Record record) {
    bytes_ += range.bytes;
    record.by_start.key() = range.start;
    record.by_start.mapped() = range.bytes;
    record.by_size.value() = {range.bytes, range.start};
    by_start_.insert(std::move(record.by_start));
    by_size_.insert(std::move(record.by_size));
  }

  ByStart by_start_;
  BySize by_size_;
  std::set<std::uintptr_t> walls_;
  std::size_t bytes_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
