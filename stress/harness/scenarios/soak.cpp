// One pair of allocators serves the whole trial, with a fixed amount of work in flight, so reserved memory must level
// off. Each thread feeds a plain and an attached stream, which both trail it by kDepth steps.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iterator>
#include <map>
#include <numeric>
#include <optional>
#include <vector>

#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"
#include "stress/harness/trial/reservation_meter.hpp"

namespace stress {
namespace {

constexpr std::size_t kDepth = 8;
constexpr std::size_t kHeapBytesInFlight = std::size_t{64} << 20U;

// As multiples of the blocks in flight. Up to the first a cache may warm up as slowly as it likes. Past the second it
// is growing whatever its pace, and the trial ends before the machine's memory does.
constexpr std::size_t kAllowance = 4;
constexpr std::size_t kCeiling = 64;
// Thread 0 takes this many steps however short the trial or slow the machine: enough for a cache that grows as the
// square root of time to pass the allowance.
constexpr std::size_t kFewestSteps = 512;
constexpr std::size_t kStepsPerStreak = 256;

enum class Calls : std::uint8_t { kPlain, kAllocateAsync, kFreeAsync, kRecordStream };
constexpr std::array kCallNames{"allocate and free", "HostAllocateAsync", "FreeAsync", "RecordStream"};

/// One block at every step, always by the same calls. Each flow of an allocator has a bin to itself, so the blocks
/// that it reserves serve no other, and go to an account of its own. On a heap they all share one account.
struct Flow {
  std::size_t account;
  Memory memory;
  bool attached;
  Calls calls;
  int first_thread;
  int threads;
  std::size_t bytes;  // On a heap, the mean.

  [[nodiscard]] std::size_t InFlight() const { return kDepth * static_cast<std::size_t>(threads); }
  [[nodiscard]] bool RunsOn(int thread) const { return thread >= first_thread && thread < first_thread + threads; }
};

void AddFlows(const subjects::Subject& subject, Memory memory, int threads, std::vector<Flow>& flows) {
  std::size_t bytes = std::size_t{1} << subjects::Config().min_bin;
  const auto add = [&](bool attached, int first_thread, int count) {
    for (const Calls calls : {Calls::kPlain, Calls::kAllocateAsync, Calls::kFreeAsync, Calls::kRecordStream}) {
      if (calls != Calls::kPlain && !subject.extended) continue;
      if (calls == Calls::kAllocateAsync && memory == Memory::kDevice) continue;
      flows.push_back({flows.size(), memory, attached, calls, first_thread, count, bytes});
      bytes *= 2;
    }
  };
  add(/*attached=*/false, 0, threads);
  if (!subject.extended) return;
  // One attached stream shares its bins with no other. Streams that look for blocks in each other's caches make them
  // record their events, which hides a stream that would not do so by itself.
  if (threads > 1) add(/*attached=*/true, 1, threads - 1);
  add(/*attached=*/true, 0, 1);
}

/// Gives one allocator's flows one account and one size. However many they are, they then fill many pages.
void ShareHeap(std::vector<Flow>::iterator first, std::vector<Flow>::iterator last) {
  const std::size_t blocks = std::accumulate(first, last, std::size_t{0},
                                             [](std::size_t sum, const Flow& flow) { return sum + flow.InFlight(); });
  for (auto flow = first; flow != last; ++flow) {
    flow->account = first->account;
    flow->bytes = kHeapBytesInFlight / blocks;
  }
}

std::vector<Flow> FlowsFor(const TrialSpec& spec) {
  std::vector<Flow> flows;
  for (const Memory memory : {Memory::kDevice, Memory::kPinned}) {
    if (memory == Memory::kPinned && !spec.subject->has_pinned) continue;
    const auto first = static_cast<std::ptrdiff_t>(flows.size());
    AddFlows(*spec.subject, memory, spec.threads, flows);
    if (spec.heap) ShareHeap(flows.begin() + first, flows.end());
  }
  return flows;
}

/// The footprint of each account, with nothing reserved yet.
std::map<std::size_t, Footprint> AccountsOf(const std::vector<Flow>& flows) {
  std::map<std::size_t, Footprint> accounts;
  for (const Flow& flow : flows) {
    const Footprint own{ToString(flow.memory), flow.attached ? "attached" : "plain",
                        kCallNames.at(static_cast<std::size_t>(flow.calls)), flow.bytes, flow.InFlight()};
    const auto [entry, is_new] = accounts.emplace(flow.account, own);
    if (!is_new)
      entry->second = {own.memory, "both", "all calls", own.block_bytes, entry->second.in_flight + own.in_flight};
  }
  return accounts;
}

/// A stream of one thread's own, and the flows onto it.
class TrailingStream {
 public:
  TrailingStream(Worker& worker, const Lane& borrowed, bool attached, const std::vector<Flow>& flows)
      : worker_(worker), idle_(borrowed), lane_(borrowed), attached_(attached) {
    std::copy_if(flows.begin(), flows.end(), std::back_inserter(flows_),
                 [&](const Flow& flow) { return flow.attached == attached && flow.RunsOn(worker.thread()); });
    worker_.SetDevice(lane_.stream.device);
    worker_.CreateStream(lane_);
    if (attached_) worker_.Attach(lane_.stream);
    for (cudaEvent_t& event : step_ends_) {
      Require(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
    }
  }

  /// A gate would hold the stream back more exactly, but would deadlock with any cudaFree, and with another stream
  /// in the same hardware queue.
  void AwaitRoom() {
    Require(cudaEventSynchronize(step_ends_[steps_ % kDepth]), "waiting for an earlier step");
    if (lane_.report->count != 0) worker_.Synchronize(lane_);
  }

  void Step(std::chrono::microseconds busy_time) {
    std::vector<std::optional<Block>> blocks;
    blocks.reserve(flows_.size());
    for (const Flow& flow : flows_) blocks.push_back(Allocate(flow));
    Order(worker_, idle_, lane_);
    Require(harness::Spin(lane_.stream.handle, busy_time), "launching a kernel");
    for (std::size_t i = 0; i < flows_.size(); ++i) {
      if (const std::optional<Block>& block = blocks[i]) UseAndFree(flows_[i], *block);
    }
    Require(cudaEventRecord(step_ends_[steps_++ % kDepth], lane_.stream.handle), "recording an event");
  }

  /// The flows that cross streams break every streak, so a step alone never shares an event. This takes the size of the
  /// first flow with bins, and so needs no block more.
  void RunStreak() {
    const ReservationMeter::Charge charge(flows_.front().account);
    ReuseInAStreak(worker_, std::size_t{1} << subjects::Config().min_bin, lane_);
  }

  /// Not the destructor's job: after a finding, no CUDA call is safe.
  void TearDown() {
    if (attached_) worker_.Detach(lane_.stream);
    worker_.Synchronize(lane_);
    Require(cudaStreamDestroy(lane_.stream.handle), "destroying a stream");
    for (cudaEvent_t event : step_ends_) Require(cudaEventDestroy(event), "destroying an event");
  }

 private:
  std::optional<Block> Allocate(const Flow& flow) {
    const ReservationMeter::Charge charge(flow.account);
    const std::size_t bytes = worker_.spec().heap ? (flow.bytes / 2) + worker_.random().Below(flow.bytes) : flow.bytes;
    if (flow.calls == Calls::kAllocateAsync) return worker_.AllocatePinnedAsync(bytes, lane_);
    return worker_.Allocate(flow.memory, bytes, flow.calls == Calls::kPlain ? lane_ : idle_);
  }

  void UseAndFree(const Flow& flow, const Block& block) {
    if (flow.calls != Calls::kRecordStream || worker_.RecordStream(block, 0, lane_)) Use(flow, block);
    if (flow.calls == Calls::kFreeAsync) {
      worker_.FreeAsync(block, lane_);
    } else {
      worker_.Free(block);
    }
  }

  void Use(const Flow& flow, const Block& block) {
    if (flow.memory == Memory::kPinned && flow.calls != Calls::kAllocateAsync) {
      Fill(worker_, block, lane_);
      CheckInPlace(worker_, block, lane_);
    } else {
      UseAsScratch(worker_, block, lane_);
    }
  }

  Worker& worker_;
  const Lane idle_;  // Where the blocks that cross streams are allocated.
  Lane lane_;
  const bool attached_;
  std::vector<Flow> flows_;
  std::array<cudaEvent_t, kDepth> step_ends_{};
  std::size_t steps_ = 0;
};

/// Long enough that a stream falls behind a thread that takes `time_to_queue` for a step, on a GPU of any speed.
std::chrono::microseconds BusyTime(std::chrono::steady_clock::duration time_to_queue) {
  constexpr std::chrono::microseconds kShortest{100};
  constexpr std::chrono::microseconds kLongest{1000};
  return std::clamp(std::chrono::duration_cast<std::chrono::microseconds>(2 * time_to_queue), kShortest, kLongest);
}

class Soak final : public WorkloadOfRounds<Plan::kWholeTrial> {
 public:
  void Run(Worker& worker) override {
    const std::vector<Flow> flows = FlowsFor(worker.spec());
    const std::map<std::size_t, Footprint> accounts = AccountsOf(flows);
    const auto [first, second] = worker.BorrowLanes();
    std::vector<TrailingStream> streams{{worker, first, /*attached=*/false, flows}};
    if (worker.spec().subject->extended) streams.emplace_back(worker, second, /*attached=*/true, flows);

    const bool keeps_time = worker.thread() == 0;
    std::chrono::microseconds busy_time = BusyTime({});
    for (std::size_t step = 0; step < (keeps_time ? kFewestSteps : kDepth) || worker.NextRound(); ++step) {
      for (TrailingStream& stream : streams) stream.AwaitRoom();
      const auto start = std::chrono::steady_clock::now();
      for (TrailingStream& stream : streams) stream.Step(busy_time);
      busy_time = BusyTime(std::chrono::steady_clock::now() - start);
      if ((step + 1) % kStepsPerStreak == 0) streams.front().RunStreak();
      if (!keeps_time) continue;
      meter_.Step();
      StopAtCeiling(worker, accounts);
    }
    streams.front().RunStreak();
    for (TrailingStream& stream : streams) stream.TearDown();
  }

  void Finish(Worker& worker) override {
    const std::map<std::size_t, Footprint> accounts = AccountsOf(FlowsFor(worker.spec()));
    for (const auto& [account, load] : accounts) worker.epoch().trial().AddFootprint(Measure(account, load));
    // Blocks that met a fault may rightly pile up for a long time, to be released together.
    const std::size_t allowance = worker.spec().fault_rate > 0 ? kCeiling : kAllowance;
    for (const auto& [account, load] : accounts) CheckLevelledOff(account, load, allowance);
  }

 private:
  Footprint Measure(std::size_t account, Footprint load, std::uint64_t step = UINT64_MAX) {
    load.reserved = meter_.PeakBytes(account, step) / load.block_bytes;
    return load;
  }

  void StopAtCeiling(Worker& worker, const std::map<std::size_t, Footprint>& accounts) {
    for (const auto& [account, load] : accounts) {
      if (Measure(account, load).Ratio() > kCeiling) worker.epoch().trial().Stop();
    }
  }

  // Even a cache that grows as the square root of time gains three tenths of its size in the second half.
  void CheckLevelledOff(std::size_t account, const Footprint& load, std::size_t allowance) {
    const Footprint end = Measure(account, load);
    const std::size_t halfway = Measure(account, load, meter_.steps() / 2).reserved;
    const bool rising = end.reserved - halfway > end.reserved / 10;
    if (end.reserved <= end.in_flight * (rising ? allowance : kCeiling)) return;
    throw Violation(
        {"growth", fmt::format("reserved {} memory keeps rising on {} streams, by {}: {} blocks halfway and "
                               "{} at the end, for {} in flight",
                               end.memory, end.streams, end.calls, halfway, end.reserved, end.in_flight)});
  }

  ReservationMeter meter_;
};

}  // namespace

Scenario SoakScenario() {
  Scenario scenario{"soak", "a fixed amount of work in flight, for which reserved memory must level off",
                    Needs::kDeviceMemory, Make<Soak>};
  scenario.crosses_streams = false;
  return scenario;
}

}  // namespace stress
