// One device block and one pinned block, each past 2^31 elements and 2^32 bytes. Every segment has a stamp of its own,
// so an index or a size that wraps lands on the wrong one.
#include <vector>

#include "stress/harness/scenarios/buffer_workload.hpp"

namespace stress::buffered {
namespace {

class Large final : public BufferWorkload {
  using Element = std::uint16_t;
  using DeviceElements = caching_allocator::DeviceBuffer<Element>;
  using PinnedElements = caching_allocator::PinnedBuffer<Element>;

  static constexpr std::size_t kPerWord = sizeof(Word) / sizeof(Element);
  static constexpr std::size_t kEdge = std::size_t{1} << 14U;
  static constexpr std::size_t kSegment = std::size_t{1} << 28U;
  static constexpr std::size_t kCount = (std::size_t{1} << 31U) + (2 * kEdge);

  struct Range {
    std::size_t offset;
    std::size_t count;

    [[nodiscard]] std::size_t Bytes() const { return count * sizeof(Element); }
  };

  // Any more threads would only need more memory. The second round takes the first one's blocks to another stream.
  void Run(Worker& worker) override {
    if (worker.thread() != 0) return;
    Caller caller(worker, Prepare(worker), Faults::kNever);
    Round(caller);
    Round(caller);
  }

  void Round(Caller& caller) override {
    Lane& lane = caller.worker.LaneAt(rounds_++);
    auto device = caller.New<DeviceElements>(kCount, lane);
    auto pinned = caller.New<PinnedElements>(kCount, lane);
    if (Everything()) StampWithOneKernel(caller, device, lane);
    SendUp(caller, device, pinned, lane);
    BringDown(caller, device, pinned, lane);
    caller.worker.Synchronize(lane);
  }

  // The simulator's memory is the host's, and costs only where it is touched.
  static bool Everything() { return harness::CurrentRuntime().kind != harness::RuntimeKind::kSimulated; }

  static std::vector<Range> Ranges() {
    std::vector<Range> ranges;
    for (std::size_t offset = 0; offset < kCount; offset += kSegment) {
      const std::size_t count = std::min(kSegment, kCount - offset);
      if (Everything()) {
        ranges.push_back({offset, count});
      } else {
        ranges.insert(ranges.end(), {{offset, kEdge}, {offset + count - kEdge, kEdge}});
      }
    }
    return ranges;
  }

  static void StampWithOneKernel(Caller& caller, DeviceElements& device, Lane& lane) {
    const Word stamp = caller.NewStamp(lane);
    Caller::StampOn(lane, device.data(), device.size_bytes(), stamp);
    Caller::CheckOn(lane, device.data() + kCount - (4 * kEdge), 4 * kEdge * sizeof(Element), stamp);
  }

  static void SendUp(Caller& caller, DeviceElements& device, PinnedElements& pinned, Lane& lane) {
    const Word first_stamp = caller.NewStamp(lane);
    const std::vector<Range> ranges = Ranges();
    Element* elements = pinned.Write().data();
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      std::fill_n(reinterpret_cast<Word*>(elements + ranges[i].offset), ranges[i].count / kPerWord, first_stamp ^ i);
    }
    for (const Range& range : Everything() ? std::vector<Range>{{0, kCount}} : ranges)
      Copy(caller, device, pinned, range, lane);
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      Caller::CheckOn(lane, device.data() + ranges[i].offset, ranges[i].Bytes(), first_stamp ^ i);
    }
  }

  static void BringDown(Caller& caller, DeviceElements& device, PinnedElements& pinned, Lane& lane) {
    const Word first_stamp = caller.NewStamp(lane);
    const std::vector<Range> ranges = Ranges();
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      Caller::StampOn(lane, device.data() + ranges[i].offset, ranges[i].Bytes(), first_stamp ^ i);
    }
    for (const Range& range : ranges) Copy(caller, pinned, device, range, lane);
    const Element* elements = nullptr;
    caller.Call("Read", lane, [&] { elements = pinned.Read().data(); });
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      caller.CheckOnHost(reinterpret_cast<const Word*>(elements + ranges[i].offset), ranges[i].count / kPerWord,
                         first_stamp ^ i);
    }
  }

  template <typename To, typename From>
  static void Copy(Caller& caller, To& to, const From& from, const Range& range, const Lane& lane) {
    caller.Call("CopyAsync", lane, [&] {
      caching_allocator::CopyAsync(to, range.offset, from, range.offset, range.count, lane.stream.handle);
    });
  }

  std::size_t rounds_ = 0;  // Thread 0's.
};

}  // namespace
}  // namespace stress::buffered

stress::Scenario stress::LargeScenario() {
  return {"large",
          "a device and a pinned block past 2^31 elements and 2^32 bytes (only when named)",
          Needs::kExtensions,
          Make<buffered::Large>,
          /*crosses_devices=*/false,
          /*only_when_named=*/true};
}
