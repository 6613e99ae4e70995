#include "stress/workloads/pixel.hpp"

#include <algorithm>
#include <array>

#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/scenarios/exchange.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress {
namespace {

namespace pixel = workloads::pixel;

/// One event on its way through the reconstruction. Any thread may carry it on.
class PixelEvent {
 public:
  explicit PixelEvent(Worker& worker) : copy_back_(worker.random().OneIn(2)) {
    const auto between = [&](std::size_t low, std::size_t high) { return low + worker.random().Below(high - low); };
    size_.words = between(pixel::kSmallestEvent.words, pixel::kLargestEvent.words);
    size_.hits = between(pixel::kSmallestEvent.hits, pixel::kLargestEvent.hits);
    const int device = worker.AnyLane().stream.device;
    for (std::uint32_t& stream : streams_) stream = worker.AnyLaneOn(device).stream.number;
  }

  void Reconstruct(Worker& worker) {
    Follow(worker, pixel::kModules);
    ReadElsewhere(worker, pixel::kBeamSpotBuffer, pixel::Stream::kMain);
    if (!copy_back_) return;
    Follow(worker, pixel::kCopyBack);
    ReadElsewhere(worker, pixel::kTracksBuffer, pixel::Stream::kCopyBack);
  }

  void End(Worker& worker) {
    if (worker.spec().subject->has_free_idle && worker.random().OneIn(2)) {
      EndAfterWaiting(worker);
    } else if (copy_back_) {
      Follow(worker, pixel::kEventEndAfterCopyBack);
    } else {
      Follow(worker, pixel::kEventEnd);
    }
  }

 private:
  /// An event caches about 90 MB on each stream. Sizes shrink to keep that within a small GPU, or the CPU's memory.
  static std::size_t Divisor(const TrialSpec& spec) {
    const auto crowd = static_cast<std::size_t>((std::max(spec.threads, spec.streams) + 7) / 8);
    if (harness::CurrentRuntime().kind != harness::RuntimeKind::kSimulated) return crowd;
    return crowd * (spec.heap ? 4 : 64);  // A heap still gets blocks that span pages.
  }

  Lane& LaneFor(Worker& worker, pixel::Stream stream) {
    return worker.LaneAt(streams_[static_cast<std::size_t>(stream)]);
  }

  template <typename Steps>
  void Follow(Worker& worker, const Steps& steps) {
    for (const int step : steps) {
      const pixel::Buffer& buffer = pixel::kBuffers[pixel::IndexOf(step)];
      std::optional<Block>& block = blocks_[pixel::IndexOf(step)];
      Lane& lane = LaneFor(worker, buffer.stream);
      if (step > 0 && (!buffer.pinned || worker.spec().subject->has_pinned)) {
        const std::size_t bytes = std::max(buffer.Bytes(size_) / Divisor(worker.spec()), sizeof(std::uint64_t));
        block = worker.Allocate(buffer.pinned ? Memory::kPinned : Memory::kDevice, bytes, lane);
        if (block) Fill(worker, *block, lane);
      } else if (block) {
        if (worker.random().OneIn(4)) Delay(worker, lane);
        Verify(worker, *block, lane);
        worker.Free(*block);
        block.reset();
      }
    }
  }

  /// As a framework does that waits for an event's work before it drops the event's products.
  void EndAfterWaiting(Worker& worker) {
    for (const std::optional<Block>& block : blocks_) {
      if (block) Verify(worker, *block, worker.LaneOf(*block));
    }
    for (const std::uint32_t stream : streams_) worker.Synchronize(worker.LaneAt(stream));
    for (const std::optional<Block>& block : blocks_) {
      if (block) worker.FreeIdle(*block);
    }
  }

  void ReadElsewhere(Worker& worker, int buffer, pixel::Stream stream) {
    const std::optional<Block>& block = blocks_[pixel::IndexOf(buffer)];
    Lane& reader = LaneFor(worker, stream);
    if (!block || !worker.spec().subject->extended || !worker.RecordStream(*block, 0, reader)) return;
    Order(worker, worker.LaneOf(*block), reader);
    Delay(worker, reader);
    Verify(worker, *block, reader);
  }

  bool copy_back_;
  pixel::Event size_{};
  std::array<std::uint32_t, 3> streams_{};
  std::array<std::optional<Block>, pixel::kBuffers.size()> blocks_;
};

class Pixel final : public WorkloadOfRounds<12> {
 public:
  void Run(Worker& worker) override {
    while (worker.NextRound()) {
      PixelEvent event(worker);
      event.Reconstruct(worker);
      if (auto other = unfinished_.Swap(worker.random().Next(), event)) other->End(worker);
      worker.SynchronizeAll();
    }
  }

  void Finish(Worker& worker) override {
    unfinished_.Drain([&](PixelEvent& event) { event.End(worker); });
  }

 private:
  Exchange<PixelEvent, 2> unfinished_;
};

}  // namespace

Scenario PixelScenario() {
  return {"pixel", "the allocations of CMS pixel tracking, event after event", Needs::kDeviceMemory, Make<Pixel>};
}

}  // namespace stress
