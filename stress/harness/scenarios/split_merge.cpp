// What only a heap does: it merges and splits ranges that are still in use, and moves idle pages to where a growing
// block needs them.
#include <utility>
#include <vector>

#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

class SplitMerge final : public WorkloadOfRounds<16> {
 public:
  void Run(Worker& worker) override {
    Random& random = worker.random();
    while (worker.NextRound()) {
      const Memory memory = worker.AnyMemory();
      Lane& lane = worker.AnyLane();
      const std::size_t bytes = UsePieces(worker, memory, lane);
      // Their own stream may have the pieces at once, and any other must wait for them or look elsewhere.
      UseWhole(worker, memory, bytes, random.OneIn(2) ? lane : worker.AnyLaneOn(lane.stream.device));
      if (random.OneIn(8)) Grow(worker, memory, lane);
      if (random.OneIn(8)) worker.Trim(memory, random.Below(kLargestGrowing));
      if (random.OneIn(4)) worker.SynchronizeAll();
    }
  }

 private:
  static constexpr std::size_t kLargestGrowing = std::size_t{24} << 20U;

  /// Frees a few blocks in any order, with their checks still queued. Gives the bytes that they had in all.
  static std::size_t UsePieces(Worker& worker, Memory memory, Lane& lane) {
    Random& random = worker.random();
    std::vector<Block> pieces;
    std::size_t total = 0;
    for (std::size_t left = 2 + random.Below(4); left > 0; --left) {
      const std::size_t bytes = random.UpToPowerOfTwo(random.OneIn(2) ? 12 : 21, 22);
      total += bytes;
      const auto piece = worker.Allocate(memory, bytes, lane);
      if (!piece) continue;
      Fill(worker, *piece, lane);
      pieces.insert(pieces.begin() + static_cast<std::ptrdiff_t>(random.Below(pieces.size() + 1)), *piece);
    }
    for (const Block& piece : pieces) CheckLateAndFree(worker, piece);
    return total;
  }

  static void UseWhole(Worker& worker, Memory memory, std::size_t bytes, Lane& lane) {
    const bool in_stream_order = memory == Memory::kPinned && worker.random().OneIn(2);
    const auto block = in_stream_order ? worker.AllocatePinnedAsync(bytes, lane) : worker.Allocate(memory, bytes, lane);
    if (!block) return;
    if (in_stream_order) {
      UseAsScratch(worker, *block, lane);
    } else {
      Use(worker, *block, lane);
    }
    worker.Free(*block);
  }

  /// Each block is allocated before the last is freed, and fits in no hole that an earlier one has left.
  static void Grow(Worker& worker, Memory memory, Lane& lane) {
    std::optional<Block> block;
    for (std::size_t bytes = worker.random().UpToPowerOfTwo(21, 22); bytes <= kLargestGrowing; bytes += bytes / 2) {
      const auto larger = worker.Allocate(memory, bytes, lane);
      if (larger) Fill(worker, *larger, lane);
      if (const auto smaller = std::exchange(block, larger)) CheckLateAndFree(worker, *smaller);
      if (worker.random().OneIn(2)) worker.Synchronize(lane);
    }
    if (block) CheckLateAndFree(worker, *block);
  }
};

}  // namespace

Scenario SplitMergeScenario() {
  return {"split-merge", "busy ranges are merged and split, and a block outgrows every hole (only with --heap)",
          Needs::kHeap, Make<SplitMerge>};
}

}  // namespace stress
