// CUB's race: a device block goes to another stream while a kernel still uses it.
#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

class DeviceReuse final : public Workload {
 public:
  [[nodiscard]] Plan PlanEpoch(const TrialSpec& /*spec*/, std::uint64_t epoch) const override {
    Plan plan;
    plan.rounds = IsPlain(epoch) ? 512 : 128;
    return plan;
  }

  void Run(Worker& worker) override {
    // Neighbouring threads get neighbouring streams, and so one device; each pair of epochs moves on by two streams.
    const std::uint64_t epoch = worker.epoch().number();
    Lane& home = worker.LaneAt(static_cast<std::size_t>(worker.thread()) + (epoch / 2 * 2));
    for (int round = 1; worker.NextRound(); ++round) {
      if (IsPlain(epoch)) {
        Round(worker, home, 256, round);
      } else if (round % kRoundsPerStreak == 0) {
        const std::size_t bytes = worker.random().UpToPowerOfTwo(8, 19);
        ReuseInAStreak(worker, bytes, home);
        Round(worker, worker.AnyLaneOn(home.stream.device), bytes, round);
      } else {
        Round(worker, worker.AnyLaneOn(home.stream.device), worker.AnySize(8, 21), round);
      }
    }
  }

 private:
  static constexpr int kRoundsPerStreak = 32;

  // One size on one stream for each thread is what shows the race on a GPU without jitter. But an allocator with a
  // list for each stream never crosses streams then, so every other epoch mixes sizes and streams.
  static bool IsPlain(std::uint64_t epoch) { return epoch % 2 == 1; }

  static void Round(Worker& worker, Lane& lane, std::size_t bytes, int round) {
    if (const auto block = worker.Allocate(Memory::kDevice, bytes, lane)) {
      UseAsScratch(worker, *block, lane);
      worker.Free(*block);
    }
    if (round % 2 == 0) worker.SynchronizeAll();
  }
};

}  // namespace

Scenario DeviceReuseScenario() {
  return {"device-reuse", "device blocks are freed under a running kernel and reused across streams",
          Needs::kDeviceMemory, Make<DeviceReuse>};
}

}  // namespace stress
