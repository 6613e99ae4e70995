// Cuts a block out of one stream's large cached blocks, pending or not, and the free ranges that adjoin them.
// The new block takes the newest of their fences, so it is as busy as the busiest of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "../upstream/heaps.hpp"
#include "block_map.hpp"
#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Both methods may throw std::bad_alloc, and then have changed nothing.
class Carver {
 public:
  Carver(Heaps& heaps, BlockMap& map, std::size_t bin) : heaps_(heaps), map_(map), bin_(bin) {}

  // Out of date as soon as it returns, so good only for choosing where to grow.
  LentSpans SpansIn(StreamCache& cache, const Context& home) const {
    return cache.LookForCarving([&](const Bins& bins) { return SpansIn(bins, home); });
  }

  // Gives an empty span if nothing fits. Otherwise `use` is a fenced use of the cache's stream.
  Span Carve(StreamCache& cache, const Context& home, std::size_t bytes, Use& use) const {
    Span cut;
    if (!cache.MayHave(bin_)) return cut;
    use = cache.InheritFences([&](Bins& bins, auto inherit) {
      const LentSpans lent = SpansIn(bins, home);
      if (!lent.empty()) cut = heaps_.TakeWith(home, lent, bytes);
      if (!cut) return;
      ForEachLent(bins, home, [&](Block& block) {
        if (block.GetSpan().Within(cut)) CutOut(bins, block, cut, inherit);
      });
    });
    return cut;
  }

 private:
  // Only the newest are lent, since they are sorted at each miss, however far the stream lags. The visitor may remove
  // its block.
  template <typename Visit>
  void ForEachLent(const Bins& bins, const Context& home, Visit visit) const {
    constexpr std::size_t kMostBlocks = 256;
    Block* next = bins.Newest(bin_);
    for (std::size_t seen = 0; next != nullptr && seen < kMostBlocks; ++seen) {
      Block& block = *std::exchange(next, next->previous);
      if (block.home == &home && block.zone == Zone::kLarge && IsFencedOnlyIn(home, block)) visit(block);
    }
  }

  [[nodiscard]] LentSpans SpansIn(const Bins& bins, const Context& home) const {
    LentSpans spans;
    ForEachLent(bins, home, [&spans](const Block& block) { spans.push_back(block.GetSpan()); });
    std::sort(spans.begin(), spans.end(), [](Span first, Span second) { return first.start < second.start; });
    return spans;
  }

  // What is left of the block stays in the cache, with its fence and its place.
  template <typename Inherit>
  void CutOut(Bins& bins, Block& block, Span cut, Inherit inherit) const {
    const Span below = block.GetSpan().Below(cut);
    const Span rest = below ? below : block.GetSpan().Above(cut);
    inherit(block, /*is_used_up=*/!rest);
    if (rest) {
      bins.Shorten(block, rest.bytes);
      map_.Move(block, rest.Pointer());
    } else {
      bins.Remove(block);
      map_.Erase(block);
      map_.ReturnDescriptor(block);
    }
  }

  Heaps& heaps_;
  BlockMap& map_;
  const std::size_t bin_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
