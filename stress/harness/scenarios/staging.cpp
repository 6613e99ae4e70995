#include "stress/harness/scenarios/buffer_workload.hpp"

namespace stress::buffered {
namespace {

class Staging final : public BufferWorkload {
  void Round(Caller& caller) override {
    Worker& worker = caller.worker;
    const Lane& home = worker.AnyLane();
    auto staging = caller.New<PinnedWords>(caller.AnyCount(), home);
    Word* const unguarded = staging.Write().data();

    for (std::size_t left = 1 + worker.random().Below(3); left > 0; --left) {
      const Word stamp = caller.NewStamp(home);
      bool would_block = true;
      if (worker.random().OneIn(2)) caller.Call("a query", home, [&] { would_block = staging.WriteWouldBlock(); });
      if (would_block) {
        caller.Fill(staging, stamp, home);
      } else {
        std::fill_n(unguarded, staging.size(), stamp);  // On the query's word alone.
      }
      for (std::size_t copies = 1 + worker.random().Below(2); copies > 0; --copies) Upload(caller, staging, stamp);
      if (worker.random().OneIn(3)) Receive(caller, staging);
    }
    caller.Drop(staging);
  }

  static void Upload(Caller& caller, const PinnedWords& staging, Word stamp) {
    Lane& lane = caller.worker.AnyLane();
    auto target = caller.New<DeviceWords>(staging.size(), lane);
    caller.CopyLate(target, staging, lane);
    Caller::CheckOn(lane, target.data(), target.size_bytes(), stamp);
  }

  static void Receive(Caller& caller, PinnedWords& staging) {
    Lane& lane = caller.worker.AnyLane();
    const Word stamp = caller.NewStamp(lane);
    auto source = caller.New<DeviceWords>(staging.size(), lane);
    caller.StampOn(lane, source, stamp);
    caller.CopyLate(staging, source, lane);
    caller.CheckOnHost(staging, stamp, lane);
  }
};

}  // namespace
}  // namespace stress::buffered

stress::Scenario stress::StagingScenario() {
  return {"staging", "the CPU rewrites and reads a PinnedBuffer whose copies are still queued", Needs::kExtensions,
          Make<buffered::Staging>, /*crosses_devices=*/true};
}
