// A trace's labels, and the bytes that each had requested over time. They are the same for every allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "stress/replay/script.hpp"

namespace replay {

struct LabelHistory {
  std::string name;
  std::uint64_t allocations = 0;
  std::uint64_t peak = 0;
  std::uint64_t last = 0;               // After the last operation.
  std::vector<std::uint64_t> timeline;  // The peaks within each of Script::kMoments equal spans.
};

/// The `most` labels with the highest peaks, highest first, and then one entry for all the others together, if any.
/// Empty if no block of the script has a label.
std::vector<LabelHistory> FollowLabels(const Trace& trace, const Script& script, std::size_t most);

}  // namespace replay
