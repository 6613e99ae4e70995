#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/scenarios/exchange.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

class CrossThread final : public Workload {
 public:
  void Run(Worker& worker) override {
    Random& random = worker.random();
    while (worker.NextRound()) {
      Lane& lane = worker.AnyLane();
      const Memory memory = worker.AnyMemory();
      const auto mine = worker.Allocate(memory, worker.AnySize(8, 14), lane);
      if (mine) Fill(worker, *mine, lane);
      if (const auto theirs = exchange_.Swap(random.Next(), mine)) Consume(worker, *theirs);
      if (random.OneIn(4)) worker.SynchronizeAll();
    }
  }

  void Finish(Worker& worker) override {
    exchange_.Drain([&](const Block& block) { Consume(worker, block); });
  }

 private:
  static void Consume(Worker& worker, const Block& block) {
    Lane& lane = worker.LaneOf(block);
    Delay(worker, lane);
    Verify(worker, block, lane);
    worker.SetDevice(worker.AnyLane().stream.device);
    worker.Free(block);
  }

  Exchange<Block, 8> exchange_;
};

}  // namespace

Scenario CrossThreadScenario() {
  return {"cross-thread", "blocks are freed by other threads, with any device current", Needs::kDeviceMemory,
          Make<CrossThread>};
}

}  // namespace stress
