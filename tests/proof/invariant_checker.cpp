#include "tests/proof/invariant_checker.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "stress/runtime/driver_types.hpp"
#include "stress/runtime/runtime.hpp"

namespace proof {
namespace {

thread_local std::vector<const void*> held_mutexes;
thread_local Promise promised = Promise::kNothing;
thread_local std::optional<std::chrono::steady_clock::time_point> first_sleep;  // Of this call.
thread_local MemoryMap::Extent new_page;  // Created by this thread, and about to be mapped.

bool IsForHost(const harness::Call& call) {
  return call.name == "cudaHostAlloc" || (call.name == "cuMemCreate" && call.flags != CU_MEM_LOCATION_TYPE_DEVICE);
}

bool Intersect(const std::set<const void*>& some, const std::set<const void*>& others) {
  return std::any_of(some.begin(), some.end(), [&](const void* mutex) { return others.count(mutex) != 0; });
}

}  // namespace

void InvariantChecker::LimitMemory(std::size_t bytes, bool pinned) {
  limit_ = bytes;
  limit_is_pinned_ = pinned;
}

void InvariantChecker::Allocated(void* pointer, std::size_t bytes, int device, Jobs ordered_after) {
  const Range range = Range::Of(pointer, bytes);
  const std::vector<MemoryMap::Extent> extents = map_.ExtentsUnder(range);
  if (extents.empty()) GiveUp("a block was handed out that the driver has taken back, or never gave");
  log_.Add(extents.front().device == 0 ? "  gives, from the first device" : "  gives, from the second device", pointer);
  if (map_.IsAnyHeld(range)) Note("a block was handed out while another caller held it");
  if ((map_.UsersOf(range) & work_.Unfinished() & ~ordered_after) != 0) Note(kOfferedInUse);
  if (extents.back().range.End() < range.End()) Note("a block was smaller than the request");
  for (const MemoryMap::Extent& extent : extents) {
    if (!extent.mapped && extents.size() > 1) Note("a block reached beyond its driver allocation");
    if (!extent.accessible) Note("a block was in a page that no device had access to");
    if (!extent.pinned && extent.device != device) Note("a block was on the wrong device");
  }
  map_.Hold(pointer, {range, extents.front().device});
}

// A fault is an excuse, since undoing a step may take a wait.
void InvariantChecker::Waiting() {
  if (meddled_) return;
  if (promised == Promise::kNoWait) Note("an allocation waited although the driver could serve it");
  held_in_waits_.insert(held_mutexes.begin(), held_mutexes.end());
}

// The machine decides when a sleep ends, so the allocator answers only for when its last one begins.
void InvariantChecker::Pausing() {
  if (!held_mutexes.empty()) Note("an allocation paused with a mutex locked");
  if (!first_sleep) first_sleep = StageTime();
  if (StageTime() - *first_sleep >= longest_pause_) Note("an allocation slept for longer than its pause");
}

// Several allocators may take part in one capture, so all those of the process must have one mutex in common.
void InvariantChecker::CallingOnGraph() {
  static std::vector<const void*> common = held_mutexes;
  const auto is_free = [](const void* mutex) {
    return std::count(held_mutexes.begin(), held_mutexes.end(), mutex) == 0;
  };
  common.erase(std::remove_if(common.begin(), common.end(), is_free), common.end());
  if (common.empty()) Note("no one mutex covers all calls on graphs");
}

void InvariantChecker::Releasing(const harness::Call& call) {
  const MemoryMap::Extent* extent = map_.ExtentAt(call.pointer);
  if (extent == nullptr) GiveUp("memory was released twice, or after its device was reset");
  // CUDA says only that a release may wait, so the block's own must not be what ends its work. Unmapping never waits.
  if ((map_.UsersOf(extent->range) & work_.Unfinished()) != 0) {
    Note(extent->mapped ? "a page was unmapped while work could still use it"
                        : "a block was released while work could still use it");
  }
  if (extent->mapped) return;
  Waiting();
  work_.WaitForDevice(extent->device);
}

void InvariantChecker::Released(const void* pointer) {
  const MemoryMap::Extent& extent = *map_.ExtentAt(pointer);
  log_.Add("  releases", pointer);
  if (map_.IsAnyHeld(extent.range)) GiveUp("a block was released while a caller held it");
  map_.Remove(extent);
  ++driver_releases_;
}

void InvariantChecker::Obtained(const harness::Call& call) {
  const Range range = Range::Of(call.pointer, call.bytes);
  if (call.name != "cuMemCreate") return map_.Add({range, CurrentDevice(), IsForHost(call)});
  new_page = {range, call.location, IsForHost(call), /*mapped=*/true, /*accessible=*/false};
}

void InvariantChecker::CallBegins(Promise promise) {
  promised = promise;
  first_sleep.reset();
}

void InvariantChecker::CallReturned() {
  if (!held_mutexes.empty()) GiveUp("a call returned with a mutex locked");
  actions_ = 0;
}

Problems InvariantChecker::Verdict() {
  if (Intersect(held_in_slow_calls_, cache_mutexes_)) Note(kSlowUnderLock);
  if (Intersect(held_in_waits_, needed_without_wait_))
    Note("an allocation that must not wait needs a mutex that is locked during waits");
  for (const std::string& violation : harness::TakeViolations()) Note(violation.substr(0, violation.rfind(" (")));
  return problems_;
}

void InvariantChecker::CountAction() {
  constexpr std::size_t kEndless = 100'000;
  if (++actions_ == kEndless) GiveUp("a call is looping without end");
}

bool InvariantChecker::IsOutOfMemory(const harness::Call& call) const {
  if (limit_ == SIZE_MAX || !ObtainsMemory(call) || IsForHost(call) != limit_is_pinned_) return false;
  std::size_t bytes = call.bytes;
  for (const auto& [start, extent] : map_.Extents())
    bytes += extent.pinned == limit_is_pinned_ ? extent.range.bytes : 0;
  return bytes > limit_;
}

void InvariantChecker::BeforeStep() {
  if (MayMeddle()) meddler_->BeforeStep();
}

cudaError_t InvariantChecker::Before(const harness::Call& call) {
  const Backstage backstage;
  CountAction();
  if (promised == Promise::kFitForHostFunction) Note("a call that host functions may make called CUDA");
  if (IsCallOnGraph(call)) CallingOnGraph();
  if (const cudaError_t injected = MayMeddle() ? meddler_->Before(call) : cudaSuccess; injected != cudaSuccess) {
    meddled_ = true;
    log_.Add("a fault strikes:");
    log_.Add(call.name);
    return injected;
  }
  if (call.name.find("Synchronize") != std::string_view::npos) Waiting();
  if (call.name == "cudaEventSynchronize") {
    work_.WaitForEvent(call.event);
  } else if (call.name == "cudaStreamSynchronize") {
    work_.WaitForStream(call.stream);
  } else if (call.name == "cudaDeviceSynchronize") {
    work_.WaitForDevice(CurrentDevice());
  } else if (ReleasesMemory(call)) {
    Releasing(call);
  } else if (ObtainsMemory(call)) {
    ++driver_requests_;
  } else if (!IsVirtualMemoryCall(call)) {
    return cudaSuccess;
  }
  held_in_slow_calls_.insert(held_mutexes.begin(), held_mutexes.end());
  if (!IsOutOfMemory(call)) return cudaSuccess;
  promised = Promise::kNothing;
  return cudaErrorMemoryAllocation;
}

void InvariantChecker::After(const harness::Call& call, cudaError_t result) {
  const Backstage backstage;
  if (call.name == "cudaEventQuery") ++queries_;
  if (result != cudaSuccess) return;
  if (call.name == "cudaStreamCreateWithFlags") work_.Add(call.stream, CurrentDevice());
  if (call.name == "cudaEventRecord") work_.NoteRecord(call.event, call.stream);
  if (call.name == "cudaEventRecord") ++records_;
  if (call.name == "cudaEventRecord" && call.stream == cudaStreamLegacy) ++barriers_;
  if (call.name == "cudaStreamWaitEvent") work_.NoteWait(call.stream, call.event);
  if (ReleasesMemory(call)) Released(call.pointer);
  if (ObtainsMemory(call)) Obtained(call);
  if (call.name == "cuMemMap") {
    new_page.range = Range::Of(call.pointer, call.bytes);
    map_.Add(new_page);
  }
  if (call.name == "cuMemSetAccess") map_.GrantAccess(Range::Of(call.pointer, call.bytes));
}

void InvariantChecker::BeforeLock(const void* mutex) {
  CountAction();
  if (std::count(held_mutexes.begin(), held_mutexes.end(), mutex) != 0) GiveUp("a thread locked a mutex that it held");
  if (promised == Promise::kFitForHostFunction && mutex != nullptr)
    Note("a call that host functions may make waits for a mutex");
  if (promised == Promise::kNoWait && !meddled_) needed_without_wait_.insert(mutex);
  if (meddler_ != nullptr) meddler_->BeforeLock(mutex);
}

void InvariantChecker::AfterLock(const void* mutex) {
  if (meddler_ != nullptr) meddler_->AfterLock(mutex);
  held_mutexes.push_back(mutex);
  if (learning_) cache_mutexes_.insert(mutex);
}

void InvariantChecker::AfterUnlock(const void* mutex) {
  const auto found = std::find(held_mutexes.begin(), held_mutexes.end(), mutex);
  if (found == held_mutexes.end()) GiveUp("a thread unlocked a mutex that it did not hold");
  held_mutexes.erase(found);
  if (meddler_ != nullptr) meddler_->AfterUnlock(mutex);
}

void InvariantChecker::BeforeSleep() {
  CountAction();
  ++sleeps_;
  if (promised == Promise::kFitForHostFunction) Note("a call that host functions may make slept");
  promised == Promise::kNoWait&& longest_pause_.count() != 0 && !meddled_ ? Pausing() : Waiting();
  if (meddler_ != nullptr) meddler_->BeforeSleep();
}

bool InvariantChecker::RefusesHostMemory() {
  const bool refuses = MayMeddle() && meddler_->RefusesHostMemory();
  meddled_ = meddled_ || refuses;
  if (refuses) log_.Add("a fault strikes operator new");
  return refuses;
}

}  // namespace proof
