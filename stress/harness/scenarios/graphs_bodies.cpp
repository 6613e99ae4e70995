#include "stress/harness/scenarios/graphs_bodies.hpp"

#include <array>
#include <optional>
#include <set>
#include <utility>

#include "stress/harness/scenarios/graphs_common.hpp"
#include "stress/runtime/if_bodies.hpp"

namespace stress {
namespace {

/// Which of a graph's bodies join the set of their branch. The rest may share only as far as the allocator sees that
/// they follow one another.
enum class Joining : std::uint8_t { kAll, kSome, kNone };

/// Captures one graph with IF nodes on two branches. The third stream captures each body in turn.
class BodiesAuthor {
 public:
  /// It uses the names `first_set` and the next.
  BodiesAuthor(Worker& worker, const Branches& streams, Joining joining, std::uint64_t first_set)
      : worker_(worker),
        joining_(worker.spec().subject->join_graph_set ? joining : Joining::kNone),
        rows_{{{streams[0], first_set, {}}, {streams[1], first_set + 1, {}}}},
        inner_(streams[2]) {}

  CapturedGraph Capture(const Lane& home) {
    auto& [origin, other] = rows_;
    DoOrdinaryWork(worker_, inner_);  // Leaves a block that is pending there, and that no launch will wait for.
    Require(cudaStreamBeginCapture(origin.lane.stream.handle, cudaStreamCaptureModeGlobal), "beginning a capture");
    for (Row& row : rows_) row.lane.stream.graph = number_;
    Delay(worker_, origin.lane);
    const std::optional<Block> across = AllocateAndFill(origin.lane);
    AddBody(origin);
    Follow(origin, other);
    for (std::size_t left = 4 + random_.Below(6); left > 0; --left) Step();
    Follow(other, origin);
    AddBody(origin);
    if (across) ReadLateAndFree(*across, origin.lane);
    cudaGraph_t graph = nullptr;
    Require(cudaStreamEndCapture(origin.lane.stream.handle, &graph), "ending a capture");
    return {graph, number_, home};
  }

 private:
  /// One branch of the graph. Its bodies follow one another, so they may form a set.
  struct Row {
    Lane lane;
    std::uint64_t set;
    std::set<std::uint32_t> earlier;  // The bodies, of either branch, that its next node comes after.
  };

  void Step() {
    const std::size_t index = random_.Below(rows_.size());
    Row& row = rows_[index];
    if (random_.OneIn(5)) Follow(rows_[1 - index], row);
    if (random_.OneIn(3)) UseTemporary(row.lane);
    AddBody(row);
    if (random_.OneIn(4)) DoOrdinaryWork(worker_, worker_.AnyLane());
  }

  void Follow(const Row& first, Row& waiter) {
    Order(worker_, first.lane, waiter.lane);
    waiter.earlier.insert(first.earlier.begin(), first.earlier.end());
  }

  void AddBody(Row& row) {
    const std::optional<Block> input = random_.OneIn(4) ? AllocateAndFill(row.lane) : std::nullopt;
    BeginBody(row);
    Delay(worker_, inner_);  // So that no body is empty, even if every allocation fails.
    if (input) {
      CheckInPlace(worker_, *input, inner_);
      worker_.FreeAsync(*input, inner_);
    }
    for (std::size_t left = 1 + random_.Below(2); left > 0; --left) UseTemporary(inner_);
    cudaGraph_t body = nullptr;
    Require(cudaStreamEndCapture(inner_.stream.handle, &body), "ending the capture of a conditional body");
    row.earlier.insert(inner_.stream.graph);
    worker_.Note(kBodies);
  }

  void BeginBody(const Row& row) {
    worker_.SetDevice(row.lane.stream.device);
    cudaGraph_t body = nullptr;
    Require(harness::BeginIfBody(row.lane.stream.handle, inner_.stream.handle, /*is_taken=*/!random_.OneIn(6), &body),
            "beginning the capture of a conditional body");
    CapturedGraph::Watch(body);
    inner_.stream.graph = tracker_.NewBody(number_, row.earlier);
    if (joining_ == Joining::kAll || (joining_ == Joining::kSome && random_.OneIn(2))) {
      worker_.JoinGraphSet(inner_, row.set);
    }
  }

  std::optional<Block> AllocateAndFill(Lane& lane) {
    const auto block = worker_.Allocate(Memory::kDevice, random_.OneIn(4) ? AnyGraphSize(worker_) : usual_bytes_, lane);
    if (block) Fill(worker_, *block, lane);
    return block;
  }

  /// Late, so that a branch which was wrongly given the block has time to write to it.
  void ReadLateAndFree(const Block& block, Lane& lane) {
    Delay(worker_, lane);
    CheckInPlace(worker_, block, lane);
    worker_.Free(block);
  }

  void UseTemporary(Lane& lane) {
    if (const auto block = AllocateAndFill(lane)) ReadLateAndFree(*block, lane);
  }

  Worker& worker_;
  Random& random_ = worker_.random();
  AllocationTracker& tracker_ = worker_.epoch().trial().tracker();
  const Joining joining_;
  std::array<Row, 2> rows_;
  Lane inner_;
  const std::uint32_t number_ = tracker_.NewGraph(std::nullopt);
  const std::size_t usual_bytes_ = AnyGraphSize(worker_);
};

}  // namespace

void ConditionalGraphs::AddAndLaunch(Worker& worker, std::atomic<std::uint64_t>& sets) {
  Lane& home = worker.AnyLane();
  const Branches streams = CreateBranches(worker, home);
  auto* word = static_cast<std::uint64_t*>(home.staging);
  if (harness::CanRunIfBodies(streams[0].stream.handle, streams[2].stream.handle, word)) {
    for (const Joining joining : {Joining::kAll, worker.random().OneIn(3) ? Joining::kSome : Joining::kNone}) {
      BodiesAuthor author(worker, streams, joining, sets.fetch_add(2, std::memory_order_relaxed));
      CapturedGraph& graph = graphs_.emplace_back(author.Capture(home));
      graph.Launch(worker);
      DoOrdinaryWork(worker, worker.AnyLane());
      graph.Launch(worker);
    }
  }
  DestroyBranches(worker, streams, home);
}

void ConditionalGraphs::Conclude(Worker& worker) {
  for (CapturedGraph& graph : std::exchange(graphs_, {})) {
    graph.Launch(worker);
    graph.Destroy(worker);
    DoOrdinaryWork(worker, worker.AnyLane());
  }
}

}  // namespace stress
