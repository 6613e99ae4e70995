// The heap's placement, against a plain model: one flag for each address.
#include "caching_allocator/detail/upstream/placement.hpp"

#include <algorithm>
#include <bitset>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <random>
#include <utility>
#include <vector>

namespace placement_test {
namespace {

using caching_allocator::detail::Placement;
using caching_allocator::detail::Span;
using Pairs = std::vector<std::pair<std::size_t, std::uintptr_t>>;  // Size, then start: the order of best fit.

constexpr std::size_t kAddresses = 400;

struct Model {
  std::bitset<kAddresses> free;
  std::bitset<kAddresses> walls;

  void Set(Span span, bool value) {
    for (std::uintptr_t address = span.start; address < span.End(); ++address) free[address] = value;
  }

  [[nodiscard]] Pairs Ranges() const {
    Pairs ranges;
    for (std::uintptr_t address = 1; address < kAddresses; ++address) {
      if (!free[address]) continue;
      if (!free[address - 1] || walls[address]) ranges.emplace_back(0, address);
      ++ranges.back().first;
    }
    std::sort(ranges.begin(), ranges.end());
    return ranges;
  }
};

class Trial {
 public:
  explicit Trial(unsigned seed) : random_(seed) {
    for (int wall = 0; wall < 6; ++wall) {
      const std::size_t address = Below(kAddresses);
      model_.walls[address] = true;
      placement_.RaiseWall(address, Placement::NewWall());
    }
  }

  void Step() {
    const Span span{1 + Below(kAddresses - 20), 1 + Below(18)};
    if (Below(3) == 0) {
      placement_.Remove(span);
      model_.Set(span, false);
    } else if (const Span taken = TakenPartOf(span)) {
      placement_.Add(taken);
      model_.Set(taken, true);
    }
    CheckRanges();
    CheckBestFit(1 + Below(40));
    CheckRangesWithLentSpans();
  }

 private:
  std::size_t Below(std::size_t limit) { return random_() % limit; }

  // As much of its start as could be one block.
  [[nodiscard]] Span TakenPartOf(Span span) const {
    std::uintptr_t end = span.start;
    while (end < span.End() && !model_.free[end] && (end == span.start || !model_.walls[end])) ++end;
    return Span::Between(span.start, end);
  }

  void CheckRanges() const {
    Pairs ranges;
    placement_.ForEach(0, [&ranges](Span range) { ranges.emplace_back(range.bytes, range.start); });
    REQUIRE(ranges == model_.Ranges());
    REQUIRE(placement_.Bytes() == model_.free.count());
    REQUIRE(placement_.Largest() == (ranges.empty() ? 0 : ranges.back().first));
  }

  void CheckBestFit(std::size_t bytes) const {
    const Pairs ranges = model_.Ranges();
    const auto best = std::find_if(ranges.begin(), ranges.end(), [bytes](auto range) { return range.first >= bytes; });
    const Span found = placement_.Find(bytes, [](Span range) { return range; });
    REQUIRE(Pairs::value_type(found.bytes, found.start) == (best != ranges.end() ? *best : Pairs::value_type{}));
  }

  void CheckRangesWithLentSpans() {
    Model with = model_;
    std::vector<Span> lent;
    for (std::uintptr_t start = 1; start < kAddresses - 20;) {
      const Span span = TakenPartOf({start, 1 + Below(18)});
      if (span) with.Set(lent.emplace_back(span), true);
      start = span.End() + Below(2) * Below(30);
    }
    Pairs expected = with.Ranges();
    const auto has_no_lent = [&lent](auto range) {
      return std::none_of(lent.begin(), lent.end(),
                          [&](Span span) { return span.Within({range.second, range.first}).bytes != 0; });
    };
    expected.erase(std::remove_if(expected.begin(), expected.end(), has_no_lent), expected.end());
    Pairs found;
    for (const Span range : placement_.RangesWith(lent)) found.emplace_back(range.bytes, range.start);
    std::sort(found.begin(), found.end());
    REQUIRE(found == expected);
  }

  std::mt19937 random_;
  Model model_;
  Placement placement_;
};

}  // namespace

TEST_CASE("Placement agrees with a plain model on seeded random steps", "[placement]") {
  Trial trial(GENERATE(range(0U, 8U)));
  for (int step = 0; step < 400; ++step) trial.Step();
}

}  // namespace placement_test
