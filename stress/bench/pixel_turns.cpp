// A model of how CMS's framework runs pixel tracking: events borrow their streams from a pool, and change threads at
// each wait for the GPU. So a stream seldom finds the blocks that it freed.
#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <utility>

#include "stress/bench/pixel_event.hpp"
#include "stress/bench/requested_bytes.hpp"

namespace bench {
namespace {

namespace pixel = workloads::pixel;

/// An estimate, since the program's trace holds no kernels.
constexpr std::chrono::microseconds kTurnsKernel{75};

/// One for each thread, and one that is parked.
constexpr std::size_t CountOpenEvents(std::size_t threads) { return threads + 1; }

/// An event holds two streams all its life, and a third for two fifths of it.
constexpr std::size_t CountPooledStreams(std::size_t threads) { return ((CountOpenEvents(threads) * 12) + 4) / 5; }

/// First in, first out.
class StreamPool {
 public:
  explicit StreamPool(const std::vector<cudaStream_t>& streams) : resting_(streams.begin(), streams.end()) {}

  /// Takes back the event's streams, if it has any, and lends it two. One lock covers both, so that two are there.
  void Renew(PixelEvent& event) {
    const std::scoped_lock lock(mutex_);
    cudaStream_t& main = event.StreamOf(pixel::Stream::kMain);
    cudaStream_t& beam_spot = event.StreamOf(pixel::Stream::kBeamSpot);
    cudaStream_t& copy_back = event.StreamOf(pixel::Stream::kCopyBack);
    if (copy_back != main) resting_.push_back(copy_back);
    if (main != nullptr) resting_.insert(resting_.end(), {beam_spot, main});
    main = TakeOldest();
    beam_spot = TakeOldest();
    copy_back = main;
  }

  /// If no stream rests, the event copies back on its main one.
  void LendForCopyBack(PixelEvent& event) {
    const std::scoped_lock lock(mutex_);
    if (!resting_.empty()) event.StreamOf(pixel::Stream::kCopyBack) = TakeOldest();
  }

 private:
  cudaStream_t TakeOldest() {
    const cudaStream_t stream = resting_.front();
    resting_.pop_front();
    return stream;
  }

  std::mutex mutex_;
  std::deque<cudaStream_t> resting_;  // Guarded by mutex_.
};

/// What all the events share.
struct Framework {
  explicit Framework(Stage given) : stage(std::move(given)), pool(stage.streams) {}

  RequestedBytes device_bytes;
  RequestedBytes pinned_bytes;
  const Stage stage;
  StreamPool pool;
  const std::unique_ptr<Allocator> fixed_pinned = subjects::MakeNone(Memory::kPinned);
  const Block fixed = Allocate(*fixed_pinned, 0, nullptr);
};

/// One event after another, each in two turns. A turn begins with a wait for the work that the last one queued.
class alignas(kCacheLine) EventChain {
 public:
  EventChain(Framework& framework, std::size_t number)
      : framework_(framework), random_(number), event_(framework.stage, framework.fixed, kTurnsKernel) {
    framework_.pool.Renew(event_);
  }

  void TakeTurn(Worker& worker) {
    if (queued_ == Queued::kClusters) return FindTracks(worker);
    End(worker);
    FindClusters(worker);
  }

  /// Completes the open event, if there is one.
  void End(Worker& worker) {
    if (queued_ == Queued::kNothing) return;
    if (queued_ == Queued::kClusters) FindTracks(worker);
    WaitFor(worker, pixel::Stream::kCopyBack);
    Follow(worker, pixel::kEventEndAfterCopyBack.begin(), pixel::kEventEndAfterCopyBack.end());
    framework_.pool.Renew(event_);
    queued_ = Queued::kNothing;
  }

 private:
  enum class Queued { kNothing, kClusters, kTracks };

  static const int* AfterClusters() {
    return std::find(pixel::kModules.begin(), pixel::kModules.end(), pixel::kFirstStepAfterClusters);
  }

  void FindClusters(Worker& worker) {
    event_.Resize(pixel::DrawGeneratedEvent(random_));
    Follow(worker, pixel::kModules.begin(), AfterClusters());
    queued_ = Queued::kClusters;
  }

  void FindTracks(Worker& worker) {
    WaitFor(worker, pixel::Stream::kMain);
    Follow(worker, AfterClusters(), pixel::kModules.end());
    framework_.pool.LendForCopyBack(event_);
    Follow(worker, pixel::kCopyBack.begin(), pixel::kCopyBack.end());
    queued_ = Queued::kTracks;
  }

  /// It spins, as the program's wait does.
  void WaitFor(Worker& worker, pixel::Stream role) {
    worker.WaitForGpu([&] { return cudaStreamSynchronize(event_.StreamOf(role)); });
  }

  void Follow(Worker& worker, const int* step, const int* end) {
    for (; step != end; ++step) {
      const pixel::Buffer& buffer = pixel::kBuffers[pixel::IndexOf(*step)];
      RequestedBytes& requested = buffer.pinned ? framework_.pinned_bytes : framework_.device_bytes;
      if (*step < 0) requested.Remove(buffer.Bytes(event_.Size()));
      event_.Take(worker, *step);
      if (*step > 0) requested.Add(buffer.Bytes(event_.Size()));
      if (const int work = pixel::WorkAfter(*step); work != 0) WorkFor(std::chrono::microseconds(work));
    }
  }

  Framework& framework_;
  stress::Random random_;
  PixelEvent event_;
  Queued queued_ = Queued::kNothing;
};

/// After each turn a thread swaps its event for the parked one.
class TurnsJob final : public Job {
 public:
  explicit TurnsJob(const Stage& stage) : framework_(stage) {
    while (chains_.size() < CountOpenEvents(stage.threads)) {
      held_.push_back(&chains_.emplace_back(framework_, chains_.size()));
    }
    parked_ = held_.back();
  }

  std::uint64_t Run(Worker& worker) override {
    EventChain* chain = held_[worker.Index()];
    std::uint64_t turns = 0;
    do {
      chain->TakeTurn(worker);
      chain = parked_.exchange(chain);
      ++turns;
    } while (worker.Running());
    held_[worker.Index()] = chain;
    return (turns + (worker.Index() % 2 == 0 ? 1 : 0)) / 2;  // Half of the threads round up.
  }

  [[nodiscard]] std::optional<std::size_t> PeakRequested() const override {
    return framework_.device_bytes.Peak() + (framework_.stage.pinned != nullptr ? framework_.pinned_bytes.Peak() : 0);
  }

  void FreeLeftovers(Worker& worker) override {
    for (EventChain& chain : chains_) chain.End(worker);
  }

 private:
  Framework framework_;
  std::deque<EventChain> chains_;
  std::vector<EventChain*> held_;  // By thread.
  alignas(kCacheLine) std::atomic<EventChain*> parked_;
};

}  // namespace

Workload PixelTurnsWorkload() {
  Workload workload{"pixel-turns", "a model of the real program: pixel's events borrow streams from a pool", "events"};
  workload.make = [](const Stage& stage) -> std::unique_ptr<Job> { return std::make_unique<TurnsJob>(stage); };
  workload.count_streams = CountPooledStreams;
  workload.memories.emplace_back(kBothMemories);
  workload.usual_threads = {16};
  workload.window_scale = 4;  // With 16 threads an event takes about 4 ms.
  return workload;
}

}  // namespace bench
