#include "stress/harness/trial/fault_injector.hpp"

#include <chrono>
#include <thread>

#include "stress/harness/trial/driver_calls.hpp"

namespace stress {
namespace {

// Both known races open just before the record. Pauses elsewhere look for others, and are rare because one under a
// global mutex stops every thread.
struct Jitter {
  std::size_t one_in;
  std::size_t longest_power;  // A pause lasts up to 2 to this power, in microseconds.
};
constexpr Jitter kBeforeRecord{4, 10};
constexpr Jitter kElsewhere{128, 8};
constexpr std::chrono::microseconds kShortestSleep{16};

void MaybePause(const Jitter& jitter, Random& random) {
  if (!random.OneIn(jitter.one_in)) return;
  const std::chrono::microseconds pause(random.UpToPowerOfTwo(2, jitter.longest_power));
  if (pause >= kShortestSleep) {
    std::this_thread::sleep_for(pause);  // Gives the core to a rival, which matters where cores are few.
    return;
  }
  const auto end = std::chrono::steady_clock::now() + pause;
  while (std::chrono::steady_clock::now() < end) {
  }
}

bool ReadsLastError(const harness::Call& call) {
  return call.name == "cudaGetLastError" || call.name == "cudaPeekAtLastError";
}

cudaError_t AnyErrorOf(const harness::Call& call, Random& random) {
  // Rare, because the heap then falls back to plain segments, and may never map again.
  if (PreparesPage(call) && random.OneIn(8)) return cudaErrorNotSupported;
  return MayRunOutOfMemory(call) && random.OneIn(2) ? cudaErrorMemoryAllocation : cudaErrorUnknown;
}

}  // namespace

cudaError_t FaultInjector::Before(const harness::Call& call) {
  if (!active_) return cudaSuccess;
  observed_.called_cuda = true;
  if (jitter_) MaybePause(call.name == "cudaEventRecord" ? kBeforeRecord : kElsewhere, random_);
  if (!Fails(call)) return cudaSuccess;
  observed_.injected = true;
  activity_.Add(kFaults);
  return AnyErrorOf(call, random_);
}

bool FaultInjector::Fails(const harness::Call& call) {
  // The heap's last resort, once it has been told that no memory is left, is allowed to ruin captures.
  if (beside_captures_ && observed_.injected && call.name == "cudaDeviceSynchronize") return true;
  return may_fail_ && random_.Chance(fault_rate_) && !ReadsLastError(call);
}

void FaultInjector::After(const harness::Call& call, cudaError_t result) {
  if (result == cudaSuccess) NoteSuccess(call);
  if (!active_) return;
  observed_.out_of_memory |= result == cudaErrorMemoryAllocation && MayRunOutOfMemory(call);
  if (jitter_) MaybePause(kElsewhere, random_);
}

void FaultInjector::NoteSuccess(const harness::Call& call) {
  if (GetsMemory(call)) tracker_.Renewed(reinterpret_cast<std::uintptr_t>(call.pointer), call.bytes);
  if (MapsPage(call)) activity_.Add(kPagesMapped);
  if (UnmapsPage(call) && may_fail_ && active_) activity_.Add(kPagesUnmapped);  // Not those of an epoch's end.
}

}  // namespace stress
