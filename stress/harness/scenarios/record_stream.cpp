#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

class RecordStream final : public Workload {
 public:
  void Run(Worker& worker) override {
    Random& random = worker.random();
    while (worker.NextRound()) {
      Lane& home = worker.AnyLane();
      const Memory memory = worker.AnyMemory();
      if (const auto block = worker.Allocate(memory, worker.AnySize(8, 11), home)) {
        Fill(worker, *block, home);
        for (std::size_t left = random.Below(4); left > 0; --left) Share(worker, *block);
        Release(worker, *block);
      }
      if (random.OneIn(4)) worker.SynchronizeAll();
    }
  }

 private:
  static void Read(Worker& worker, const Block& block, Lane& lane) {
    if (block.memory == Memory::kDevice) Order(worker, worker.LaneOf(block), lane);
    Delay(worker, lane);
    Verify(worker, block, lane);
  }

  /// Without peer access only its own device can read a device block.
  static Lane& AnyReader(Worker& worker, const Block& block) {
    return block.memory == Memory::kDevice ? worker.AnyLaneOn(block.stream.device) : worker.AnyLane();
  }

  static void Share(Worker& worker, const Block& block) {
    Lane& lane = worker.random().OneIn(4) ? worker.AnyLane() : AnyReader(worker, block);
    if (!worker.RecordStream(block, worker.random().Below(block.bytes), lane)) return;
    if (block.memory == Memory::kPinned || lane.stream.device == block.stream.device) Read(worker, block, lane);
  }

  static void Release(Worker& worker, const Block& block) {
    if (worker.random().OneIn(2)) {
      worker.Free(block);
      return;
    }
    // FreeAsync leaves the allocation's stream alone, so the last reader has to follow whatever that one was given.
    Lane& last = AnyReader(worker, block);
    if (last.stream.device == block.stream.device) {
      if (block.memory == Memory::kPinned) Order(worker, worker.LaneOf(block), last);
    } else {
      worker.Synchronize(worker.LaneOf(block));
    }
    Read(worker, block, last);
    worker.FreeAsync(block, last);
  }
};

}  // namespace

Scenario RecordStreamScenario() {
  return {"record-stream", "blocks are read on other streams and devices: RecordStream and FreeAsync",
          Needs::kExtensions, Make<RecordStream>};
}

}  // namespace stress
