#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/scenarios/exchange.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

class CrossThread final : public Workload {
 public:
  void Run(Worker& worker) override {
    Random& random = worker.random();
    // CUB takes all per-thread streams for one, since they have the same handle.
    const bool per_thread = worker.spec().subject->extended;
    Lane own = PerThreadLane(worker);
    // Some exit early, and leave blocks of their own stream to the others while it is still at work.
    const bool quits = per_thread && worker.thread() % 2 == 1 && random.OneIn(2);
    while (worker.NextRound()) {
      Trade(worker, per_thread && random.OneIn(3) ? own : worker.AnyLane());
      if (random.OneIn(4)) worker.SynchronizeAll();
      if (quits && random.OneIn(16)) {
        for (int left = 4; left > 0; --left) Trade(worker, own);
        return;
      }
    }
  }

  void Finish(Worker& worker) override {
    exchange_.Drain([&](const Block& block) { Consume(worker, block); });
    worker.SynchronizeEveryThread();
  }

 private:
  static Lane PerThreadLane(Worker& worker) {
    Lane lane = worker.AnyLane();
    lane.stream.handle = cudaStreamPerThread;
    lane.stream.number = worker.epoch().trial().NewStreamNumber();
    return lane;
  }

  void Trade(Worker& worker, Lane& lane) {
    const Memory memory = worker.AnyMemory();
    const auto mine = worker.Allocate(memory, worker.AnySize(8, 14), lane);
    if (mine) Fill(worker, *mine, lane);
    if (mine && lane.stream.handle == cudaStreamPerThread) {  // No other thread can queue the check.
      Delay(worker, lane);
      CheckInPlace(worker, *mine, lane);
    }
    if (const auto theirs = exchange_.Swap(worker.random().Next(), mine)) Consume(worker, *theirs);
  }

  static void Consume(Worker& worker, const Block& block) {
    const bool shared_stream = block.stream.handle != cudaStreamPerThread;
    if (shared_stream) {
      Delay(worker, worker.LaneOf(block));
      Verify(worker, block, worker.LaneOf(block));
    }
    worker.SetDevice(worker.AnyLane().stream.device);
    if (shared_stream && worker.random().OneIn(4)) {
      FreeWhenIdle(worker, block, worker.LaneOf(block));
      return;
    }
    worker.Free(block);
    if (shared_stream && worker.spec().subject->has_free_idle && worker.random().OneIn(4))
      TakeBackUnused(worker, block);
  }

  /// The stream is offered the block that it has just freed. This owner gives it no work, but the last one's goes on.
  static void TakeBackUnused(Worker& worker, const Block& freed) {
    if (const auto block = worker.Allocate(freed.memory, freed.bytes, worker.LaneOf(freed))) worker.FreeIdle(*block);
  }

  Exchange<Block, 8> exchange_;
};

}  // namespace

Scenario CrossThreadScenario() {
  return {"cross-thread", "blocks are freed by other threads, with any device current", Needs::kDeviceMemory,
          Make<CrossThread>};
}

}  // namespace stress
