#include "tests/proof/invariant_checker.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "stress/runtime/runtime.hpp"

namespace proof {
namespace {

thread_local std::vector<const void*> held_mutexes;

}  // namespace

void InvariantChecker::LimitMemory(std::size_t bytes, bool pinned) {
  limit_ = bytes;
  limit_is_pinned_ = pinned;
}

void InvariantChecker::Allocated(void* pointer, std::size_t bytes, int device, Jobs ordered_after) {
  const auto found = blocks_.find(pointer);
  if (found == blocks_.end()) GiveUp("a block was handed out that the driver has taken back, or never gave");
  Block& block = found->second;
  log_.Add(block.device == 0 ? "  gives, from the first device" : "  gives, from the second device", pointer);
  if (block.requested) Note("a block was handed out while another caller held it");
  if ((block.users & work_.Unfinished() & ~ordered_after) != 0) Note(kOfferedInUse);
  if (block.bytes < bytes) Note("a block was smaller than the request");
  if (!block.pinned && block.device != device) Note("a block was on the wrong device");
  block.requested = bytes;
}

void InvariantChecker::Released(const void* pointer) {
  const auto block = blocks_.extract(pointer);
  log_.Add("  releases", pointer);
  if (block.mapped().requested) GiveUp("a block was released while a caller held it");
}

void InvariantChecker::DeviceWasReset(int device) {
  for (auto entry = blocks_.begin(); entry != blocks_.end();) {
    entry = entry->second.device == device ? blocks_.erase(entry) : std::next(entry);
  }
}

void InvariantChecker::CallReturned() {
  if (!held_mutexes.empty()) GiveUp("a call returned with a mutex locked");
  actions_ = 0;
}

Problems InvariantChecker::Verdict() {
  const auto is_caches = [this](const void* mutex) { return cache_mutexes_.count(mutex) != 0; };
  if (std::any_of(held_in_slow_calls_.begin(), held_in_slow_calls_.end(), is_caches)) Note(kSlowUnderLock);
  for (const std::string& violation : harness::TakeViolations()) Note(violation.substr(0, violation.rfind(" (")));
  return problems_;
}

void InvariantChecker::CountAction() {
  constexpr std::size_t kEndless = 100'000;
  if (++actions_ == kEndless) GiveUp("a call is looping without end");
}

bool InvariantChecker::IsOutOfMemory(const harness::Call& call) const {
  if (limit_ == SIZE_MAX || call.name != (limit_is_pinned_ ? "cudaHostAlloc" : "cudaMalloc")) return false;
  std::size_t bytes = call.bytes;
  for (const auto& [pointer, block] : blocks_) bytes += block.pinned == limit_is_pinned_ ? block.bytes : 0;
  return bytes > limit_;
}

void InvariantChecker::BeforeStep() {
  if (meddler_ != nullptr) meddler_->BeforeStep();
}

cudaError_t InvariantChecker::Before(const harness::Call& call) {
  const Backstage backstage;
  CountAction();
  if (const cudaError_t injected = meddler_ != nullptr ? meddler_->Before(call) : cudaSuccess;
      injected != cudaSuccess) {
    meddled_ = true;
    log_.Add("a fault strikes:");
    log_.Add(call.name);
    return injected;
  }
  if (call.name == "cudaEventSynchronize") {
    work_.WaitForEvent(call.event);
  } else if (call.name == "cudaStreamSynchronize") {
    work_.WaitForStream(call.stream);
  } else if (call.name == "cudaDeviceSynchronize") {
    work_.WaitForDevice(CurrentDevice());
  } else if (ReleasesMemory(call)) {
    const auto found = blocks_.find(call.pointer);
    if (found == blocks_.end()) GiveUp("memory was released twice, or after its device was reset");
    // CUDA says only that a release may wait, so the block's own must not be what ends its work.
    if ((found->second.users & work_.Unfinished()) != 0) Note("a block was released while work could still use it");
    work_.WaitForDevice(found->second.device);
  } else if (!ObtainsMemory(call)) {
    return cudaSuccess;
  }
  held_in_slow_calls_.insert(held_mutexes.begin(), held_mutexes.end());
  return IsOutOfMemory(call) ? cudaErrorMemoryAllocation : cudaSuccess;
}

void InvariantChecker::After(const harness::Call& call, cudaError_t result) {
  const Backstage backstage;
  if (call.name == "cudaEventQuery") ++queries_;
  if (result != cudaSuccess) return;
  if (call.name == "cudaStreamCreateWithFlags") work_.Add(call.stream, CurrentDevice());
  if (call.name == "cudaEventRecord") work_.NoteRecord(call.event, call.stream);
  if (ReleasesMemory(call)) Released(call.pointer);
  if (!ObtainsMemory(call)) return;
  blocks_[call.pointer] = {call.bytes, CurrentDevice(), call.name == "cudaHostAlloc", std::nullopt};
  ++driver_allocations_;
}

void InvariantChecker::BeforeLock(const void* mutex) {
  CountAction();
  if (std::count(held_mutexes.begin(), held_mutexes.end(), mutex) != 0) GiveUp("a thread locked a mutex that it held");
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

bool InvariantChecker::RefusesHostMemory() {
  const bool refuses = meddler_ != nullptr && meddler_->RefusesHostMemory();
  meddled_ = meddled_ || refuses;
  if (refuses) log_.Add("a fault strikes operator new");
  return refuses;
}

}  // namespace proof
