#include "tests/proof/pending_work.hpp"

#include <limits>
#include <stdexcept>
#include <string>
#include <utility>

#include "stress/runtime/runtime.hpp"

namespace proof {
namespace {

// Unlike a thread's id, never used twice.
std::uint64_t ThreadSerial() {
  static std::uint64_t threads = 0;  // Only one thread of a proof runs at a time.
  thread_local const std::uint64_t serial = ++threads;
  return serial;
}

}  // namespace

void Must(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("the test's own call gave ") + cudaGetErrorName(error));
}

int CurrentDevice() {
  int device = 0;
  Must(cudaGetDevice(&device));
  return device;
}

void PendingWork::Add(cudaStream_t stream, int device) { lanes_[{stream, 0, 0}] = {device}; }

PendingWork::Lane& PendingWork::LaneOf(cudaStream_t stream) {
  if (!IsDefault(stream)) return lanes_.at({stream, 0, 0});
  const int device = CurrentDevice();
  const LaneKey key{stream, device, stream == cudaStreamPerThread ? ThreadSerial() : 0};
  return lanes_.try_emplace(key, Lane{device}).first->second;
}

Jobs PendingWork::AheadOf(cudaStream_t stream) {
  const Lane& own = LaneOf(stream);
  Jobs ahead = own.ahead;
  if (!IsDefault(stream)) return ahead;
  // The legacy stream is ordered with each per-thread stream of its device, but those not with one another.
  for (const auto& [key, lane] : lanes_) {
    const cudaStream_t other = std::get<0>(key);
    if (IsDefault(other) && other != stream && lane.device == own.device) ahead |= lane.ahead;
  }
  return ahead;
}

Jobs PendingWork::Extend(cudaStream_t stream, Jobs jobs) {
  Lane& lane = LaneOf(stream);
  lane.ahead = AheadOf(stream) | jobs;
  before_device_[lane.device] |= lane.ahead;
  return lane.ahead;
}

Jobs PendingWork::NewJob(std::unique_ptr<harness::Gate> gate) {
  if (gates_.size() == std::numeric_limits<Jobs>::digits) throw std::length_error("too many jobs in one test");
  const Jobs job = Jobs{1} << gates_.size();
  gates_.push_back(std::move(gate));
  unfinished_ |= job;
  return job;
}

Jobs PendingWork::Queue(cudaStream_t stream) {
  const Jobs job = NewJob(std::make_unique<harness::Gate>(stream));
  Extend(stream, job);
  return job;
}

void PendingWork::WaitForEventOf(cudaStream_t later, cudaStream_t earlier) {
  const int current = CurrentDevice();
  cudaEvent_t event = nullptr;
  Must(cudaSetDevice(DeviceOf(earlier)));
  Must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  Must(cudaSetDevice(current));
  Must(cudaEventRecord(event, earlier));
  Must(cudaStreamWaitEvent(later, event, 0));
  Must(cudaEventDestroy(event));
}

void PendingWork::Order(cudaStream_t later, cudaStream_t earlier) {
  WaitForEventOf(later, earlier);
  Extend(later, Extend(earlier, 0));
}

void PendingWork::BeginCapture() {
  graphs_.emplace_back();
  for (auto& [key, lane] : lanes_) lane.ahead_in_graph = 0;
}

Jobs PendingWork::Capture(cudaStream_t stream, bool scratch) {
  Must(harness::Spin(stream, {}));
  const Jobs job = NewJob(nullptr);
  graphs_.back().uses |= job;
  if (!scratch) return job;
  graphs_.back().scratch |= job;
  LaneOf(stream).ahead_in_graph |= job;
  return job;
}

void PendingWork::JoinSet(std::uint64_t set) {
  for (const Graph& graph : graphs_) graphs_.back().borrowable |= graph.set == set ? graph.scratch : 0;
  graphs_.back().set = set;
}

void PendingWork::OrderInGraph(cudaStream_t later, cudaStream_t earlier) {
  WaitForEventOf(later, earlier);
  LaneOf(later).ahead_in_graph |= AheadInGraph(earlier);
}

void PendingWork::NoteDestroyed(std::size_t graph) {
  graphs_.at(graph).destroyed = true;
  FinishEndedGraphs();
}

void PendingWork::FinishEndedGraphs() {
  for (const Graph& graph : graphs_) {
    if (graph.destroyed && (graph.launches & unfinished_) == 0) unfinished_ &= ~graph.uses;
  }
}

void PendingWork::WaitForDevice(int device) { Finish(before_device_[device]); }

void PendingWork::Finish(Jobs jobs) {
  // A GPU may put unrelated streams on one hardware queue, so there no gate may stay closed during a wait.
  if (harness::CurrentRuntime().kind != harness::RuntimeKind::kSimulated) jobs = unfinished_;
  for (std::size_t index = 0; index < gates_.size(); ++index) {
    const Jobs job = Jobs{1} << index;
    if ((jobs & job) == 0 || gates_[index] == nullptr) continue;
    gates_[index].reset();
    unfinished_ &= ~job;
  }
  FinishEndedGraphs();
}

}  // namespace proof
