#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

class PinnedAsync final : public Workload {
 public:
  void Run(Worker& worker) override {
    Random& random = worker.random();
    while (worker.NextRound()) {
      Lane& lane = worker.AnyLane();
      const std::size_t bytes = worker.AnySize(8, 11);
      // Back to back, so that the stream is offered the block that it has just freed.
      for (std::size_t left = 1 + random.Below(3); left > 0; --left) UseInStreamOrder(worker, lane, bytes);
      if (random.OneIn(3)) UseFromHost(worker, lane, bytes);
      if (random.OneIn(3)) worker.SynchronizeAll();
    }
  }

 private:
  static void UseInStreamOrder(Worker& worker, Lane& lane, std::size_t bytes) {
    const auto block = worker.AllocatePinnedAsync(bytes, lane);
    if (!block) return;
    if (worker.random().OneIn(2)) {
      Download(worker, *block, lane);
    } else {
      UseAsScratch(worker, *block, lane);
    }
    worker.Free(*block);
  }

  /// The CPU writes at once, so this request must not be given one of those blocks, even on the same stream.
  static void UseFromHost(Worker& worker, Lane& lane, std::size_t bytes) {
    const auto block = worker.Allocate(Memory::kPinned, bytes, lane);
    if (!block) return;
    Use(worker, *block, lane);
    worker.Free(*block);
  }
};

}  // namespace

Scenario PinnedAsyncScenario() {
  return {"pinned-async", "pinned blocks that are valid in one stream's order only, among ordinary ones",
          Needs::kExtensions, Make<PinnedAsync>, /*crosses_devices=*/true};
}

}  // namespace stress
