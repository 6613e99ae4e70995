// CMS pixel tracking: its allocations in their order, its copies, and short kernels in place of its own.
#include "stress/workloads/pixel.hpp"

#include <array>
#include <atomic>
#include <deque>
#include <utility>

#include "stress/bench/kernel.hpp"
#include "stress/bench/workload.hpp"
#include "stress/common/random.hpp"

namespace bench {
namespace {

namespace pixel = workloads::pixel;

constexpr std::size_t kStreamsPerEvent = 3;

struct Style {
  std::chrono::microseconds kernel;
  bool sleeps;  // It waits with a blocking event, as a framework does. Otherwise the driver chooses, and mostly spins.
};

stress::OwnedEvent NewBlockingEvent() {
  cudaEvent_t event = nullptr;
  Require(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync), "creating an event");
  return {event, cudaEventDestroy};
}

/// Three streams, and the event that owns them for now. Every second event copies its results back.
class alignas(kCacheLine) EventSlot {
 public:
  EventSlot(const Stage& stage, std::size_t number, const Block& fixed, const Style& style)
      : stage_(stage), style_(style), first_stream_(number * kStreamsPerEvent), fixed_(fixed), random_(number) {}

  void Begin(Worker& worker) {
    size_ = pixel::DrawEvent(random_);
    copy_back_ = !copy_back_;
    Follow(worker, pixel::kModules);
    if (copy_back_) Follow(worker, pixel::kCopyBack);
    if (style_.sleeps) Require(cudaEventRecord(finished_.get(), LastStream()), "cudaEventRecord");
    open_ = true;
  }

  /// Waits for the event first, as the framework does, so a buffer that two streams read needs no RecordStream.
  void End(Worker& worker) {
    if (!std::exchange(open_, false)) return;
    worker.WaitForGpu(
        [this] { return style_.sleeps ? cudaEventSynchronize(finished_.get()) : cudaStreamSynchronize(LastStream()); });
    if (copy_back_) return Follow(worker, pixel::kEventEndAfterCopyBack);
    Follow(worker, pixel::kEventEnd);
  }

 private:
  template <typename Steps>
  void Follow(Worker& worker, const Steps& steps) {
    for (const int step : steps) {
      const pixel::Buffer& buffer = pixel::kBuffers[pixel::IndexOf(step)];
      Allocator* allocator = buffer.pinned ? stage_.pinned : stage_.device;
      if (allocator == nullptr) {
        At(step) = {fixed_.pointer, buffer.Bytes(size_), StreamOf(buffer.stream)};
      } else if (step > 0) {
        At(step) = worker.Allocate(*allocator, buffer.Bytes(size_), StreamOf(buffer.stream));
      } else {
        worker.Free(*allocator, At(step));
      }
      QueueWorkAfter(step);
    }
  }

  void QueueWorkAfter(int step) {
    switch (step) {
      case 9:
      case 18:
      case 24:  // Each of these is filled from the pinned buffer before it.
        return Copy(At(step), At(step - 1));
      case 21:  // Unpacking and clustering.
        Copy(At(20), fixed_);
        Copy(At(21), fixed_);
        LaunchAfter(step);
        Copy(At(12), At(10));
        return Copy(At(19), At(13));
      case pixel::kBeamSpotBuffer:
        Copy(At(step), fixed_);
        return Order(pixel::Stream::kBeamSpot, pixel::Stream::kMain);
      case 44:
        Copy(At(43), At(41));
        Order(pixel::Stream::kMain, pixel::Stream::kCopyBack);
        return Copy(At(44), At(pixel::kTracksBuffer));
      default:
        return LaunchAfter(step);
    }
  }

  static void Copy(const Block& to, const Block& from) {
    Require(cudaMemcpyAsync(to.pointer, from.pointer, to.bytes, cudaMemcpyDefault, to.stream), "a copy");
  }

  void LaunchAfter(int step) const {
    for (std::size_t left = pixel::KernelsAfter(step); left > 0; --left) {
      LaunchKernel(StreamOf(pixel::Stream::kMain), style_.kernel);
    }
  }

  void Order(pixel::Stream first, pixel::Stream second) const {
    Require(cudaEventRecord(order_.get(), StreamOf(first)), "cudaEventRecord");
    Require(cudaStreamWaitEvent(StreamOf(second), order_.get(), 0), "cudaStreamWaitEvent");
  }

  Block& At(int step) { return blocks_[pixel::IndexOf(step)]; }
  [[nodiscard]] cudaStream_t StreamOf(pixel::Stream stream) const {
    return stage_.streams[first_stream_ + static_cast<std::size_t>(stream)];
  }
  [[nodiscard]] cudaStream_t LastStream() const {
    return StreamOf(copy_back_ ? pixel::Stream::kCopyBack : pixel::Stream::kMain);
  }

  const Stage& stage_;
  const Style style_;
  const std::size_t first_stream_;
  const Block fixed_;  // Pinned: the raw data, and every host buffer if only device memory is measured.
  stress::Random random_;
  const stress::OwnedEvent order_ = stress::NewEvent();
  const stress::OwnedEvent finished_ = NewBlockingEvent();
  pixel::Event size_{};
  bool copy_back_ = false;
  bool open_ = false;
  std::array<Block, pixel::kBuffers.size()> blocks_;
};

/// A thread begins an event and swaps it for the one begun before, which it ends. So threads take turns on streams.
class PixelJob final : public Job {
 public:
  PixelJob(Stage stage, const Style& style) : stage_(std::move(stage)) {
    const Block fixed = Allocate(*fixed_pinned_, 0, nullptr);
    for (std::size_t number = 0; number <= stage_.threads; ++number) {
      held_.push_back(&slots_.emplace_back(stage_, number, fixed, style));
    }
    parked_ = held_.back();
  }

  std::uint64_t Run(Worker& worker) override {
    EventSlot* slot = held_[worker.Index()];
    std::uint64_t events = 0;
    do {
      slot->Begin(worker);
      slot = parked_.exchange(slot);
      slot->End(worker);
      ++events;
    } while (worker.Running());
    held_[worker.Index()] = slot;
    return events;
  }

  void FreeLeftovers(Worker& worker) override { parked_.load()->End(worker); }

 private:
  const Stage stage_;
  const std::unique_ptr<Allocator> fixed_pinned_ = subjects::MakeNone(Memory::kPinned);
  std::deque<EventSlot> slots_;
  std::vector<EventSlot*> held_;  // By thread.
  alignas(kCacheLine) std::atomic<EventSlot*> parked_;
};

constexpr int kShortKernel = 2;  // Microseconds.
constexpr int kLongKernel = 300;

template <int kKernel, bool kSleeps>
Workload DescribePixel(const char* name, const char* summary) {
  Workload workload{name, summary, "events"};
  workload.make = [](const Stage& stage) -> std::unique_ptr<Job> {
    return std::make_unique<PixelJob>(stage, Style{std::chrono::microseconds(kKernel), kSleeps});
  };
  workload.count_streams = [](std::size_t threads) { return (threads + 1) * kStreamsPerEvent; };
  if (kKernel == kShortKernel || kSleeps) workload.memories.emplace_back(kBothMemories);
  workload.min_threads = kKernel == kLongKernel ? 2 : 1;
  // With long kernels and 16 threads an event takes 15 ms, and a window must hold many.
  workload.window_scale = kKernel == kLongKernel ? 8 : 2;
  workload.only_when_named = kSleeps;
  return workload;
}

}  // namespace

Workload PixelWorkload() {
  return DescribePixel<kShortKernel, false>(
      kPixel, "events of CMS pixel tracking, with real copies and 14 kernels of 2 microseconds");
}

std::vector<Workload> PixelVariants() {
  return {DescribePixel<kLongKernel, false>(
              "pixel-gpu-bound", "pixel with kernels of 300 microseconds, near the real program's 4.6 ms an event"),
          DescribePixel<kShortKernel, true>("pixel-blocking",
                                            "pixel, whose threads sleep on a blocking event while they wait"),
          DescribePixel<kLongKernel, true>("pixel-framework", "pixel-gpu-bound, whose threads sleep likewise")};
}

EventBytes MeasureMedianEvent(const Subject& subject) {
  const stress::OwnedStream stream = stress::NewStream();
  const auto allocator = subject.make(Memory::kDevice, Config{});
  EventBytes bytes{subject.name};
  std::vector<Block> blocks;
  for (const pixel::Buffer& buffer : pixel::kBuffers) {
    if (buffer.pinned) continue;
    blocks.push_back(Allocate(*allocator, buffer.Bytes(pixel::kMedianEvent), stream.get()));
    bytes.requested_bytes += blocks.back().bytes;
  }
  bytes.block_bytes = allocator->Measure().live;
  for (const Block& block : blocks) Free(*allocator, block);
  return bytes;
}

}  // namespace bench
