#include "tests/differential/execution.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <future>
#include <map>
#include <stdexcept>

#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/runtime.hpp"
#include "stress/runtime/work.hpp"
#include "stress/runtime/yielding_gates.hpp"
#include "tests/differential/thread.hpp"

namespace differential {
namespace {

constexpr std::uintptr_t kAlignment = 256;  // As cudaMalloc promises.

// For the test's own calls, which no allocator can make fail.
void Must(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorName(error));
}

int DeviceNow() {
  int device = 0;
  Must(cudaGetDevice(&device));
  return device;
}

// A thread that needs no other device keeps having no context, as a new thread does.
void MakeCurrent(int device) {
  if (DeviceNow() != device) Must(cudaSetDevice(device));
}

void OrderAfter(cudaStream_t stream, cudaStream_t earlier) {
  cudaEvent_t event = nullptr;
  Must(cudaEventCreate(&event));
  Must(cudaEventRecord(event, earlier));
  Must(cudaStreamWaitEvent(stream, event, cudaEventWaitDefault));
  Must(cudaEventDestroy(event));
}

// A gate on a stream of its own, so that a query of that stream tells whether it is open.
class WatchedGate {
 public:
  WatchedGate() { Must(cudaStreamCreateWithFlags(&own_, cudaStreamNonBlocking)); }
  ~WatchedGate() { cudaStreamDestroy(own_); }

  void Hold(cudaStream_t stream) {
    gate_.emplace(own_);
    OrderAfter(stream, own_);
  }
  void Open() {
    if (gate_) gate_->Open();
  }
  [[nodiscard]] bool HasOpened() const { return gate_ && cudaStreamQuery(own_) == cudaSuccess; }

 private:
  cudaStream_t own_ = nullptr;
  std::optional<harness::Gate> gate_;
};

// One thread runs at a time, so nothing here needs a lock.
class Execution final : harness::Interceptor {
 public:
  Execution(const Program& program, const Subject& subject) : program_(program), subject_(subject) {}

  Outcome Run() {
    Start();
    while (!Stopped()) RunNextThread();
    Finish();
    return outcome_;
  }

 private:
  struct Block {
    Execution* execution;
    int name;
    void* pointer;
    std::size_t bytes;
    bool live = true;
    bool touched = false;  // Whether any of its work has run.

    [[nodiscard]] std::uintptr_t Start() const { return reinterpret_cast<std::uintptr_t>(pointer); }
    [[nodiscard]] bool Overlaps(const Block& other) const {
      return std::max(Start(), other.Start()) < std::min(Start() + bytes, other.Start() + other.bytes);
    }
  };

  void After(const harness::Call& call, cudaError_t /*result*/) override {
    record_.released = record_.released || call.name == "cudaFree";
    record_.recorded = record_.recorded || call.name == "cudaEventRecord";
  }

  [[nodiscard]] bool Stopped() const { return outcome_.fault || outcome_.steps.size() == program_.steps.size(); }
  [[nodiscard]] const Step& NextStep() const { return program_.steps[outcome_.steps.size()]; }

  void Report(Harm harm, std::string what) {
    if (!outcome_.fault) outcome_.fault = {harm, outcome_.steps.size(), std::move(what)};
  }

  void ReportViolations() {
    for (const std::string& violation : harness::TakeViolations()) {
      const auto has = [&](const char* words) { return violation.find(words) != std::string::npos; };
      const Harm other = has("destroyed stream") ? Harm::kDeadStream : Harm::kMisuse;
      // Without the address, which differs from run to run.
      Report(has("released memory") ? Harm::kReleasedMemory : other, violation.substr(0, violation.find(" (")));
    }
  }

  void Start() {
    // Made now, since later they would take the handles of destroyed streams and hide the use of those.
    for (const Step& step : program_.steps) {
      if (step.action != Action::kGate) continue;
      MakeCurrent(step.device);
      gates_.try_emplace(step.gate);
    }
    Must(cudaMallocHost(&mismatch_, sizeof(harness::Mismatch)));
    if (subject_.heap) setenv("CACHING_ALLOCATOR_OPTIONS", "heap=1", /*replace=*/1);
    allocator_ = subject_.make(program_.settings);
    unsetenv("CACHING_ALLOCATOR_OPTIONS");
  }

  void Finish() {
    allocator_.reset();
    for (auto gate = gates_.rbegin(); gate != gates_.rend(); ++gate) gate->second.Open();
    gates_.clear();
    threads_.clear();
    Must(cudaFreeHost(mismatch_));
    ReportViolations();
    const harness::Resources left = harness::OutstandingResources();
    const std::size_t memory = left.device_blocks + left.pinned_blocks + left.reservations;
    if (memory + left.events != 0 || left.streams != streams_.size()) {
      Report(Harm::kLeak, fmt::format("{} pieces of memory, {} events and {} streams are left", memory, left.events,
                                      left.streams - streams_.size()));
    }
  }

  void RunNextThread() {
    const int thread = NextStep().thread;
    const auto run = [&] {
      while (!Stopped() && NextStep().thread == thread && NextStep().action != Action::kExit) Take(NextStep());
    };
    if (NextStep().action == Action::kExit) {
      threads_.erase(thread);
      outcome_.steps.push_back({record_.open});
    } else if (thread == 0) {
      run();
    } else {
      threads_[thread].Run(run);
    }
  }

  void Take(const Step& step) {
    record_ = {record_.open};
    MakeCurrent(CurrentDevice(step));
    const cudaError_t error = Act(step);
    ReportViolations();
    if (error != cudaSuccess) Report(Harm::kError, fmt::format("the call returned {}", cudaGetErrorName(error)));
    if (const cudaError_t left = cudaGetLastError(); left != cudaSuccess) {
      Report(Harm::kError, fmt::format("the call left {} behind", cudaGetErrorName(left)));
    }
    if (DeviceNow() != CurrentDevice(step)) Report(Harm::kError, "the call changed the current device");
    if (step.action != Action::kUse) NoteOpenGates();
    outcome_.steps.push_back(record_);
  }

  void NoteOpenGates() {
    for (const auto& [name, gate] : gates_) {
      auto open = record_.open[static_cast<std::size_t>(name)];
      open = open || gate.HasOpened();
    }
  }

  [[nodiscard]] cudaStream_t HandleOf(int stream) const {
    if (stream == kNullStream) return nullptr;
    if (stream == kLegacyStream) return cudaStreamLegacy;
    return stream == kPerThreadStream ? cudaStreamPerThread : streams_.at(stream);
  }

  // Only the allocator is compiled both ways, so the program's own calls spell the null stream out.
  [[nodiscard]] cudaStream_t OwnHandleOf(int stream) const { return HandleOf(Resolved(program_.settings, stream)); }

  static std::optional<int> NamedDevice(const Step& step) {
    return step.device_is == DeviceIs::kCurrent ? std::nullopt : std::optional(step.device);
  }

  Block& BlockOf(const Step& step) {
    return *std::find_if(blocks_.begin(), blocks_.end(), [&](const Block& block) { return block.name == step.block; });
  }

  cudaError_t Act(const Step& step) {
    switch (step.action) {
      case Action::kAllocate:
        return Allocate(step);
      case Action::kFree:
        return Free(step);
      case Action::kRepeat:
        return Repeat(step);
      case Action::kFlush:
        return allocator_->Flush();
      case Action::kSetCap:
        return allocator_->SetCap(step.bytes);
      case Action::kUse:
        return Use(BlockOf(step), OwnHandleOf(step.stream));
      case Action::kGate:
        gates_.at(step.gate).Hold(OwnHandleOf(step.stream));
        break;
      case Action::kOpen:
        gates_.at(step.gate).Open();
        break;
      case Action::kOrder:
        OrderAfter(OwnHandleOf(step.stream), OwnHandleOf(step.earlier));
        break;
      case Action::kSynchronize:
        return cudaStreamSynchronize(OwnHandleOf(step.stream));
      case Action::kSynchronizeDevice:
        return cudaDeviceSynchronize();
      case Action::kCreateBlocking:
        return cudaStreamCreate(&streams_[step.stream]);
      case Action::kCreateNonBlocking:
        return cudaStreamCreateWithFlags(&streams_[step.stream], cudaStreamNonBlocking);
      case Action::kDestroy:
        return cudaStreamDestroy(streams_.extract(step.stream).mapped());
      case Action::kExit:
        break;
    }
    return cudaSuccess;
  }

  cudaError_t Allocate(const Step& step) {
    Block block{this, step.block, nullptr, step.bytes};
    const cudaError_t error =
        allocator_->Allocate(NamedDevice(step), &block.pointer, step.bytes, HandleOf(step.stream));
    if (error != cudaSuccess) return error;
    if (block.pointer == nullptr || block.Start() % kAlignment != 0) Report(Harm::kError, "a null or misaligned block");
    for (const Block& older : blocks_) {
      if (!older.Overlaps(block)) continue;
      record_.reused = true;
      if (older.live) Report(Harm::kWrongData, fmt::format("b{} overlaps the live b{}", block.name, older.name));
    }
    blocks_.push_back(block);
    return cudaSuccess;
  }

  cudaError_t Free(const Step& step) {
    const harness::ScopedInterceptor watch(*this);
    Block& block = BlockOf(step);
    block.live = false;
    return allocator_->Free(NamedDevice(step), block.pointer);
  }

  cudaError_t Repeat(const Step& step) {
    cudaError_t error = cudaSuccess;
    for (int pair = 0; pair < kRepeats && error == cudaSuccess; ++pair) {
      void* block = nullptr;
      error = allocator_->Allocate(NamedDevice(step), &block, step.bytes, HandleOf(step.stream));
      if (error == cudaSuccess) error = allocator_->Free(NamedDevice(step), block);
    }
    return error;
  }

  // Writing megabytes would take all of the test's time. So the kernel is a check that stops at the first word, for
  // which the simulator still wants the whole block allocated, and Touch works out what writing would have done.
  cudaError_t Use(Block& block, cudaStream_t stream) {
    const cudaError_t error =
        harness::Check(stream, block.pointer, block.bytes, /*stamp=*/1, static_cast<harness::Mismatch*>(mismatch_));
    const auto touch = [](void* used) { static_cast<Block*>(used)->execution->Touch(*static_cast<Block*>(used)); };
    return error != cudaSuccess ? error : cudaLaunchHostFunc(stream, touch, &block);
  }

  void Touch(Block& block) {
    block.touched = true;
    for (auto newer = blocks_.rbegin(); &*newer != &block; ++newer) {
      if (!newer->touched || !newer->Overlaps(block)) continue;
      Report(Harm::kWrongData, fmt::format("work on b{} ran after b{} had overwritten it", block.name, newer->name));
    }
  }

  const Program& program_;
  const Subject& subject_;
  Outcome outcome_;
  StepRecord record_;  // Of the step in progress.
  void* mismatch_ = nullptr;
  std::deque<Block> blocks_;  // Oldest first, freed ones too.
  std::map<int, cudaStream_t> streams_;
  std::map<int, WatchedGate> gates_;
  std::map<int, Thread> threads_;  // But for thread 0, which calls Run.
  std::unique_ptr<Allocator> allocator_;
};

}  // namespace

Subject Cub() {
  return {"CUB", [](const Settings& settings) {
            return settings.per_thread_build ? MakeCubPerThread(settings) : MakeCub(settings);
          }};
}

Subject Overlay(bool heap) {
  const auto make = [](const Settings& settings) {
    return settings.per_thread_build ? MakeOverlayPerThread(settings) : MakeOverlay(settings);
  };
  return {heap ? "the overlay with heap=1" : "the overlay", make, heap};
}

Outcome Execute(const Program& program, const Subject& subject) {
  harness::StartRuntime({harness::RuntimeKind::kSimulated, kDevices});
  const harness::ScopedYieldingGates yielding;
  // On a new thread, so that no thread-local state comes over from the run before.
  return std::async(std::launch::async, [&] { return Execution(program, subject).Run(); }).get();
}

}  // namespace differential
