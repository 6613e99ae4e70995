#include "tests/proof/fixture.hpp"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "stress/runtime/contexts.hpp"
#include "stress/runtime/mapping.hpp"

namespace proof {
namespace {

cudaStreamCaptureMode CaptureMode() {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  Must(cudaThreadExchangeStreamCaptureMode(&mode));
  cudaStreamCaptureMode restored = mode;
  Must(cudaThreadExchangeStreamCaptureMode(&restored));
  return mode;
}

class OnDevice {
 public:
  explicit OnDevice(int device) { Must(cudaSetDevice(device)); }
  ~OnDevice() { static_cast<void>(cudaSetDevice(previous_)); }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int previous_ = CurrentDevice();
};

}  // namespace

Options FixtureOptions() {
  Options options;
  options.bin_growth = 2;
  options.min_bin = 9;
  options.max_bin = 10;
  options.max_cached_bytes = 32 * kLarge;
  options.max_total_bytes = 64 * kLarge;
  options.decay_ms = caching_allocator::kNever;  // Every sleep moves the proof's clock far on.
  options.growth_pause_us = 0;                   // Its repeated looks would multiply the schedules of every case.
  return options;
}

std::size_t Fixture::LimitBytes(std::size_t units) const {
  return variant_.IsHeap() ? (units * variant_.unit + kPageBytes - 1) / kPageBytes * kPageBytes : units;
}

Options Fixture::Adapt(Options options) {
  options.heap = variant_.IsHeap();
  options.max_cached_bytes *= unit_;
  options.max_total_bytes = LimitBytes(options.max_total_bytes);
  // No script gives the allocator cause to log.
  options.log = [this](const char* /*line*/) {
    const Backstage backstage;
    checker_.Note("the allocator raised a false alarm");
  };
  return options;
}

// Poison touches every byte, so its blocks stay small.
Fixture::Fixture(const Variant& variant, const Options& options)
    : variant_(variant),
      unit_(options.poison ? 1 : variant.unit),
      options_(Adapt(options)),
      allocator_(subjects::MakeHardened(variant.memory, options_)) {
  using harness::MappingSupport;
  harness::LimitMapping(variant.source == Source::kSegments ? MappingSupport::kNone : MappingSupport::kFull);
  if (options_.heap) checker_.AllowPause(std::chrono::microseconds(options_.growth_pause_us));
  // Every run then starts at the same point of a second, and with this thread's earlier pauses repaid.
  AdvanceStageTime(std::chrono::seconds(10) - (StageTime().time_since_epoch() % std::chrono::seconds(1)));
  MakeStreams();
}

Fixture::Fixture(const Variant& variant, std::unique_ptr<subjects::Allocator> allocator)
    : variant_(variant), allocator_(std::move(allocator)) {
  MakeStreams();
}

void Fixture::MakeStreams() {
  a = NewStream(0);
  b = NewStream(0);
  far = NewStream(far_device);
  if (!variant_.attached) return;
  for (const cudaStream_t stream : streams_) Attach(stream);
}

void Fixture::BeginStep(const char* what, const void* block, cudaStream_t stream) {
  checker_.BeforeStep();
  checker_.Log().Add(what, block, stream);
}

// --- The allocator's operations.

// Thread-local objects end in reverse order: first the allocator's, then the stage, and then the checker's.
void Fixture::RunUntilThreadExits(void (*script)(Fixture&)) {
  checker_.CallReturned();
  thread_local std::optional<Onstage> stage_of_exit;
  script(*this);
  InvariantChecker::CallBegins(Promise::kNoWait);
  stage_of_exit.emplace(checker_);
}

cudaError_t Fixture::Call(const char* name, const std::function<cudaError_t()>& call, Promise promise) {
  const int device = CurrentDevice();
  const harness::ContextHandle context = harness::CurrentContext();
  cudaError_t error = cudaSuccess;
  InvariantChecker::CallBegins(promise);
  {
    const Onstage onstage(checker_);
    error = call();
  }
  checker_.CallReturned();
  const auto note = [&](const std::string& problem) { checker_.Note(name + problem); };
  const bool excused = checker_.IsMeddling() || (may_run_out_ && error == cudaErrorMemoryAllocation);
  if (error != cudaSuccess && !excused) note(std::string(" failed with ") + cudaGetErrorName(error));
  if (cudaGetLastError() != cudaSuccess && error == cudaSuccess) note(" succeeded, but left a last error");
  if (CurrentDevice() != device || harness::CurrentContext() != context) {
    note(" changed the current context");
    Must(cudaSetDevice(device));
  }
  if (CaptureMode() != cudaStreamCaptureModeGlobal) GiveUp("a call changed the thread's capture mode");
  return error;
}

// The hard limit cannot be seen at work, so an allocation is excused whenever it comes anywhere near.
Promise Fixture::PromiseOfAllocation(std::size_t bytes) const {
  if (options_.heap) bytes += kPageBytes;
  for (const auto& [start, extent] : checker_.Map().Extents()) bytes += extent.range.bytes;
  const bool may_wait = options_.wait_for_pending || options_.poison || bytes >= options_.max_total_bytes / 2;
  return is_product_ && !may_wait ? Promise::kNoWait : Promise::kNothing;
}

void* Fixture::Obtain(int device, std::size_t bytes, cudaStream_t stream, bool in_order,
                      const std::function<cudaError_t(void**)>& allocate) {
  void* block = &block;
  if (Call("an allocation", [&] { return allocate(&block); }, PromiseOfAllocation(bytes)) != cudaSuccess) {
    if (block != nullptr) checker_.Note("a failed allocation did not set the pointer to null");
    return nullptr;
  }
  if (IsCapturing(stream)) {
    // The CPU fills pinned memory once, during the capture, whichever call it came from.
    checker_.Allocated(block, bytes, device, IsPinned() ? 0 : work_.AheadInGraph(stream));
    scratch_.insert(block);
  } else {
    checker_.Allocated(block, bytes, device, in_order ? work_.AheadOf(stream) : 0);
    scratch_.erase(block);
  }
  return block;
}

void* Fixture::AllocateOnOwnDevice(cudaStream_t stream, std::size_t bytes, bool async) {
  const Backstage backstage;
  BeginStep(async ? "AllocateAsync" : "Allocate", nullptr, stream);
  const int device = work_.DeviceOf(stream);
  const OnDevice on_device(device);
  return Obtain(device, bytes, stream, async || !IsPinned(), [&](void** block) {
    return async ? allocator_->AllocateAsync(block, bytes, stream) : allocator_->Allocate(block, bytes, stream);
  });
}

void* Fixture::Allocate(cudaStream_t stream, std::size_t units) {
  return AllocateOnOwnDevice(stream, units * unit_, false);
}

void* Fixture::AllocateAsync(cudaStream_t stream, std::size_t units) {
  return AllocateOnOwnDevice(stream, units * unit_, true);
}

void* Fixture::AllocateOn(int device, cudaStream_t stream) {
  const Backstage backstage;
  BeginStep("AllocateOn", nullptr, stream);
  const std::size_t bytes = kSmall * unit_;
  return Obtain(device, bytes, stream, !IsPinned(),
                [&](void** block) { return allocator_->AllocateOn(device, block, bytes, stream); });
}

void Fixture::Free(void* block) {
  if (block == nullptr) return;
  const Backstage backstage;
  BeginStep("Free", block);
  const int device = checker_.Map().Blocks().at(block).device;
  checker_.Freeing(block);
  Call("a free", [&] { return allocator_->Free(device, block); });
}

void Fixture::FreeAsync(void* block, cudaStream_t stream) {
  if (block == nullptr) return;
  const Backstage backstage;
  BeginStep("FreeAsync", block, stream);
  checker_.Freeing(block);
  Call("FreeAsync", [&] { return allocator_->FreeAsync(block, stream); });
}

void Fixture::FreeIdle(void* block) {
  if (block == nullptr) return;
  const Backstage backstage;
  BeginStep("FreeIdle", block);
  checker_.Freeing(block);
  Call(
      "FreeIdle", [&] { return allocator_->FreeIdle(block); },
      options_.poison ? Promise::kNothing : Promise::kFitForHostFunction);
}

bool Fixture::RecordStream(void* block, cudaStream_t stream) {
  if (block == nullptr) return false;
  const Backstage backstage;
  BeginStep("RecordStream", block, stream);
  void* const inside = static_cast<char*>(block) + 1;
  return Call("RecordStream", [&] { return allocator_->RecordStream(inside, stream); }) == cudaSuccess;
}

void Fixture::Attach(cudaStream_t stream) {
  const Backstage backstage;
  BeginStep("Attach", nullptr, stream);
  if (Call("AttachStream", [&] { return allocator_->AttachStream(stream); }) == cudaSuccess) ++attachments_[stream];
}

void Fixture::Detach(cudaStream_t stream) {
  const Backstage backstage;
  if (!IsAttached(stream)) return;
  --attachments_[stream];
  BeginStep("Detach", nullptr, stream);
  Call("DetachStream", [&] { return allocator_->DetachStream(stream); });
}

bool Fixture::Reserve(cudaStream_t stream, std::size_t units) {
  const Backstage backstage;
  BeginStep("Reserve", nullptr, stream);
  return Call("Reserve", [&] { return subjects::Reserve(*allocator_, units * unit_, stream); }) == cudaSuccess;
}

void Fixture::Trim(std::size_t keep_units) {
  const Backstage backstage;
  BeginStep("Trim");
  Call("a flush", [&] { return keep_units == 0 ? allocator_->FreeAllCached() : allocator_->Trim(keep_units * unit_); });
}

void Fixture::SetCap(std::size_t units) {
  const Backstage backstage;
  BeginStep("SetCap");
  options_.max_cached_bytes = units * unit_;
  Call("SetMaxCachedBytes", [&] { return allocator_->SetMaxCachedBytes(units * unit_); });
}

caching_allocator::Statistics Fixture::GetStatistics() {
  const Backstage backstage;
  BeginStep("GetStatistics");
  caching_allocator::Statistics statistics;
  Call("GetStatistics", [&] {
    try {
      statistics = subjects::StatisticsOf(*allocator_);
      return cudaSuccess;
    } catch (const std::bad_alloc&) {
      return cudaErrorMemoryAllocation;
    }
  });
  return statistics;
}

void Fixture::DestroyAllocator() {
  const Backstage backstage;
  Call("the destructor", [&] {
    allocator_.reset();
    return cudaSuccess;
  });
  attachments_.clear();
}

void Fixture::StartSecondAllocator() {
  const Backstage backstage;
  for (const cudaStream_t stream : streams_) Detach(stream);
  neighbour_ = std::exchange(allocator_, subjects::MakeHardened(variant_.memory, options_));
  if (!variant_.attached) return;
  for (const cudaStream_t stream : streams_) Attach(stream);
}

void Fixture::DestroyNeighbour() {
  const Backstage backstage;
  if (neighbour_ == nullptr) return;
  BeginStep("DestroyNeighbour");
  Call("the neighbour's destructor", [&] {
    neighbour_.reset();
    return cudaSuccess;
  });
}

// --- The rest of the program.

cudaStream_t Fixture::NewStream(int device) {
  const Backstage backstage;
  const OnDevice on_device(device);
  cudaStream_t stream = nullptr;
  Must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  work_.Add(stream, device);
  streams_.push_back(stream);
  return stream;
}

void Fixture::DestroyStream(cudaStream_t stream) {
  const Backstage backstage;
  while (IsAttached(stream)) Detach(stream);
  BeginStep("DestroyStream", nullptr, stream);
  Must(cudaStreamDestroy(stream));
  streams_.erase(std::find(streams_.begin(), streams_.end(), stream));
}

void* Fixture::Use(void* block, cudaStream_t stream) {
  if (block == nullptr) return nullptr;
  const Backstage backstage;
  BeginStep("Use", block, stream);
  checker_.Used(block, IsCapturing(stream) ? work_.Capture(stream, scratch_.count(block) != 0) : work_.Queue(stream));
  return block;
}

void* Fixture::LeavePending(cudaStream_t stream, std::size_t units) {
  void* const block = Use(Allocate(stream, units), stream);
  Free(block);
  return block;
}

void* Fixture::LeaveIdle(cudaStream_t stream, std::size_t units) {
  void* const block = Allocate(stream, units);
  Free(block);
  return block;
}

bool Fixture::Warm(cudaStream_t stream, std::size_t units) {
  constexpr int kStreak = 64;
  const Backstage backstage;
  BeginStep("Warm", nullptr, stream);
  const harness::ScopedValue undisturbed(is_undisturbed, true);
  const OnDevice on_device(work_.DeviceOf(stream));
  for (int cycle = 0; cycle <= kStreak; ++cycle) Free(AllocateAsync(stream, units));
  void* const block = AllocateAsync(stream, units);
  const std::size_t records = Records();
  Free(block);
  return block != nullptr && !IsAttached(stream) && !IsCapturing(stream) && Records() == records;
}

void Fixture::Order(cudaStream_t later, cudaStream_t earlier) {
  const Backstage backstage;
  BeginStep("Order", nullptr, later);
  if (!IsCapturing(earlier)) return work_.Order(later, earlier);
  if (!IsCapturing(later)) Enlist(later);
  work_.OrderInGraph(later, earlier);
}

void Fixture::Synchronize(cudaStream_t stream) {
  const Backstage backstage;
  BeginStep("Synchronize", nullptr, stream);
  work_.WaitForStream(stream);
  Must(cudaStreamSynchronize(stream));
}

void Fixture::ResetDevice(int device) {
  const Backstage backstage;
  for (const cudaStream_t stream : std::vector(streams_)) {
    if (work_.DeviceOf(stream) == device) DestroyStream(stream);
  }
  BeginStep(device == 0 ? "Reset the first device" : "Reset the second device");
  // The fill of a freed pinned block may be queued on the other device.
  options_.poison ? work_.FinishAll() : work_.WaitForDevice(device);
  const OnDevice on_device(device);
  Must(cudaDeviceReset());
  checker_.DeviceWasReset(device);
  reset_since_flush_ = true;
}

void Fixture::LimitDriverMemory(std::size_t units) {
  checker_.LimitMemory(LimitBytes(units), IsPinned());
  may_run_out_ = true;
}

void Fixture::LimitAddresses(std::size_t units) { address_limit = LimitBytes(units); }

void Fixture::Expect(bool condition, const char* what) {
  if (!options_.heap || unit_ == kPageUnit) Require(condition, what);
}

void Fixture::Require(bool condition, const char* what) {
  const Backstage backstage;
  const bool exact = harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated && !checker_.HasMeddled();
  if (exact) Insist(condition, what);
}

void Fixture::Insist(bool condition, const char* what) {
  const Backstage backstage;
  if (!condition) checker_.Note(std::string("expected ") + what);
}

}  // namespace proof
