// One thread of a scenario. Every call to an allocator goes through here, and is checked; a failed check throws.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "stress/common/random.hpp"
#include "stress/harness/trial/block.hpp"
#include "stress/harness/trial/epoch.hpp"
#include "stress/harness/trial/fault_injector.hpp"
#include "stress/runtime/contexts.hpp"

namespace stress {

enum class Faults { kAllowed, kNever, kNoCudaCall };

class Worker {
 public:
  /// Must be made, used and destroyed on one thread.
  Worker(Epoch& epoch, int thread);

  bool NextRound() { return epoch_.Continues(rounds_++); }

  [[nodiscard]] int thread() const { return thread_; }
  [[nodiscard]] const TrialSpec& spec() const { return epoch_.trial().spec(); }
  Epoch& epoch() { return epoch_; }
  Random& random() { return random_; }
  void Note(Count count) { activity_.Add(count); }
  Memory AnyMemory() { return epoch_.memories()[random_.Below(epoch_.memories().size())]; }
  /// Bytes that round up to 2^low to 2^high. On a heap, every other size is instead one of 8 KiB to 8 MiB.
  std::size_t AnySize(std::size_t low, std::size_t high);

  /// Numbers beyond the last stream wrap round.
  Lane& LaneAt(std::size_t number) { return lanes_[number % lanes_.size()]; }
  Lane& LaneOf(const Block& block) { return lanes_.at(block.stream.number); }
  Lane& AnyLane() { return LaneAt(random_.Next()); }
  Lane& AnyLaneOn(int device);
  /// Copies of two lanes on one device. A scenario with streams of its own borrows their reports and staging memory.
  std::array<Lane, 2> BorrowLanes();
  /// Gives a borrowed lane a new stream, in the current context.
  void CreateStream(Lane& lane);
  void SetDevice(int device);
  /// Makes a context of the current device this thread's only one, or with null leaves it none.
  void SetContext(harness::ContextHandle context);

  // These give nothing when the driver is out of memory or a fault was injected. They make the lane's device current.
  std::optional<Block> Allocate(Memory memory, std::size_t bytes, const Lane& lane);
  std::optional<Block> AllocatePinnedAsync(std::size_t bytes, const Lane& lane);

  /// Checks and counts an allocation. The calls above do so themselves.
  Reuse Track(std::uintptr_t address, std::size_t bytes, const Stream& stream, std::uint64_t stamp);

  // These leave whichever device is current.
  void Free(const Block& block);
  void FreeAsync(const Block& block, const Lane& lane);
  void FreeIdle(const Block& block);
  /// Has a host function call FreeIdle, behind the work that is now queued on the lane.
  void FreeInHostFunction(const Block& block, Lane& lane);
  /// Names the block by a pointer `offset` bytes into it. After false, the lane must not use the block.
  [[nodiscard]] bool RecordStream(const Block& block, std::size_t offset, const Lane& lane);
  /// For the device allocator, and the graph that the lane is capturing.
  void JoinGraphSet(const Lane& lane, std::uint64_t set);
  void Attach(const Stream& stream);
  void Detach(const Stream& stream);
  void FreeAllCached(Memory memory, Faults faults = Faults::kAllowed);
  void SetMaxCachedBytes(Memory memory, std::size_t bytes);
  void Trim(Memory memory, std::size_t keep_bytes);
  void GetStatistics(Memory memory);

  /// Waits for the lane's stream, then reads what its checks found.
  void Synchronize(Lane& lane);
  void SynchronizeAll();
  /// Waits for all work on every device, and reads every thread's reports. No other thread may be running.
  void SynchronizeEveryThread();
  /// For a lane whose work is known to have finished.
  void ReadReport(Lane& lane);
  /// Says that the lane's staging memory holds a copy of `block`, so that a bad copy is traced to it.
  void NoteCopy(const Block& block) { copied_[block.stamp] = block.address(); }
  [[noreturn]] void ThrowCorruption(const harness::Mismatch& mismatch);

 private:
  template <typename Call>
  cudaError_t Invoke(const char* operation, std::uintptr_t block, const Stream& stream, Faults faults,
                     const Call& call);
  /// What a call to the allocator changed of the thread's device and context; empty if nothing.
  [[nodiscard]] std::string DescribeSwitch(harness::ContextHandle before) const;
  /// In an epoch with captures, sets this thread's capture mode, and tells whether it was still `expected`.
  bool SwitchCaptureMode(cudaStreamCaptureMode expected, cudaStreamCaptureMode mode);
  template <typename Call>
  std::optional<Block> Obtain(Memory memory, std::size_t bytes, const Stream& stream, const Call& call);
  [[noreturn]] void Throw(Finding finding, std::uintptr_t block, const Stream& stream);
  [[nodiscard]] Party PartyOn(const Stream& stream) const {
    return {thread_, stream.number, stream.device, stream.graph};
  }
  AllocationTracker& tracker() { return epoch_.trial().tracker(); }

  Epoch& epoch_;
  const int thread_;
  Activity& activity_;
  Random random_;
  FaultInjector injector_;
  harness::ScopedInterceptor interception_{injector_};
  std::vector<Lane> lanes_;
  std::unordered_map<std::uint64_t, std::uintptr_t> copied_;  // Blocks by stamp.
  int device_ = -1;
  std::optional<harness::ScopedContext> pushed_context_;
  std::uint64_t rounds_ = 0;
};

}  // namespace stress
