#include "stress/replay/labels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <numeric>

namespace replay {
namespace {

/// Adds each operation to the history whose index its label has in `places`. Without `moments`, it keeps no timelines.
std::vector<LabelHistory> Follow(const Trace& trace, const Script& script, const std::vector<std::size_t>& places,
                                 bool moments) {
  std::vector<LabelHistory> histories(*std::max_element(places.begin(), places.end()) + 1);
  std::uint64_t performed = 0;
  script.Read([&](const std::vector<Operation>& batch) {
    for (const Operation& operation : batch) {
      LabelHistory& history = histories[places[operation.label]];
      if (moments)
        history.timeline.resize(script.MomentsUpTo(operation, performed++, trace.microseconds), history.last);
      history.last = operation.frees != 0 ? history.last - operation.bytes : history.last + operation.bytes;
      history.allocations += operation.frees != 0 ? 0 : 1;
      history.peak = std::max(history.peak, history.last);
      if (moments) history.timeline.back() = std::max(history.timeline.back(), history.last);
    }
  });
  for (LabelHistory& history : histories) history.timeline.resize(moments ? Script::kMoments : 0, history.last);
  return histories;
}

}  // namespace

std::vector<LabelHistory> FollowLabels(const Trace& trace, const Script& script, std::size_t most) {
  if (trace.labels.size() == 1) return {};
  std::vector<std::size_t> places(trace.labels.size());
  std::iota(places.begin(), places.end(), 0);
  const std::vector<LabelHistory> each = Follow(trace, script, places, /*moments=*/false);

  std::vector<std::size_t> ranked;
  std::copy_if(places.begin(), places.end(), std::back_inserter(ranked),
               [&each](std::size_t label) { return each[label].allocations != 0; });
  if (ranked == std::vector<std::size_t>{0}) return {};
  std::stable_sort(ranked.begin(), ranked.end(),
                   [&each](std::size_t a, std::size_t b) { return each[a].peak > each[b].peak; });
  std::fill(places.begin(), places.end(), 0);
  for (std::size_t rank = 0; rank < ranked.size(); ++rank) places[ranked[rank]] = std::min(rank, most);

  std::vector<LabelHistory> shown = Follow(trace, script, places, /*moments=*/true);
  for (std::size_t rank = 0; rank < shown.size(); ++rank) {
    shown[rank].name = ranked[rank] != 0 ? trace.labels[ranked[rank]] : "(no label)";
  }
  if (ranked.size() > shown.size()) shown.back().name = fmt::format("({} more labels)", ranked.size() - most);
  return shown;
}

}  // namespace replay
