// What "safe with CUB" means.
//
// A clean run with CUB is not enough. A program that is wrong in itself can get one by luck: another cached block came
// next, or the cache was full and the free fell through to cudaFree. We pick other blocks and count other bytes, so we
// cannot share that luck. A program is safe with CUB if its run with CUB is clean AND it keeps the rules below. They
// follow what CUB does for each block, and never ask which block it picked or how full its cache was.
//
// A block is *uncacheable* if it is above the top bin, or its bin alone is larger than the cap. Work is *finished* once
// the program has synchronized with it, or has since freed an uncacheable block on its device. Opening a gate finishes
// nothing, since a GPU may take any time.
//
// 1. A block that was uncacheable under every cap so far comes from cudaMalloc, and any stream may use it at once. Any
//    other may still be in use on its allocation's stream. So each use must be ordered after the unfinished work that
//    was there at the allocation, and that work counts among the block's uses.
// 2. CUB frees an uncacheable block with cudaFree, which waits for the device and needs no stream.
// 3. For any other block, CUB may record an event on the allocation's stream handle, as the freeing thread reads it.
//    That stream must be alive. The event *covers* the uses that are finished or ordered before it. On the legacy
//    stream it also makes every blocking stream wait for those uses. If CUB calls cudaFree instead, they have finished.
// 4. A use that the event does not cover must be finished before the next allocation on that device, or else a flush
//    must come first. CUB releases memory only through cudaFree, so it has then waited before any reuse could happen.
//
// One more thing must hold. CUB tells streams apart by their handles, so no allocation may find a busy block in its bin
// that is another thread's per-thread stream's, or a destroyed stream's. A program that fails only this *may confuse*
// CUB, and does not count as safe with it. We promise to tell streams apart, so it must still be safe with us.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <map>
#include <set>
#include <tuple>

#include "tests/differential/program.hpp"

namespace differential {

/// Follows a program step by step, without running it.
class SafetyRules {
 public:
  explicit SafetyRules(const Settings& settings) : settings_(settings), cap_(settings.cap), highest_cap_(cap_) {}

  /// Takes the step. False, with nothing changed, if it breaks a rule or names something that is not there.
  bool Admit(const Step& step);

  [[nodiscard]] bool HasLiveBlocks() const { return !blocks_.empty(); }

  // These ask about the step that comes next.
  /// Whether its stream may use its block.
  [[nodiscard]] bool MayUse(const Step& step);
  /// Whether it could allocate a busy block of another stream that has, or had, the same handle.
  [[nodiscard]] bool MayConfuseCub(const Step& step);
  /// Whether it frees an uncacheable block.
  [[nodiscard]] bool Releases(const Step& step) const;
  /// Whether docs/reference.md lets it wait where CUB would not.
  [[nodiscard]] bool MayWait(const Step& step, bool heap) const;

 private:
  using Work = std::bitset<kMaxSteps>;  // A bit for each use and each gate.

  struct Stream {
    int device = 0;
    int name = kLegacyStream;  // Never kNullStream.
    bool blocking = true;
    bool destroyed = false;
    Work queued = {};                         // With all that it is ordered after.
    std::map<std::size_t, Work> cached = {};  // By bin, the uses of the blocks whose events were recorded here.
  };

  struct Block {
    int device = 0;
    int stream = kNullStream;
    std::size_t bin_bytes = 0;
    Work inherited;  // What its earlier owners may still be doing.
    Work uses;
  };

  struct Device {
    Work queued;
    Work uncovered;
    std::size_t freed_bytes = 0;  // Since the last flush. The cache holds no more than that.
  };

  static bool IsUncacheable(std::size_t bin_bytes, std::size_t cap) { return bin_bytes == 0 || bin_bytes > cap; }
  Device& DeviceOf(const Step& step) { return devices_.at(static_cast<std::size_t>(step.device)); }
  /// Null unless it is alive and on the step's device.
  Stream* FindStream(const Step& step, int name);
  Block* FindBlock(const Step& step);
  /// The work that precedes whatever is next queued on the stream.
  [[nodiscard]] Work Before(const Stream& stream) const;
  [[nodiscard]] Work Unfinished(const Work& work) const { return work & ~finished_; }
  Work Queue(const Step& step, Stream& stream);

  bool AdmitOnStream(const Step& step, Stream& stream);
  bool Allocate(const Step& step, const Stream& stream);
  bool Free(const Step& step);
  bool Repeat(const Step& step, const Stream& stream);

  Settings settings_;
  std::size_t cap_;
  std::size_t highest_cap_;
  bool cap_is_default_ = settings_.is_default;
  std::map<std::tuple<int, int, int>, Stream> streams_;  // By device, name and, for a per-thread stream, thread.
  std::map<int, Block> blocks_;                          // The live ones.
  std::array<Device, kDevices> devices_;
  std::set<int> closed_gates_;
  std::set<int> exited_threads_;
  std::size_t work_count_ = 0;
  Work finished_;
};

/// The program without the steps that the rules refuse. It may leave blocks unfreed.
Program WithoutUnsafeSteps(const Program& program);

/// Whether the rules admit every step, and every block is freed.
bool KeepsTheRules(const Program& program);

/// Whether any step of the program may.
bool MayConfuseCub(const Program& program);

}  // namespace differential
