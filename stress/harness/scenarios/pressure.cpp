// Epochs take turns: a cap that the cache keeps hitting, then a driver that keeps running out of memory.
#include <array>

#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

class Pressure final : public Workload {
 public:
  [[nodiscard]] Plan PlanEpoch(const TrialSpec& spec, std::uint64_t epoch) const override {
    Plan plan;
    plan.rounds = 48;
    plan.config.max_bin = kTopBin;
    plan.config.max_cached_bytes = CapOf(spec, epoch);
    plan.defers_blocks = FreesIdle(spec, epoch);  // Over the cap, FreeIdle leaves the release to a later call.
    if (IsLimited(epoch)) plan.memory_limit = MemoryOf(spec);
    return plan;
  }

  void Run(Worker& worker) override {
    Random& random = worker.random();
    std::array<std::optional<Block>, 3> held;
    while (worker.NextRound()) {
      std::optional<Block>& block = held[random.Below(held.size())];
      if (block) Drop(worker, *block);
      Lane& lane = worker.AnyLane();
      const Memory memory = worker.AnyMemory();
      // Some are too large to cache.
      block = worker.Allocate(memory, random.UpToPowerOfTwo(12, worker.spec().heap ? 23 : kTopBin + 1), lane);
      if (block) Fill(worker, *block, lane);
      if (random.OneIn(16)) Squeeze(worker);
      if (random.OneIn(4)) worker.SynchronizeAll();
    }
    for (const std::optional<Block>& block : held) {
      if (block) Drop(worker, *block);
    }
  }

  // With nothing live, all of the memory must be within reach, whatever the cache holds.
  void Finish(Worker& worker) override {
    if (!IsLimited(worker.epoch().number()) || worker.spec().fault_rate > 0) return;
    for (const Memory memory : worker.epoch().memories()) {
      const auto block = worker.Allocate(memory, MemoryOf(worker.spec()), worker.AnyLane());
      if (!block) {
        throw Violation({"contract", std::string("out of ") + ToString(memory) + " memory with every block freed"});
      }
      worker.Free(*block);
    }
  }

 private:
  static constexpr unsigned kTopBin = 16;

  /// A heap takes memory in pages, of 2 MiB at least.
  static std::size_t MemoryOf(const TrialSpec& spec) { return spec.heap ? 16 << 20 : 512 << 10; }
  // In pairs, so that each kind meets both ways of ending an epoch.
  static bool IsLimited(std::uint64_t epoch) { return epoch % 4 == 1 || epoch % 4 == 2; }
  static std::size_t CapOf(const TrialSpec& spec, std::uint64_t epoch) {
    return MemoryOf(spec) / (IsLimited(epoch) ? 1 : 4);
  }

  // Not in all, so that the others' audit can demand that nothing is deferred.
  static bool FreesIdle(const TrialSpec& spec, std::uint64_t epoch) {
    return spec.subject->has_free_idle && epoch % 3 != 0;
  }

  static void Drop(Worker& worker, const Block& block) {
    if (!FreesIdle(worker.spec(), worker.epoch().number()) || worker.random().OneIn(2)) {
      CheckLateAndFree(worker, block);
      return;
    }
    Verify(worker, block, worker.LaneOf(block));
    FreeWhenIdle(worker, block, worker.LaneOf(block));
  }

  static void Squeeze(Worker& worker) {
    const Memory memory = worker.AnyMemory();
    const std::size_t cap = CapOf(worker.spec(), worker.epoch().number());
    if (worker.random().OneIn(3)) {
      worker.FreeAllCached(memory);
    } else if (worker.spec().subject->extended && worker.random().OneIn(2)) {
      worker.Trim(memory, worker.random().Below(cap));
    } else {
      worker.SetMaxCachedBytes(memory, cap - worker.random().Below(cap / 2));
    }
  }
};

}  // namespace

Scenario PressureScenario() {
  return {"pressure", "a tight cap, a driver out of memory, and flushes under load", Needs::kDeviceMemory,
          Make<Pressure>};
}

}  // namespace stress
