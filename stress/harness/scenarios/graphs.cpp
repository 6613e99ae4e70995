// Every thread captures graphs whose branches fork and join, and launches them between ordinary work. The checks are
// nodes of the graph, so each launch repeats them. Some graphs form sets, and share their temporaries.
// Those with conditional nodes are in graphs_bodies.hpp.
#include <fmt/format.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "stress/harness/scenarios/captured_graph.hpp"
#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/scenarios/exchange.hpp"
#include "stress/harness/scenarios/graphs_bodies.hpp"
#include "stress/harness/scenarios/graphs_common.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

/// What the graphs of a set have in common.
struct GraphSet {
  std::uint64_t name;
  std::size_t usual_bytes;
};

/// Captures one graph of random shape.
class GraphAuthor {
 public:
  GraphAuthor(Worker& worker, const Branches& branches, Lane& home, const GraphSet* set = nullptr)
      : worker_(worker), random_(worker.random()), branches_(branches), home_(home), set_(set) {}

  CapturedGraph Capture() {
    PrepareInputs();
    Fork();
    for (std::size_t left = 8 + random_.Below(16); left > 0; --left) Step();
    for (std::optional<Held>& slot : slots_) {
      if (slot && random_.OneIn(3)) {
        Outlive(*slot);
      } else if (slot) {
        Retire(*slot);
      }
    }
    return JoinAndEnd();
  }

  /// Checks, behind a launch, the blocks that outlived the capture, and frees them.
  void FreeSurvivors() {
    for (const Block& block : std::exchange(survivors_, {})) {
      if (!worker_.RecordStream(block, 0, home_)) {
        worker_.Free(block);
        continue;
      }
      CheckInPlace(worker_, block, home_);
      if (random_.OneIn(2)) {
        worker_.Free(block);
      } else {
        FreeWhenIdle(worker_, block, home_);
      }
    }
  }

 private:
  /// A live block that has been filled on its branch.
  struct Held {
    Block block;
    Lane* branch;
  };

  Lane& AnyBranch() { return branches_[random_.Below(branches_.size())]; }

  std::optional<Held> AllocateAndFill(Lane& branch) {
    // The CPU fills pinned memory at once, and only once, so a capture that reused it would spoil every launch.
    const Memory memory = random_.OneIn(6) ? Memory::kPinned : Memory::kDevice;
    const auto block = worker_.Allocate(memory, random_.OneIn(4) ? AnyGraphSize(worker_) : usual_bytes_, branch);
    if (!block) return std::nullopt;
    Fill(worker_, *block, branch);
    return Held{*block, &branch};
  }

  // The graph reads these but never fills them, so one that served as a temporary would spoil the second launch.
  void PrepareInputs() {
    for (std::optional<Held>& slot : slots_) {
      if (random_.OneIn(3)) slot = AllocateAndFill(AnyBranch());
      if (slot) Order(worker_, *slot->branch, home_);
    }
    DoOrdinaryWork(worker_, AnyBranch());  // Leaves a block that is pending there, and that no launch will wait for.
  }

  void Fork() {
    constexpr std::array kModes{cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
                                cudaStreamCaptureModeRelaxed};
    Lane& origin = branches_.front();
    worker_.SetDevice(origin.stream.device);
    Require(cudaStreamBeginCapture(origin.stream.handle, kModes[random_.Below(kModes.size())]), "beginning a capture");
    if (set_ != nullptr) worker_.JoinGraphSet(origin, set_->name);
    Delay(worker_, origin);
    for (Lane& branch : branches_) {
      branch.stream.graph = number_;
      Follow(origin, branch);
    }
  }

  CapturedGraph JoinAndEnd() {
    Lane& origin = branches_.front();
    for (const Lane& branch : branches_) Follow(branch, origin);
    cudaGraph_t graph = nullptr;
    Require(cudaStreamEndCapture(origin.stream.handle, &graph), "ending a capture");
    return {graph, number_, home_};
  }

  void Follow(const Lane& first, Lane& waiter) {
    if (&first != &waiter) Order(worker_, first, waiter);
  }

  void Step() {
    std::optional<Held>& slot = slots_[random_.Below(slots_.size())];
    if (slot) Retire(*slot);
    Lane& branch = AnyBranch();
    if (random_.OneIn(6)) Follow(AnyBranch(), branch);
    if (random_.OneIn(8)) PassOnUnused(branch);
    slot = AllocateAndFill(branch);
    if (random_.OneIn(8)) DoOrdinaryWork(worker_, worker_.AnyLane());
  }

  /// With no work on the block, FreeAsync may name any branch. The block's previous user may still be at work.
  void PassOnUnused(const Lane& branch) {
    if (const auto block = worker_.Allocate(Memory::kDevice, usual_bytes_, branch))
      worker_.FreeAsync(*block, AnyBranch());
  }

  /// Late, so that a branch which was wrongly given the block has time to write to it.
  void ReadLate(const Held& held, Lane& reader) {
    Follow(*held.branch, reader);
    Delay(worker_, reader);
    CheckInPlace(worker_, held.block, reader);
  }

  bool ReadAfterRecordStream(const Held& held) {
    Lane& reader = AnyBranch();
    if (!worker_.RecordStream(held.block, random_.Below(held.block.bytes), reader)) return false;
    ReadLate(held, reader);
    return true;
  }

  // A free in the capture gives even an older block to the graph.
  void Retire(Held& held) {
    held.block.stream.graph = number_;
    if (random_.OneIn(4)) ReadAfterRecordStream(held);
    if (random_.OneIn(4)) {
      Lane& last = AnyBranch();
      ReadLate(held, last);
      worker_.FreeAsync(held.block, last);
    } else {
      ReadLate(held, *held.branch);
      worker_.Free(held.block);
    }
  }

  // The graph knows of an older block only through RecordStream.
  void Outlive(Held& held) {
    if (held.block.stream.graph == number_) {
      ReadLate(held, *held.branch);
    } else if (ReadAfterRecordStream(held)) {
      held.block.stream.graph = number_;
    }
    survivors_.push_back(held.block);
  }

  Worker& worker_;
  Random& random_;
  Branches branches_;
  Lane& home_;
  const GraphSet* const set_;
  const std::uint32_t number_ =
      worker_.epoch().trial().tracker().NewGraph(set_ != nullptr ? std::optional(set_->name) : std::nullopt);
  const std::size_t usual_bytes_ = set_ != nullptr ? set_->usual_bytes : AnyGraphSize(worker_);
  std::array<std::optional<Held>, 4> slots_;
  std::vector<Block> survivors_;
};

class Graphs final : public Workload {
 public:
  [[nodiscard]] Plan PlanEpoch(const TrialSpec& spec, std::uint64_t epoch) const override {
    Plan plan;
    plan.rounds = 8;
    plan.captures = true;
    // A cap that a destroyed graph's blocks often exceed. In pairs, to meet both ways of ending an epoch.
    if (epoch % 4 >= 2) plan.config.max_cached_bytes = spec.heap ? 16 << 20 : 4 << 10;
    return plan;
  }

  void Start(Worker& worker) override { conditional_.AddAndLaunch(worker, sets_); }

  void Run(Worker& worker) override {
    Lane& home = worker.AnyLane();
    const Branches branches = CreateBranches(worker, home);
    while (worker.NextRound()) {
      const bool forms_set = worker.spec().subject->join_graph_set && worker.random().OneIn(4);
      forms_set ? RoundOfSet(worker, branches, home) : Round(worker, branches, home);
    }
    DestroyBranches(worker, branches, home);
  }

  void Finish(Worker& worker) override {
    conditional_.AddAndLaunch(worker, sets_);
    conditional_.Conclude(worker);
    exchange_.Drain([&](CapturedGraph& graph) { Conclude(worker, graph); });
    do {  // Or a busy machine could make the allocators' destructors give up on a graph's blocks.
      std::this_thread::sleep_for(kNap);
      worker.SynchronizeEveryThread();
    } while (!CapturedGraph::AllReleased());
    // In the other epochs the destructor must give the blocks back. So it must those of a free that met a fault.
    if (worker.epoch().number() % 2 != 0 || worker.spec().fault_rate > 0) return;
    for (const Memory memory : worker.epoch().memories()) AwaitEveryBlock(worker, memory);
  }

 private:
  static constexpr std::chrono::microseconds kNap{200};

  void Round(Worker& worker, const Branches& branches, Lane& home) {
    GraphAuthor author(worker, branches, home);
    CapturedGraph graph = author.Capture();
    Exercise(worker, graph);
    if (worker.random().OneIn(3)) {
      Conclude(worker, graph);
      author.FreeSurvivors();
      return;
    }
    author.FreeSurvivors();
    if (auto other = exchange_.Swap(worker.random().Next(), graph)) Conclude(worker, *other);
  }

  // Every launch goes to `home`, so no two overlap. The graphs end in any order, and the rest go on being launched.
  void RoundOfSet(Worker& worker, const Branches& branches, Lane& home) {
    Random& random = worker.random();
    const GraphSet set{sets_.fetch_add(1, std::memory_order_relaxed), AnyGraphSize(worker)};
    std::vector<CapturedGraph> graphs;
    for (std::size_t left = 2 + random.Below(3); left > 0; --left) {
      GraphAuthor author(worker, branches, home, &set);
      Exercise(worker, graphs.emplace_back(author.Capture()));
      author.FreeSurvivors();  // One may be a borrowed block, which another graph's launch overwrites.
    }
    while (!graphs.empty()) {
      for (CapturedGraph& graph : graphs) graph.Launch(worker);
      std::swap(graphs[random.Below(graphs.size())], graphs.back());
      Conclude(worker, graphs.back());
      graphs.pop_back();
    }
  }

  static void Exercise(Worker& worker, CapturedGraph& graph) {
    Random& random = worker.random();
    for (std::size_t left = 1 + random.Below(2); left > 0; --left) {
      if (random.OneIn(3)) graph.ReplaceByClone(worker);
      if (random.OneIn(8)) worker.GetStatistics(worker.AnyMemory());
      if (random.OneIn(32)) worker.Trim(worker.AnyMemory(), 0);
      DoOrdinaryWork(worker, worker.AnyLane());
      graph.Launch(worker);
    }
  }

  static void Conclude(Worker& worker, CapturedGraph& graph) {
    Exercise(worker, graph);
    graph.Destroy(worker);
    DoOrdinaryWork(worker, worker.AnyLane());
  }

  /// The allocator may hear of a graph's release a moment after the harness.
  static void AwaitEveryBlock(Worker& worker, Memory memory) {
    const std::chrono::duration<double> patience(worker.spec().timeout / 2);
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (true) {
      worker.FreeAllCached(memory);
      const std::size_t reserved = worker.epoch().allocator(memory).Measure().reserved;
      if (reserved == 0) return;
      if (std::chrono::steady_clock::now() > deadline) {
        throw Violation(
            {"leak", fmt::format("the {} allocator still reserves {} bytes, {} s after its last graph ended",
                                 ToString(memory), reserved, patience.count())});
      }
      std::this_thread::sleep_for(kNap);
    }
  }

  Exchange<CapturedGraph, 4> exchange_;
  std::atomic<std::uint64_t> sets_{0};  // The next name that no set has.
  ConditionalGraphs conditional_;       // Only for Start and Finish.
};

}  // namespace

Scenario GraphsScenario() {
  return {"graphs", "graphs with branches are captured, launched, cloned and destroyed beside ordinary work",
          Needs::kGraphs, Make<Graphs>};
}

}  // namespace stress
