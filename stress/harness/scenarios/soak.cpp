// One pair of allocators serves the whole trial, with a fixed amount of work in flight, so reserved memory must level
// off. Each thread feeds a plain and an attached stream, which both trail it by kDepth steps.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iterator>
#include <optional>
#include <vector>

#include "stress/harness/scenarios/catalogue.hpp"
#include "stress/harness/trial/contents.hpp"
#include "stress/harness/trial/reservation_meter.hpp"

namespace stress {
namespace {

constexpr std::size_t kDepth = 8;

// As multiples of the blocks in flight. Up to the first a cache may warm up as slowly as it likes. Past the second it
// is growing whatever its pace, and the trial ends before the machine's memory does.
constexpr std::size_t kAllowance = 4;
constexpr std::size_t kCeiling = 64;
// Thread 0 takes this many steps however short the trial or slow the machine: enough for a cache that grows as the
// square root of time to pass the allowance.
constexpr std::size_t kFewestSteps = 512;

enum class Calls : std::uint8_t { kPlain, kAllocateAsync, kFreeAsync, kRecordStream };
constexpr std::array kCallNames{"allocate and free", "HostAllocateAsync", "FreeAsync", "RecordStream"};

/// One block at every step, always by the same calls. Each flow of an allocator has a bin to itself, so the blocks
/// that it reserves serve no other.
struct Flow {
  std::size_t number;
  Memory memory;
  bool attached;
  Calls calls;
  int first_thread;
  int threads;
  std::size_t bytes;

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

std::vector<Flow> FlowsFor(const TrialSpec& spec) {
  std::vector<Flow> flows;
  AddFlows(*spec.subject, Memory::kDevice, spec.threads, flows);
  if (spec.subject->has_pinned) AddFlows(*spec.subject, Memory::kPinned, spec.threads, flows);
  return flows;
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

  /// Not the destructor's job: after a finding, no CUDA call is safe.
  void TearDown() {
    if (attached_) worker_.Detach(lane_.stream);
    worker_.Synchronize(lane_);
    Require(cudaStreamDestroy(lane_.stream.handle), "destroying a stream");
    for (cudaEvent_t event : step_ends_) Require(cudaEventDestroy(event), "destroying an event");
  }

 private:
  std::optional<Block> Allocate(const Flow& flow) {
    const ReservationMeter::Charge charge(flow.number);
    if (flow.calls == Calls::kAllocateAsync) return worker_.AllocatePinnedAsync(flow.bytes, lane_);
    return worker_.Allocate(flow.memory, flow.bytes, flow.calls == Calls::kPlain ? lane_ : idle_);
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

class Soak final : public Workload {
 public:
  [[nodiscard]] Plan PlanEpoch(std::uint64_t /*epoch*/) const override {
    Plan plan;
    plan.rounds = Plan::kWholeTrial;
    return plan;
  }

  void Run(Worker& worker) override {
    const std::vector<Flow> flows = FlowsFor(worker.spec());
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
      if (!keeps_time) continue;
      meter_.Step();
      StopAtCeiling(worker, flows);
    }
    for (TrailingStream& stream : streams) stream.TearDown();
  }

  void Finish(Worker& worker) override {
    const std::vector<Flow> flows = FlowsFor(worker.spec());
    for (const Flow& flow : flows) worker.epoch().trial().AddFootprint(Measure(flow));
    // Blocks that met a fault may rightly pile up for a long time, to be released together.
    const std::size_t allowance = worker.spec().fault_rate > 0 ? kCeiling : kAllowance;
    for (const Flow& flow : flows) CheckLevelledOff(flow, allowance);
  }

 private:
  Footprint Measure(const Flow& flow) {
    return {ToString(flow.memory),
            flow.attached ? "attached" : "plain",
            kCallNames.at(static_cast<std::size_t>(flow.calls)),
            flow.bytes,
            kDepth * static_cast<std::size_t>(flow.threads),
            meter_.PeakBytes(flow.number) / flow.bytes};
  }

  void StopAtCeiling(Worker& worker, const std::vector<Flow>& flows) {
    for (const Flow& flow : flows) {
      if (Measure(flow).Ratio() > kCeiling) worker.epoch().trial().Stop();
    }
  }

  // Even a cache that grows as the square root of time gains three tenths of its size in the second half.
  void CheckLevelledOff(const Flow& flow, std::size_t allowance) {
    const Footprint end = Measure(flow);
    const std::size_t halfway = meter_.PeakBytes(flow.number, meter_.steps() / 2) / flow.bytes;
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
