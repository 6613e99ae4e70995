// One allocator, a few streams and a checker. A test's script is a series of a fixture's steps, each of them checked.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "stress/runtime/runtime.hpp"
#include "stress/subjects/hardened.hpp"
#include "tests/proof/invariant_checker.hpp"
#include "tests/proof/variants.hpp"

namespace proof {

using caching_allocator::Options;

/// Bins from kSmall to kLarge, with a cap and a hard limit that a script reaches only on purpose.
Options FixtureOptions();

/// Steps may come from any thread, but from one at a time. A step that is given a null block does nothing, so a script
/// can go on after an allocation has failed. Any failure is a problem unless a meddler or a memory limit caused it.
/// Sizes, those in the options too, are in the variant's units. On the heap, limits are rounded up to whole pages.
class Fixture {
 public:
  Fixture(const Variant& variant, const Options& options);
  /// With another allocator, which has only the steps that CUB has.
  Fixture(const Variant& variant, std::unique_ptr<subjects::Allocator> allocator);
  /// After an exception, the allocator's destructor would otherwise wait for ever.
  ~Fixture() { work_.FinishAll(); }
  Fixture(const Fixture&) = delete;
  Fixture& operator=(const Fixture&) = delete;

  // --- The allocator's operations.

  /// With the stream's device current.
  void* Allocate(cudaStream_t stream, std::size_t units = kSmall);
  void* AllocateAsync(cudaStream_t stream, std::size_t units = kSmall);
  /// With the current device left as it is.
  void* AllocateOn(int device, cudaStream_t stream);
  void Free(void* block);
  void FreeAsync(void* block, cudaStream_t stream);
  /// The caller's own jobs on the block must have finished, but for those of a graph that the allocator knows of.
  void FreeIdle(void* block);
  bool RecordStream(void* block, cudaStream_t stream);
  void Attach(cudaStream_t stream);
  /// Does nothing unless the stream is attached.
  void Detach(cudaStream_t stream);
  bool Reserve(cudaStream_t stream, std::size_t units);
  /// For the graph that the stream is capturing.
  void JoinSet(cudaStream_t stream, std::uint64_t set);
  void Trim(std::size_t keep_units);
  void SetCap(std::size_t units);
  caching_allocator::Statistics GetStatistics();
  /// Both by GetStatistics.
  std::size_t DeferredBytes();
  std::size_t PendingBytes();
  void DestroyAllocator();
  /// The allocator, which must have no live block, becomes the *neighbour*. Later steps go to a new one.
  void StartSecondAllocator();
  /// Does nothing unless there is one.
  void DestroyNeighbour();

  // --- The rest of the program.

  cudaStream_t NewStream(int device);
  /// Detaches it first, and leaves its work running.
  void DestroyStream(cudaStream_t stream);
  /// Queues a job that uses the block or, on a capturing stream, makes the graph use it. Returns the block.
  void* Use(void* block, cudaStream_t stream);
  /// Allocates, uses and frees a block, which is then cached but pending.
  void* LeavePending(cudaStream_t stream, std::size_t units = kSmall);
  void* LeaveIdle(cudaStream_t stream, std::size_t units = kSmall);
  /// Undisturbed, reuses one block for long enough that the stream's frees may share a fence. True if the last one did.
  bool Warm(cudaStream_t stream, std::size_t units = kSmall);
  /// If `earlier` is capturing, this forks or joins.
  void Order(cudaStream_t later, cudaStream_t earlier);
  void Synchronize(cudaStream_t stream);
  /// In global mode, and one at a time. Graphs are numbered from 0, and live until the fixture concludes at the latest.
  void BeginCapture(cudaStream_t stream);
  /// Joins every branch first.
  void EndCapture();
  /// Behind a job. These two do nothing unless the graph exists and its capture has ended.
  void Launch(std::size_t graph, cudaStream_t stream);
  void DestroyGraph(std::size_t graph = 0);
  void ResetDevice(int device);
  /// From now on an allocation may fail for lack of memory.
  void LimitDriverMemory(std::size_t units);
  /// As the allocator sees `ulimit -v`, until the fixture's end.
  void LimitAddresses(std::size_t units);
  /// Shows that the script reached the state that it is about. Holds only on the simulator, without faults, and
  /// where kSmall is a whole driver allocation or page.
  void Expect(bool condition, const char* what);
  /// The same, for what holds whatever the unit.
  void Require(bool condition, const char* what);
  /// For what holds even after a fault.
  void Insist(bool condition, const char* what);

  void SetMeddler(Probe* meddler) { checker_.SetMeddler(meddler); }
  /// For a thread's whole body. The checker also sees what the allocator does at the thread's exit.
  void RunUntilThreadExits(void (*script)(Fixture&));
  [[nodiscard]] bool IsCapturing() const { return !capturing_.empty(); }
  [[nodiscard]] bool IsCapturing(cudaStream_t stream) const;
  [[nodiscard]] bool IsAttached(cudaStream_t stream) { return attachments_[stream] != 0; }
  [[nodiscard]] bool Exists(void* block) const { return !checker_.Map().ExtentsUnder(Range::Of(block, 1)).empty(); }
  [[nodiscard]] bool IsHeld(void* block) const { return checker_.Map().Blocks().count(block) != 0; }
  /// What the driver has given, and not taken back.
  [[nodiscard]] std::size_t DriverUnits() const;
  [[nodiscard]] std::size_t DriverRequests() const { return checker_.DriverRequests(); }
  [[nodiscard]] std::size_t DriverReleases() const { return checker_.DriverReleases(); }
  [[nodiscard]] const Variant& GetVariant() const { return variant_; }
  [[nodiscard]] std::size_t Queries() const { return checker_.Queries(); }
  [[nodiscard]] std::size_t Records() const { return checker_.Records(); }
  [[nodiscard]] std::size_t Sleeps() const { return checker_.Sleeps(); }
  [[nodiscard]] std::size_t Barriers() const { return checker_.Barriers(); }
  [[nodiscard]] bool IsPinned() const { return variant_.memory == Memory::kPinned; }

  /// Tries to obtain every block that is still in use, checks the counters, sees that the allocator works, takes
  /// everything down and looks for leaks. Must be the last step.
  Problems Conclude();
  std::string PrintLog() { return checker_.Log().Print(); }

  // Attached if the variant is. With one device in all, `far` is on that one too.
  const int far_device = harness::CurrentRuntime().devices > 1 ? 1 : 0;
  cudaStream_t a = nullptr;
  cudaStream_t b = nullptr;
  cudaStream_t far = nullptr;
  // For scripts to pass blocks in.
  void* x = nullptr;
  void* y = nullptr;
  std::atomic<void*> handed_over{nullptr};  // From one thread of a race to another.

 private:
  // fixture.cpp
  /// Lets another thread go first, and adds a line to the log.
  void BeginStep(const char* what, const void* block = nullptr, cudaStream_t stream = nullptr);
  Options Adapt(Options options);
  [[nodiscard]] std::size_t LimitBytes(std::size_t units) const;
  void MakeStreams();
  cudaError_t Call(const char* name, const std::function<cudaError_t()>& call, Promise promise = Promise::kNothing);
  [[nodiscard]] Promise PromiseOfAllocation(std::size_t bytes) const;
  /// Unless it is valid only `in_order` of the stream, the block must be idle.
  void* Obtain(int device, std::size_t bytes, cudaStream_t stream, bool in_order,
               const std::function<cudaError_t(void**)>& allocate);
  void* AllocateOnOwnDevice(cudaStream_t stream, std::size_t bytes, bool async);

  // graph_steps.cpp
  void Enlist(cudaStream_t stream);
  [[nodiscard]] bool HasGraph(std::size_t graph) const { return graph < graphs_.size() && graphs_[graph] != nullptr; }

  // conclusion.cpp
  std::size_t CheckCap();
  void TakeEverythingOnOffer();
  void TakeWhatIsOnOffer(const std::vector<cudaStream_t>& takers);
  void TakeWhatIsOnOffer(cudaStream_t stream, std::size_t bytes);
  [[nodiscard]] bool HasFreedBlock(std::size_t bytes, int device) const;
  [[nodiscard]] std::set<std::size_t> SizesOnOffer() const;
  void CheckWholeLimitIsAvailable(cudaStream_t stream, std::size_t bytes);
  void CheckCounters();
  void FreeLiveBlocks();
  void DropGraphs();
  void CheckNothingIsLost();
  void CheckForLeaks();

  const Variant variant_;
  const std::size_t unit_ = 1;
  const harness::Resources resources_before_ = harness::OutstandingResources();
  PendingWork work_;
  InvariantChecker checker_{work_};
  Options options_ = FixtureOptions();  // In bytes. Follows SetCap.
  std::unique_ptr<subjects::Allocator> allocator_;
  std::unique_ptr<subjects::Allocator> neighbour_;
  const harness::ScopedValue<std::size_t> address_limit_{address_limit, SIZE_MAX};
  const bool is_product_ = subjects::IsHardened(*allocator_);
  bool may_run_out_ = false;
  bool reset_since_flush_ = false;
  std::vector<cudaStream_t> streams_;  // Created and not destroyed.
  std::map<cudaStream_t, int> attachments_;
  std::vector<cudaStream_t> capturing_;  // The stream that began the capture, then its branches.
  std::set<void*> scratch_;              // The blocks whose last allocation was in this capture, or in its set.
  std::optional<std::uint64_t> set_;     // Of the newest graph.
  std::map<std::uint64_t, std::set<void*>> scratch_of_sets_;
  std::vector<cudaGraph_t> graphs_;  // Null while being captured, and once destroyed.
};

}  // namespace proof
