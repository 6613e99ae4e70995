#include "stress/harness/trial/worker.hpp"

#include <fmt/format.h>

#include <memory>
#include <utility>

namespace stress {
namespace {

std::uint64_t SeedFor(std::uint64_t trial, std::uint64_t epoch, int thread) {
  return Random(Random(trial).Next() + (epoch * kMaxThreads) + static_cast<std::uint64_t>(thread)).Next();
}

std::string NameOf(harness::ContextHandle context) {
  return context != nullptr ? fmt::format("{}", fmt::ptr(context)) : "none";
}

/// A free for a host function to make. That runs on a thread of the driver's, so it has no Worker and cannot throw.
struct IdleFree {
  Trial& trial;
  subjects::Allocator& allocator;
  Block block;
  Party party;

  static void CUDART_CB RunAndDelete(void* errand) {
    const std::unique_ptr<IdleFree> owned(static_cast<IdleFree*>(errand));
    const auto& [trial, allocator, block, party] = *owned;
    trial.tracker().Freeing(block.address(), "FreeIdle in a host function", party);
    const cudaError_t error = allocator.FreeIdle(block.data);
    if (error == cudaSuccess) return;
    const Finding finding("cuda-error",
                          fmt::format("FreeIdle in a host function returned {}", cudaGetErrorName(error)));
    trial.Report(trial.tracker().Explain(finding, block.address()));
  }
};

}  // namespace

Worker::Worker(Epoch& epoch, int thread)
    : epoch_(epoch),
      thread_(thread),
      activity_(epoch.trial().activity(thread)),
      random_(SeedFor(spec().seed, epoch.number(), thread)),
      injector_(epoch, thread, random_.Next()),
      lanes_(epoch.testbed().LanesOf(thread)) {
  this_worker = thread;
  SetDevice(LaneAt(static_cast<std::size_t>(thread)).stream.device);
  SwitchCaptureMode(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed);
}

std::size_t Worker::AnySize(std::size_t low, std::size_t high) {
  constexpr std::size_t kHeapLow = 14;
  constexpr std::size_t kHeapHigh = 23;  // Several pages.
  return spec().heap && random_.OneIn(2) ? random_.UpToPowerOfTwo(kHeapLow, kHeapHigh)
                                         : random_.UpToPowerOfTwo(low, high);
}

Lane& Worker::AnyLaneOn(int device) {
  while (true) {
    if (Lane& lane = AnyLane(); lane.stream.device == device) return lane;
  }
}

std::array<Lane, 2> Worker::BorrowLanes() {
  const Lane& first = AnyLane();
  const Lane* second = &first;
  while (second == &first) second = &AnyLaneOn(first.stream.device);
  return {first, *second};
}

void Worker::CreateStream(Lane& lane) {
  Require(cudaStreamCreateWithFlags(&lane.stream.handle, cudaStreamNonBlocking), "creating a stream");
  lane.stream.number = epoch_.trial().NewStreamNumber();
  epoch_.trial().streams().NoteHandle(lane.stream);
}

void Worker::SetDevice(int device) {
  if (std::exchange(device_, device) != device) Require(cudaSetDevice(device), "selecting a device");
}

void Worker::SetContext(harness::ContextHandle context) {
  pushed_context_.reset();
  harness::ClearCurrentContext();
  if (context != nullptr) pushed_context_.emplace(context);
}

std::string Worker::DescribeSwitch(harness::ContextHandle before) const {
  const harness::ContextHandle after = harness::CurrentContext();
  int device = -1;
  Require(cudaGetDevice(&device), "asking for the current device");
  if (device != device_) return fmt::format("device from {} to {}", device_, device);
  return after != before ? fmt::format("context from {} to {}", NameOf(before), NameOf(after)) : "";
}

// The harness's own waits would ruin other threads' captures, so they run in relaxed mode. The allocator is called in
// global mode, as a program would call it.
bool Worker::SwitchCaptureMode(cudaStreamCaptureMode expected, cudaStreamCaptureMode mode) {
  if (!epoch_.plan().captures) return true;
  Require(cudaThreadExchangeStreamCaptureMode(&mode), "changing the capture mode");
  return mode == expected;
}

void Worker::Throw(Finding finding, std::uintptr_t block, const Stream& stream) {
  finding.parties = {PartyOn(stream)};
  throw Violation(tracker().Explain(std::move(finding), block));
}

template <typename Call>
cudaError_t Worker::Invoke(const char* operation, std::uintptr_t block, const Stream& stream, Faults faults,
                           const Call& call) {
  const harness::ContextHandle context = harness::CurrentContext();
  activity_.Enter({operation, block, stream.number, stream.device});
  SwitchCaptureMode(cudaStreamCaptureModeRelaxed, cudaStreamCaptureModeGlobal);
  injector_.Begin(faults == Faults::kAllowed);
  const cudaError_t error = call();
  const FaultInjector::Observed observed = injector_.End();
  const bool kept_mode = SwitchCaptureMode(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed);
  activity_.Leave();

  if (!kept_mode && !observed.injected) {
    Throw({"contract", fmt::format("{} changed the thread's capture mode", operation)}, block, stream);
  }
  if (faults == Faults::kNoCudaCall && observed.called_cuda) {
    Throw({"contract", fmt::format("{} made a CUDA call", operation)}, block, stream);
  }
  const bool excused = observed.injected || (observed.out_of_memory && error == cudaErrorMemoryAllocation);
  if (error != cudaSuccess && !excused) {
    Throw({"cuda-error", fmt::format("{} returned {}", operation, cudaGetErrorName(error))}, block, stream);
  }
  if (excused) cudaGetLastError();  // Or the next kernel launch would be blamed.

  if (const std::string change = DescribeSwitch(context); !change.empty()) {
    // The injected failure may have been that of the very call that switches back.
    if (!observed.injected)
      Throw({"contract", fmt::format("{} changed the current {}", operation, change)}, block, stream);
    Require(cudaSetDevice(device_), "selecting a device");
    SetContext(context);
  }
  return error;
}

template <typename Call>
std::optional<Block> Worker::Obtain(Memory memory, std::size_t bytes, const Stream& stream, const Call& call) {
  SetDevice(stream.device);
  void* data = this;  // Not null, so that a failure which leaves it alone shows.
  const cudaError_t error = Invoke("allocate", 0, stream, Faults::kAllowed, [&] { return call(&data); });
  if ((error == cudaSuccess) == (data == nullptr)) {
    Throw({"contract", fmt::format("allocate returned {} and a pointer that is {}", cudaGetErrorName(error),
                                   data == nullptr ? "null" : "not null")},
          0, stream);
  }
  if (error != cudaSuccess) {
    if (error == cudaErrorMemoryAllocation) activity_.Add(kOutOfMemory);
    return std::nullopt;
  }

  Block block{data, bytes, memory, stream, MakeStamp(PartyOn(stream), activity_.Get(kAllocations))};
  block.seam = Track(block.address(), bytes, stream, block.stamp).seam;
  return block;
}

Reuse Worker::Track(std::uintptr_t address, std::size_t bytes, const Stream& stream, std::uint64_t stamp) {
  activity_.Add(kAllocations);
  const Reuse reuse = tracker().Allocated(address, bytes, PartyOn(stream), stamp);
  if (reuse.previous && reuse.previous->stream != stream.number) activity_.Add(kCrossStream);
  if (reuse.previous && reuse.previous->device != stream.device) {
    activity_.Add(kCrossDevice);
    epoch_.trial().streams().NoteMigration(reuse.previous->device, stream.device);
  }
  if (reuse.recut) activity_.Add(kRecut);
  if (reuse.borrowed) {
    activity_.Add(reuse.by_body ? kBetweenBodies : kWithinSet);
  } else if (reuse.previous && reuse.previous->graph != 0) {
    activity_.Add(reuse.previous->graph == stream.graph ? kWithinCapture : kAfterGraph);
  }
  return reuse;
}

std::optional<Block> Worker::Allocate(Memory memory, std::size_t bytes, const Lane& lane) {
  return Obtain(memory, bytes, lane.stream,
                [&](void** data) { return epoch_.allocator(memory).Allocate(data, bytes, lane.stream.handle); });
}

std::optional<Block> Worker::AllocatePinnedAsync(std::size_t bytes, const Lane& lane) {
  return Obtain(Memory::kPinned, bytes, lane.stream, [&](void** data) {
    return epoch_.allocator(Memory::kPinned).AllocateAsync(data, bytes, lane.stream.handle);
  });
}

void Worker::Free(const Block& block) {
  const bool name_device = block.stream.device != device_ || random_.OneIn(2);
  const int device = name_device ? block.stream.device : subjects::kCurrentDevice;
  tracker().Freeing(block.address(), "free", PartyOn(block.stream));
  Invoke("free", block.address(), block.stream, Faults::kAllowed,
         [&] { return epoch_.allocator(block.memory).Free(device, block.data); });
  activity_.Add(kFrees);
}

void Worker::FreeAsync(const Block& block, const Lane& lane) {
  tracker().Freeing(block.address(), "FreeAsync", PartyOn(lane.stream));
  Invoke("FreeAsync", block.address(), lane.stream, Faults::kAllowed,
         [&] { return epoch_.allocator(block.memory).FreeAsync(block.data, lane.stream.handle); });
  activity_.Add(kFrees);
}

void Worker::FreeIdle(const Block& block) {
  tracker().Freeing(block.address(), "FreeIdle", PartyOn(block.stream));
  Invoke("FreeIdle", block.address(), block.stream, Faults::kNoCudaCall,
         [&] { return epoch_.allocator(block.memory).FreeIdle(block.data); });
  activity_.Add(kFrees);
  activity_.Add(kIdleFrees);
}

void Worker::FreeInHostFunction(const Block& block, Lane& lane) {
  auto* errand = new IdleFree{epoch_.trial(), epoch_.allocator(block.memory), block, PartyOn(block.stream)};
  SetDevice(lane.stream.device);
  lane.busy = true;
  Require(cudaLaunchHostFunc(lane.stream.handle, IdleFree::RunAndDelete, errand), "queueing a host function");
  activity_.Add(kFrees);
  activity_.Add(kIdleFrees);
}

bool Worker::RecordStream(const Block& block, std::size_t offset, const Lane& lane) {
  tracker().Note(block.address(), "RecordStream", PartyOn(lane.stream));
  const cudaError_t error = Invoke("RecordStream", block.address(), lane.stream, Faults::kAllowed, [&] {
    return epoch_.allocator(block.memory).RecordStream(static_cast<char*>(block.data) + offset, lane.stream.handle);
  });
  return error == cudaSuccess;
}

// Attaching and detaching are never failed: the scenario could not know whether its stream may be destroyed.
void Worker::Attach(const Stream& stream) {
  for (const Memory memory : epoch_.memories()) {
    Invoke("AttachStream", 0, stream, Faults::kNever,
           [&] { return epoch_.allocator(memory).AttachStream(stream.handle); });
  }
}

void Worker::Detach(const Stream& stream) {
  for (const Memory memory : epoch_.memories()) {
    Invoke("DetachStream", 0, stream, Faults::kNever,
           [&] { return epoch_.allocator(memory).DetachStream(stream.handle); });
  }
}

void Worker::FreeAllCached(Memory memory, Faults faults) {
  Invoke("FreeAllCached", 0, {nullptr, device_}, faults, [&] { return epoch_.allocator(memory).FreeAllCached(); });
}

void Worker::SetMaxCachedBytes(Memory memory, std::size_t bytes) {
  Invoke("SetMaxCachedBytes", 0, {nullptr, device_}, Faults::kAllowed,
         [&] { return epoch_.allocator(memory).SetMaxCachedBytes(bytes); });
}

void Worker::JoinGraphSet(const Lane& lane, std::uint64_t set) {
  Invoke("JoinGraphSet", 0, lane.stream, Faults::kAllowed,
         [&] { return spec().subject->join_graph_set(epoch_.allocator(Memory::kDevice), lane.stream.handle, set); });
}

void Worker::Trim(Memory memory, std::size_t keep_bytes) {
  Invoke("Trim", 0, {nullptr, device_}, Faults::kAllowed, [&] { return epoch_.allocator(memory).Trim(keep_bytes); });
}

void Worker::GetStatistics(Memory memory) {
  Invoke("GetStatistics", 0, {nullptr, device_}, Faults::kAllowed, [&] {
    epoch_.allocator(memory).Measure();
    return cudaSuccess;
  });
}

void Worker::Synchronize(Lane& lane) {
  SetDevice(lane.stream.device);
  if (const cudaError_t error = cudaStreamSynchronize(lane.stream.handle); error != cudaSuccess) {
    Throw({"cuda-error", fmt::format("a stream's work failed with {}", cudaGetErrorName(error))}, 0, lane.stream);
  }
  ReadReport(lane);
}

void Worker::SynchronizeAll() {
  for (Lane& lane : lanes_) {
    if (lane.busy) Synchronize(lane);
  }
}

void Worker::SynchronizeEveryThread() {
  for (int device = 0; device < epoch_.testbed().devices(); ++device) {
    SetDevice(device);
    Require(cudaDeviceSynchronize(), "waiting for a device's work");
  }
  for (int thread = 0; thread < spec().threads; ++thread) {
    for (Lane& lane : epoch_.testbed().LanesOf(thread)) ReadReport(lane);
  }
}

void Worker::ReadReport(Lane& lane) {
  lane.busy = false;
  if (lane.report->count != 0) ThrowCorruption(*lane.report);
}

void Worker::ThrowCorruption(const harness::Mismatch& mismatch) {
  const std::optional<Party> owner = WriterOf(mismatch.expected);
  const std::optional<Party> intruder = WriterOf(mismatch.found);
  Finding finding("corruption", fmt::format("a block changed while in use: {} wrote {:#x} and read back {:#x}",
                                            owner ? ToString(*owner) : "its owner", mismatch.expected, mismatch.found));
  if (owner) finding.parties.push_back(*owner);
  if (intruder) {
    finding.message += ", the stamp of " + ToString(*intruder);
    finding.parties.push_back(*intruder);
  }
  finding.shared_handle = owner && intruder && epoch_.trial().streams().SharedHandle(owner->stream, intruder->stream);
  const auto copy = copied_.find(mismatch.expected);
  throw Violation(tracker().Explain(std::move(finding), copy != copied_.end() ? copy->second : mismatch.address));
}

}  // namespace stress
