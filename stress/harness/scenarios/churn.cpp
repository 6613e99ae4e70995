// Streams are destroyed while busy, and the driver gives their handles to new ones.
#include <array>

#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

class Churn final : public WorkloadOfRounds<32> {
 public:
  void Run(Worker& worker) override {
    // Two take turns, so that the last stream is still busy when the next is made.
    const auto [first, second] = worker.BorrowLanes();
    std::array slots{Slot{first}, Slot{second}};

    worker.SetDevice(first.stream.device);
    for (Slot& slot : slots) {
      Require(cudaEventCreateWithFlags(&slot.finished, cudaEventDisableTiming), "creating an event");
    }
    for (std::size_t round = 0; worker.NextRound(); ++round) {
      Slot& slot = slots[round % slots.size()];
      AwaitLastStream(worker, slot);
      RunOneStream(worker, slot);
    }
    for (Slot& slot : slots) {
      AwaitLastStream(worker, slot);
      Require(cudaEventDestroy(slot.finished), "destroying an event");
    }
  }

 private:
  struct Slot {
    Lane lane;
    cudaEvent_t finished = nullptr;  // Outlives each stream, to tell when its work has ended.
  };

  static void AwaitLastStream(Worker& worker, Slot& slot) {
    Require(cudaEventSynchronize(slot.finished), "waiting for a destroyed stream's work");
    worker.ReadReport(slot.lane);
  }

  static void RunOneStream(Worker& worker, Slot& slot) {
    Lane& lane = slot.lane;
    const bool attach = worker.spec().attach;
    worker.CreateStream(lane);
    if (attach) worker.Attach(lane.stream);

    std::vector<Block> survivors;  // Only a stream that was attached may die before its blocks.
    for (std::size_t left = 1 + worker.random().Below(3); left > 0; --left) {
      const Memory memory = worker.AnyMemory();
      const auto block = worker.Allocate(memory, worker.AnySize(8, 10), lane);
      if (!block) continue;
      Use(worker, *block, lane);
      if (attach && worker.random().OneIn(2)) {
        survivors.push_back(*block);
      } else {
        worker.Free(*block);
      }
    }

    // The stream then dies with a block whose event is not recorded, and that later streams want.
    if (!attach && worker.random().OneIn(16)) ReuseInAStreak(worker, worker.random().UpToPowerOfTwo(8, 10), lane);

    if (attach) worker.Detach(lane.stream);
    Require(cudaEventRecord(slot.finished, lane.stream.handle), "recording an event");
    Require(cudaStreamDestroy(lane.stream.handle), "destroying a stream");
    for (const Block& block : survivors) worker.Free(block);
  }
};

}  // namespace

Scenario ChurnScenario() {
  return {"churn", "streams are destroyed while busy and their handles recur", Needs::kDeviceMemory, Make<Churn>};
}

}  // namespace stress
