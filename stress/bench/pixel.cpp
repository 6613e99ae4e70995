// CMS pixel tracking: its allocations in their order, its copies, and short kernels in place of its own.
#include "stress/workloads/pixel.hpp"

#include <atomic>
#include <deque>
#include <utility>

#include "stress/bench/pixel_event.hpp"
#include "stress/bench/workload.hpp"
#include "stress/common/random.hpp"

namespace bench {
namespace {

namespace pixel = workloads::pixel;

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
      : sleeps_(style.sleeps), random_(number), event_(stage, fixed, style.kernel) {
    for (const pixel::Stream role : pixel::kStreams) {
      event_.StreamOf(role) = stage.streams[(number * pixel::kStreams.size()) + static_cast<std::size_t>(role)];
    }
  }

  void Begin(Worker& worker) {
    event_.Resize(pixel::DrawEvent(random_));
    copy_back_ = !copy_back_;
    Follow(worker, pixel::kModules);
    if (copy_back_) Follow(worker, pixel::kCopyBack);
    if (sleeps_) Require(cudaEventRecord(finished_.get(), LastStream()), "cudaEventRecord");
    open_ = true;
  }

  /// Waits for the event first, as the framework does, so a buffer that two streams read needs no RecordStream.
  void End(Worker& worker) {
    if (!std::exchange(open_, false)) return;
    worker.WaitForGpu(
        [this] { return sleeps_ ? cudaEventSynchronize(finished_.get()) : cudaStreamSynchronize(LastStream()); });
    if (copy_back_) return Follow(worker, pixel::kEventEndAfterCopyBack);
    Follow(worker, pixel::kEventEnd);
  }

 private:
  template <typename Steps>
  void Follow(Worker& worker, const Steps& steps) {
    for (const int step : steps) event_.Take(worker, step);
  }

  cudaStream_t LastStream() { return event_.StreamOf(copy_back_ ? pixel::Stream::kCopyBack : pixel::Stream::kMain); }

  const bool sleeps_;
  stress::Random random_;
  PixelEvent event_;
  const stress::OwnedEvent finished_ = NewBlockingEvent();
  bool copy_back_ = false;
  bool open_ = false;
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
  workload.count_streams = [](std::size_t threads) { return (threads + 1) * pixel::kStreams.size(); };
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
