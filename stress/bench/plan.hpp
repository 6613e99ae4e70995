// What the settings ask to be measured.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "stress/bench/measure.hpp"
#include "stress/bench/settings.hpp"

namespace bench {

template <typename Item, typename Wanted>
bool Names(const std::vector<Item>& list, const Wanted& wanted) {
  return std::find(list.begin(), list.end(), wanted) != list.end();
}

template <typename Item, typename Wanted>
bool Selects(const std::vector<Item>& list, const Wanted& wanted) {
  return list.empty() || Names(list, wanted);
}

template <typename Item, typename Predicate>
void KeepIf(std::vector<Item>& items, Predicate keep) {
  items.erase(std::stable_partition(items.begin(), items.end(), keep), items.end());
}

struct SequencePlan {
  const Sequence* sequence = nullptr;
  std::string memory;
  std::vector<const Subject*> subjects;
};

struct ProbePlan {
  const Probe* probe = nullptr;
  std::vector<const Subject*> subjects;
};

struct Plan {
  std::vector<const Subject*> median_event;
  std::vector<CasePlan> rates;
  std::vector<const Subject*> scaling;
  std::vector<SequencePlan> sequences;
  std::vector<const Subject*> pinned_miss;
  std::vector<ProbePlan> probes;
};

/// It points into `all`. Throws std::runtime_error if a subject that is named is unavailable, if there is nothing to
/// measure, or if a chart would have nothing to draw.
Plan MakePlan(const Settings& settings, const std::vector<Subject>& all);

}  // namespace bench
