// What the driver has given, which parts of it callers hold, and which jobs use each byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "tests/proof/pending_work.hpp"

namespace proof {

struct Range {
  std::uintptr_t start = 0;
  std::size_t bytes = 0;

  static Range Of(const void* pointer, std::size_t bytes) { return {reinterpret_cast<std::uintptr_t>(pointer), bytes}; }
  [[nodiscard]] std::uintptr_t End() const { return start + bytes; }
  [[nodiscard]] bool Overlaps(const Range& other) const { return start < other.End() && other.start < End(); }
};

class MemoryMap {
 public:
  /// One driver allocation, or one mapped page.
  struct Extent {
    Range range;
    int device = 0;  // For a host page, its NUMA node. On the simulator, the first two devices have their own numbers.
    bool pinned = false;
    bool mapped = false;
    bool accessible = true;  // A page is not until cuMemSetAccess.
  };

  /// What a caller holds.
  struct Block {
    Range range;  // As requested.
    int device = 0;
  };

  void Add(const Extent& extent) { extents_[extent.range.start] = extent; }
  void GrantAccess(const Range& range);
  /// Along with the uses of its bytes.
  void Remove(const Extent& extent);
  /// A reset frees the device's allocations. Its pages stay, but nobody may hold or use them any longer.
  void ResetDevice(int device);

  void Hold(void* pointer, const Block& block) { blocks_[pointer] = block; }
  void LetGo(void* pointer) { blocks_.erase(pointer); }
  void NoteUse(void* pointer, Jobs job) { uses_.push_back({blocks_.at(pointer).range, job}); }

  /// Null unless one starts there.
  [[nodiscard]] const Extent* ExtentAt(const void* pointer) const;
  /// The extents that the range lies in, in order, up to the first byte that lies in none.
  [[nodiscard]] std::vector<Extent> ExtentsUnder(const Range& range) const;
  [[nodiscard]] bool IsAnyHeld(const Range& range) const;
  /// Every job that has used any byte of the range.
  [[nodiscard]] Jobs UsersOf(const Range& range) const;
  /// The ranges that nobody holds, and that one of these jobs has used.
  [[nodiscard]] std::vector<Range> FreedButUsedBy(Jobs jobs) const;

  [[nodiscard]] const std::map<std::uintptr_t, Extent>& Extents() const { return extents_; }
  [[nodiscard]] const std::map<void*, Block>& Blocks() const { return blocks_; }

 private:
  struct Use {
    Range range;
    Jobs jobs = 0;
  };

  static void CutOut(const Range& range, std::vector<Use>& uses);

  std::map<std::uintptr_t, Extent> extents_;
  std::map<void*, Block> blocks_;
  std::vector<Use> uses_;
};

}  // namespace proof
