#include "stress/bench/measure.hpp"

#include <algorithm>
#include <deque>
#include <optional>

#include "stress/bench/baseline.hpp"
#include "stress/bench/kernel.hpp"
#include "stress/subjects/hardened.hpp"

namespace bench {
namespace {

/// One subject in one case. Its caches stay warm from one window to the next.
class Entrant {
 public:
  Entrant(const CasePlan& plan, const Subject& subject, Stage stage, Team& team) : team_(team), result_{subject.name} {
    const Config& config = plan.workload->config;
    const auto add = [&](Memory memory) {
      return allocators_.emplace_back(MakeAllocator(subject, memory, stage.streams, config)).get();
    };
    if (plan.memory != kPinnedOnly) stage.device = add(Memory::kDevice);
    if (plan.memory != kDeviceOnly) stage.pinned = add(Memory::kPinned);
    stage.has_free_idle = subject.has_free_idle;
    // CUB and its like know only what they have now, which under a cap is not their peak.
    knows_peak_ = subject.extended || !subject.has_bins || config.max_cached_bytes == SIZE_MAX;
    job_ = plan.workload->make(stage);
  }

  /// Until the cache stops growing, which it does once every thread has blocks of its own. The first window gives
  /// no rate, and holds each thread's first allocation, so its calls are timed.
  void WarmUp(Seconds window) {
    constexpr int kMostWindows = 6;
    if (result_.subject == subjects::kDriver) return;
    Histogram latencies;
    Run(window / 2, &latencies);
    longest_cold_ns_ = latencies.Largest();
    std::size_t peak = 0;
    for (int windows = 1; windows < kMostWindows && peak != PeakBytes(); ++windows) {
      peak = PeakBytes();
      Run(window / 2);
    }
    warm_up_ = CountAllocations();
  }

  /// One unit of work on each thread can take the bare driver many windows, so it stops once it has had their time.
  void Repeat(Seconds window, int repeats) {
    if (result_.subject == subjects::kDriver && spent_ > 1.5 * repeats * window) return;
    const Clock::time_point start = Clock::now();
    const Window measured = Run(window);
    result_.rates.push_back(measured.rate);
    result_.cpu_ns.push_back(measured.cpu_ns);
    result_.waiting_cpu_ns.push_back(measured.waiting_cpu_ns);
    spent_ += Clock::now() - start;
  }

  [[nodiscard]] const Measurement& SoFar() const { return result_; }

  Measurement Conclude(Seconds window) {
    TimeCalls(window / 2);
    if (knows_peak_) result_.peak_bytes = PeakBytes();
    result_.peak_requested_bytes = job_->PeakRequested();
    if (result_.peak_requested_bytes) result_.own_stream_share = OwnStreamShare();
    std::vector<double>& waiting = result_.waiting_cpu_ns;
    if (*std::max_element(waiting.begin(), waiting.end()) == 0) waiting.clear();
    result_.median = Median(result_.rates);
    const auto [slowest, fastest] = std::minmax_element(result_.rates.begin(), result_.rates.end());
    result_.spread = (*fastest - *slowest) / 2 / result_.median;
    job_->Finish();
    return result_;
  }

 private:
  Window Run(Seconds window, Histogram* latencies = nullptr) {
    const Window measured = team_.Run([this](Worker& worker) { return job_->Run(worker); }, window, latencies);
    Require(cudaDeviceSynchronize(), "waiting for the device");  // The next subject starts on idle streams.
    return measured;
  }

  void TimeCalls(Seconds window) {
    Histogram latencies;
    Run(window, &latencies);
    const auto net = [clock = ClockCost()](std::uint64_t ns) { return std::max(static_cast<double>(ns) - clock, 0.0); };
    result_.p50_ns = net(latencies.Quantile(0.50));
    result_.p99_ns = net(latencies.Quantile(0.99));
    result_.p999_ns = net(latencies.Quantile(0.999));
    result_.longest_warm_ns = net(latencies.Largest());
    result_.longest_ns = net(std::max(latencies.Largest(), longest_cold_ns_));
  }

  /// Empty unless the subject is ours.
  caching_allocator::Usage CountAllocations() {
    caching_allocator::Usage usage;
    for (const auto& allocator : allocators_) {
      if (!subjects::IsHardened(*allocator)) continue;
      for (const auto& [device, memory] : subjects::StatisticsOf(*allocator).devices) usage += memory;
    }
    return usage;
  }

  std::optional<double> OwnStreamShare() {
    const caching_allocator::Usage usage = CountAllocations();
    if (usage.Allocations() == warm_up_.Allocations()) return std::nullopt;
    return static_cast<double>(usage.same_stream_hits - warm_up_.same_stream_hits) /
           static_cast<double>(usage.Allocations() - warm_up_.Allocations());
  }

  std::size_t PeakBytes() {
    std::size_t bytes = 0;
    for (const auto& allocator : allocators_) bytes += allocator->Measure().peak;
    return bytes;
  }

  Team& team_;
  std::vector<std::unique_ptr<Allocator>> allocators_;
  std::unique_ptr<Job> job_;
  bool knows_peak_ = true;
  Seconds spent_{0};
  std::uint64_t longest_cold_ns_ = 0;
  caching_allocator::Usage warm_up_;
  Measurement result_;
};

/// Those whose share of the baseline's rate is in doubt, each followed by its twin.
std::vector<Entrant*> InDoubt(const std::vector<Entrant*>& entrants) {
  std::vector<Entrant*> doubtful;
  for (Entrant* ours : entrants) {
    for (Entrant* twin : entrants) {
      if (twin->SoFar().subject != subjects::TwinOf(ours->SoFar().subject)) continue;
      if (ShareOf(ours->SoFar(), twin->SoFar()).IsInDoubt()) doubtful.insert(doubtful.end(), {ours, twin});
    }
  }
  return doubtful;
}

void TakeTurns(std::vector<Entrant*> entrants, Seconds window, int repeats) {
  for (int round = 0; round < 3 * repeats && !entrants.empty(); ++round) {
    // Alternate directions, so that no subject always follows the same one.
    for (std::size_t turn = 0; turn < entrants.size(); ++turn) {
      entrants[round % 2 == 0 ? turn : entrants.size() - 1 - turn]->Repeat(window, repeats);
    }
    if (round + 1 >= repeats) entrants = InDoubt(entrants);
  }
}

/// As many handles as the workload counts, of which the default streams' are all the same.
class CaseStreams {
 public:
  CaseStreams(const CasePlan& plan, Team& team) {
    const StreamKind kind = plan.workload->stream_kind;
    while (handles_.size() < plan.workload->count_streams(plan.threads)) handles_.push_back(Add(kind));
    if (kind == StreamKind::kUnused) return;
    // On the team's threads, since a per-thread stream is another one for each.
    team.Time([&](std::size_t thread) {
      for (std::size_t index = thread; index < handles_.size(); index += plan.threads) LaunchKernel(handles_[index]);
    });
  }

  [[nodiscard]] const std::vector<cudaStream_t>& Handles() const { return handles_; }

 private:
  cudaStream_t Add(StreamKind kind) {
    if (kind == StreamKind::kLegacy) return nullptr;  // As programs spell it.
    if (kind == StreamKind::kPerThread) return cudaStreamPerThread;
    return created_.emplace_back(stress::NewStream()).get();
  }

  std::vector<stress::OwnedStream> created_;
  std::vector<cudaStream_t> handles_;
};

}  // namespace

Case MeasureCase(const CasePlan& plan, Seconds window, int repeats) {
  Team team(plan.threads);
  const CaseStreams streams(plan, team);
  const Stage stage{plan.threads, streams.Handles()};
  std::deque<Entrant> entrants;
  std::vector<Entrant*> turns;
  for (const Subject* subject : plan.subjects) {
    turns.push_back(&entrants.emplace_back(plan, *subject, stage, team));
    turns.back()->WarmUp(window);
  }
  TakeTurns(turns, window, repeats);

  Case result{plan.workload->name, plan.memory, plan.workload->unit, plan.threads, window.count()};
  for (Entrant& entrant : entrants) result.subjects.push_back(entrant.Conclude(window));
  return result;
}

}  // namespace bench
