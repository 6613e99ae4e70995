// Threads switch at will among a device's primary context, a green one, created ones and none. Thread 0 also creates
// and destroys contexts. Some blocks go through the adapters and buffers, which have allocators of their own.
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "stress/harness/scenarios/adapter_caller.hpp"
#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/scenarios/context_streams.hpp"
#include "stress/harness/scenarios/exchange.hpp"
#include "stress/harness/trial/contents.hpp"
#include "stress/runtime/backend.hpp"

namespace stress {
namespace {

class Contexts final : public Workload {
 public:
  // A real context takes a third of a second to make, which is too long to repeat in epochs.
  [[nodiscard]] Plan PlanEpoch(const TrialSpec& /*spec*/, std::uint64_t /*epoch*/) const override {
    Plan plan;
    plan.rounds = Plan::kWholeTrial;
    plan.defers_blocks = true;  // Those of a green context's default stream, when freed under another context.
    return plan;
  }

  void Start(Worker& worker) override {
    // The last device, so that a call which falls back on device 0 shows.
    borrowed_ = worker.LaneAt(worker.epoch().testbed().streams().size() - 1);
    worker.SetDevice(borrowed_.stream.device);
    AddContext(worker, std::nullopt);
    if (harness::SupportsContexts(harness::ContextKind::kGreen)) AddContext(worker, harness::ContextKind::kGreen);
    lasting_ = contexts_.size();
    adapters_.emplace(worker.spec());
  }

  void Run(Worker& worker) override {
    worker.SetDevice(borrowed_.stream.device);
    if (worker.thread() == 0) RunAndChangeContexts(worker);
    while (worker.NextRound()) Round(worker);
  }

  // The contexts outlive the allocators, or their destruction would hide a leak.
  void Finish(Worker& worker) override {
    exchange_.Drain([&](const Parked& parked) { Retire(worker, parked); });
    for (const auto& context : contexts_) context->TearDown(worker);
    worker.ReadReport(borrowed_);
    SwitchToAny(worker);
    adapters_->AuditLiveBlocks();
    adapters_.reset();
  }

 private:
  static constexpr std::size_t kMostCreated = 2;
  static constexpr std::uint64_t kRoundsBetweenChanges = 256;  // Of all threads together.
  static constexpr std::size_t kSlots = 32;

  /// A live block, on its way to whichever thread comes next.
  struct Parked {
    Block block;
    const ContextStreams* context;
    std::function<void()> release;  // For an adapter's block.
  };

  // --- Creating and destroying.

  void RunAndChangeContexts(Worker& worker) {
    // However short the trial, two contexts are created and one is destroyed, each followed by work.
    for (std::size_t changes = 0; changes <= kMostCreated || worker.NextRound(); ++changes) {
      if (contexts_.size() < lasting_ + kMostCreated) {
        AddContext(worker, harness::ContextKind::kCreated);
      } else {
        DestroyContext(worker, lasting_ + worker.random().Below(kMostCreated));
      }
      const std::uint64_t end = rounds_.load(std::memory_order_relaxed) + kRoundsBetweenChanges;
      while (rounds_.load(std::memory_order_relaxed) < end) Round(worker);
    }
  }

  void AddContext(Worker& worker, std::optional<harness::ContextKind> kind) {
    auto context = std::make_unique<ContextStreams>(worker, borrowed_, kind);
    const std::scoped_lock queue(turnstile_);
    const std::unique_lock lock(mutex_);
    contexts_.push_back(std::move(context));
  }

  // As with a reset, no thread may be in the allocator. The other contexts keep their live blocks and queued work, and
  // this one's cached blocks die with it.
  void DestroyContext(Worker& worker, std::size_t index) {
    const std::scoped_lock queue(turnstile_);
    const std::unique_lock lock(mutex_);
    const ContextStreams& doomed = *contexts_[index];
    for (std::size_t slot = 0; slot < kSlots; ++slot) {
      const std::optional<Parked> parked = exchange_.Swap(slot, std::nullopt);
      if (parked && parked->context == &doomed) {
        Retire(worker, *parked);
      } else {
        exchange_.Swap(slot, parked);
      }
    }
    doomed.TearDown(worker);
    worker.SetContext(nullptr);
    contexts_.erase(contexts_.begin() + static_cast<std::ptrdiff_t>(index));
  }

  // --- The load. All but Round expect the caller to hold mutex_, or to be the only thread.

  void Round(Worker& worker) {
    std::unique_lock queue(turnstile_);
    const std::shared_lock lock(mutex_);
    queue.unlock();

    UseOneBlock(worker);
    if (worker.random().OneIn(4)) UseOneAdapter(worker);
    if (worker.random().OneIn(16)) CallOnWholeCache(worker);
    if (borrowed_.report->count != 0) {
      for (const auto& context : contexts_) context->Synchronize(worker);
      worker.ThrowCorruption(*borrowed_.report);
    }
    worker.SetContext(nullptr);  // It may be destroyed before the next round.
    rounds_.fetch_add(1, std::memory_order_relaxed);
  }

  void UseOneBlock(Worker& worker) {
    Random& random = worker.random();
    const ContextStreams& context = AnyContext(random);
    Lane lane = context.AnyLane(random);
    const Memory memory = worker.AnyMemory();
    SwitchToAllocate(worker, context, lane, memory);
    const std::optional<Block> block = worker.Allocate(memory, worker.AnySize(8, 10), lane);
    if (!block) return;

    worker.SetContext(context.handle());
    Fill(worker, *block, lane);
    Delay(worker, lane);
    CheckInPlace(worker, *block, lane);
    if (random.OneIn(8)) Require(cudaStreamSynchronize(lane.stream.handle), "waiting for a stream");

    const Parked own{*block, &context, {}};
    if (random.OneIn(2)) return PassOn(worker, own);
    if (memory == Memory::kPinned && !context.HasOwnMemory()) ReadInAnyContext(worker, *block);
    FreeInAnyContext(worker, own);
  }

  void UseOneAdapter(Worker& worker) {
    using Streams = adapted::Adapter::Streams;
    Random& random = worker.random();
    const ContextStreams& context = AnyContext(random);
    const adapted::Adapter& adapter = adapted::AllAdapters()[random.Below(adapted::AllAdapters().size())];
    if (adapter.memory == adapted::Memory::kManaged) RequireRoomForManagedMemory(worker);
    // Rare, since such a free waits for the whole context, which hides other faults.
    const bool names_stream = adapter.streams != Streams::kNamedOrNone || !random.OneIn(4);
    Lane lane = adapter.streams == Streams::kLegacyOnly ? context.LegacyLane() : context.AnyLane(random);
    if (adapter.follows_stream && names_stream && !harness::IsDefaultStream(lane.stream.handle)) {
      SwitchToAny(worker);
    } else {
      SwitchToAllocate(worker, context, names_stream ? lane : context.LegacyLane(), Memory::kDevice);
    }
    Parked own{{}, &context, {}};
    own.block = adapters_->Obtain(worker, adapter, lane, names_stream, own.release);

    worker.SetContext(context.handle());
    Fill(worker, own.block, lane);
    Delay(worker, lane);
    CheckInPlace(worker, own.block, lane);
    const bool stays = adapter.streams == Streams::kOrderedByCaller && lane.stream.handle == cudaStreamPerThread;
    stays || random.OneIn(2) ? FreeInAnyContext(worker, own) : PassOn(worker, own);
  }

  // Managed memory takes its room only when a kernel touches it. On a full GPU that can fail as an illegal address.
  void RequireRoomForManagedMemory(Worker& worker) const {
    constexpr std::size_t kLeastFreeBytes = std::size_t{256} << 20U;
    std::size_t free = 0;
    std::size_t total = 0;
    worker.SetContext(contexts_.front()->handle());
    Require(cudaMemGetInfo(&free, &total), "asking for the free memory");
    if (free < kLeastFreeBytes) throw harness::EnvironmentError("too little free memory: the GPU has under 256 MiB");
  }

  void PassOn(Worker& worker, const Parked& own) {
    if (const std::optional<Parked> parked = exchange_.Swap(worker.random().Next(), own)) Retire(worker, *parked);
  }

  /// Picks at random among the contexts under which the allocation gives memory that the lane can use.
  void SwitchToAllocate(Worker& worker, const ContextStreams& context, const Lane& lane, Memory memory) const {
    Random& random = worker.random();
    if (harness::IsDefaultStream(lane.stream.handle)) {
      worker.SetContext(context.IsPrimary() && random.OneIn(2) ? nullptr : context.handle());
    } else if (memory == Memory::kPinned) {
      SwitchToAny(worker);
    } else if (context.HasOwnMemory()) {
      worker.SetContext(context.handle());
    } else {
      SwitchAmongFirst(worker, lasting_);
    }
  }

  void ReadInAnyContext(Worker& worker, const Block& block) const {
    const ContextStreams& context = AnyContext(worker.random());
    Lane lane = context.AnyCreatedLane(worker.random());
    SwitchToAny(worker);
    if (!worker.RecordStream(block, 0, lane)) return;
    worker.SetContext(context.handle());
    Delay(worker, lane);
    CheckInPlace(worker, block, lane);
  }

  void Retire(Worker& worker, const Parked& parked) const {
    // Another thread's own stream has no handle here.
    if (parked.block.stream.handle != cudaStreamPerThread) {
      Lane lane = borrowed_;
      lane.stream = parked.block.stream;
      worker.SetContext(parked.context->handle());
      CheckInPlace(worker, parked.block, lane);
    }
    FreeInAnyContext(worker, parked);
  }

  void FreeInAnyContext(Worker& worker, const Parked& parked) const {
    SwitchToAny(worker);
    parked.release ? adapted::Caller::Release(worker, parked.block, parked.release) : worker.Free(parked.block);
  }

  void CallOnWholeCache(Worker& worker) const {
    SwitchToAny(worker);
    if (worker.random().OneIn(16)) {
      worker.FreeAllCached(worker.AnyMemory());
    } else {
      worker.GetStatistics(worker.AnyMemory());
    }
  }

  const ContextStreams& AnyContext(Random& random) const { return *contexts_[random.Below(contexts_.size())]; }

  /// Makes one of the first `count` contexts current, or none.
  void SwitchAmongFirst(Worker& worker, std::size_t count) const {
    const std::size_t index = worker.random().Below(count + 1);
    worker.SetContext(index < count ? contexts_[index]->handle() : nullptr);
  }
  void SwitchToAny(Worker& worker) const { SwitchAmongFirst(worker, contexts_.size()); }

  Lane borrowed_;            // Set by Start. Every check reports here.
  std::size_t lasting_ = 0;  // Set by Start. The contexts that come first, share the primary's memory and never die.
  std::optional<adapted::Caller> adapters_;  // Set by Start.
  std::atomic<std::uint64_t> rounds_{0};
  Exchange<Parked, kSlots> exchange_;
  std::mutex turnstile_;  // Taken before mutex_, so that its readers cannot starve its writer.
  std::shared_mutex mutex_;
  std::vector<std::unique_ptr<ContextStreams>> contexts_;  // Guarded by mutex_. Only thread 0 changes it.
};

}  // namespace

Scenario ContextsScenario() {
  Scenario scenario{"contexts", "threads switch among the primary, a green and created contexts, which come and go",
                    Needs::kExtensions, Make<Contexts>};
  scenario.makes_contexts = true;
  return scenario;
}

}  // namespace stress
