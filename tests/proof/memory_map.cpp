#include "tests/proof/memory_map.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace proof {

void MemoryMap::GrantAccess(const Range& range) {
  for (const Extent& extent : ExtentsUnder(range)) extents_.at(extent.range.start).accessible = true;
}

void MemoryMap::Remove(const Extent& extent) {
  const Range range = extent.range;
  CutOut(range, uses_);
  extents_.erase(range.start);
}

void MemoryMap::CutOut(const Range& range, std::vector<Use>& uses) {
  for (const Use& use : std::exchange(uses, {})) {
    const std::uintptr_t below = std::min(use.range.End(), range.start);
    const std::uintptr_t above = std::max(use.range.start, range.End());
    if (use.range.start < below) uses.push_back({{use.range.start, below - use.range.start}, use.jobs});
    if (above < use.range.End()) uses.push_back({{above, use.range.End() - above}, use.jobs});
  }
}

void MemoryMap::ResetDevice(int device) {
  for (auto block = blocks_.begin(); block != blocks_.end();) {
    block = block->second.device == device ? blocks_.erase(block) : std::next(block);
  }
  for (auto next = extents_.begin(); next != extents_.end();) {
    const Extent& extent = next++->second;
    if (extent.device == device) extent.mapped ? CutOut(extent.range, uses_) : Remove(extent);
  }
}

const MemoryMap::Extent* MemoryMap::ExtentAt(const void* pointer) const {
  const auto found = extents_.find(Range::Of(pointer, 0).start);
  return found != extents_.end() ? &found->second : nullptr;
}

std::vector<MemoryMap::Extent> MemoryMap::ExtentsUnder(const Range& range) const {
  std::vector<Extent> under;
  for (std::uintptr_t next = range.start; next < range.End(); next = under.back().range.End()) {
    const auto after = extents_.upper_bound(next);
    if (after == extents_.begin() || std::prev(after)->second.range.End() <= next) break;
    under.push_back(std::prev(after)->second);
  }
  return under;
}

bool MemoryMap::IsAnyHeld(const Range& range) const {
  return std::any_of(blocks_.begin(), blocks_.end(),
                     [&](const auto& block) { return block.second.range.Overlaps(range); });
}

Jobs MemoryMap::UsersOf(const Range& range) const {
  Jobs jobs = 0;
  for (const Use& use : uses_) jobs |= use.range.Overlaps(range) ? use.jobs : 0;
  return jobs;
}

std::vector<Range> MemoryMap::FreedButUsedBy(Jobs jobs) const {
  std::vector<Use> uses;
  std::copy_if(uses_.begin(), uses_.end(), std::back_inserter(uses), [&](const Use& use) { return use.jobs & jobs; });
  for (const auto& [pointer, block] : blocks_) CutOut(block.range, uses);
  std::vector<Range> ranges;
  ranges.reserve(uses.size());
  for (const Use& use : uses) ranges.push_back(use.range);
  return ranges;
}

}  // namespace proof
