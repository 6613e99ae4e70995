// CMS's race: a pinned block, and with it its event, moves to another GPU under the thread that is freeing it.
#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

// Epochs are short, because a cache full of finished blocks hides the one that is being freed.
class PinnedMigration final : public WorkloadOfRounds<16> {
 public:
  void Run(Worker& worker) override {
    Random& random = worker.random();
    while (worker.NextRound()) {
      Lane& lane = worker.AnyLane();
      const std::size_t bytes = worker.AnySize(8, random.OneIn(4) ? 13 : 9);  // Mostly two bins, to collide.
      if (const auto block = worker.Allocate(Memory::kPinned, bytes, lane)) {
        Use(worker, *block, lane);
        if (random.OneIn(4)) Download(worker, *block, lane);
        if (random.OneIn(4)) worker.SetDevice(worker.AnyLane().stream.device);
        worker.Free(*block);
      }
      if (random.OneIn(3)) worker.SynchronizeAll();
    }
  }
};

}  // namespace

Scenario PinnedMigrationScenario() {
  return {"pinned-migration", "pinned blocks are freed with copies in flight and reused across devices",
          Needs::kPinnedMemory, Make<PinnedMigration>, /*crosses_devices=*/true};
}

}  // namespace stress
