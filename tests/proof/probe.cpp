#include "tests/proof/probe.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <new>
#include <vector>

#include "stress/runtime/runtime.hpp"

namespace proof {
namespace {

bool IsWatched() { return thread_probe != nullptr && !harness::InsideRuntime(); }
bool HasStageTime() { return IsWatched() && harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated; }

template <typename Tell>
void TellProbe(Tell tell) {
  if (!IsWatched()) return;
  Probe& probe = *thread_probe;
  const Backstage backstage;
  tell(probe);
}

// Debug containers guard their iterators with a small array of mutexes in the standard library.
bool BelongsToLibrary([[maybe_unused]] const void* mutex) {
#ifdef _GLIBCXX_DEBUG
  struct Container : __gnu_debug::_Safe_sequence_base {
    using _Safe_sequence_base::_M_get_mutex;
  };
  constexpr std::intptr_t kArrayBytes = 4096;  // At most.
  static const auto one_of_them = reinterpret_cast<std::intptr_t>(&Container()._M_get_mutex());
  return std::abs(reinterpret_cast<std::intptr_t>(mutex) - one_of_them) < kArrayBytes;
#else
  return false;
#endif
}

int TellIfLocked(const void* mutex, int result) {
  if (result == 0 && !BelongsToLibrary(mutex)) TellProbe([mutex](Probe& probe) { probe.AfterLock(mutex); });
  return result;
}

void ThrowIfRefused() {
  bool refused = false;
  TellProbe([&refused](Probe& probe) { refused = probe.RefusesHostMemory(); });
  if (refused) throw std::bad_alloc();
}

}  // namespace

std::chrono::steady_clock::time_point AdvanceStageTime(std::chrono::nanoseconds step) {
  static std::atomic<std::int64_t> now{0};
  return std::chrono::steady_clock::time_point(
      std::chrono::nanoseconds(now.fetch_add(step.count(), std::memory_order_relaxed)) + step);
}

Onstage::Onstage(Probe& probe) : interceptor_(probe), probe_(thread_probe, &probe) {}

void GiveUp(std::string_view why) {
  std::cerr << "FAILED: " << why << '\n';
  std::abort();
}

bool ObtainsMemory(const harness::Call& call) {
  return call.name == "cudaMalloc" || call.name == "cudaHostAlloc" || call.name == "cuMemCreate";
}

bool ReleasesMemory(const harness::Call& call) {
  return call.pointer != nullptr &&
         (call.name == "cudaFree" || call.name == "cudaFreeHost" || call.name == "cuMemUnmap");
}

bool IsCallOnGraph(const harness::Call& call) {
  return call.name == "cuStreamGetCaptureInfo" || call.name == "cuGraphNodeGetDependencies" ||
         call.name == "cudaGraphRetainUserObject";
}

bool IsVirtualMemoryCall(const harness::Call& call) { return call.name.substr(0, 5) == "cuMem"; }

// The linker routes steady_clock::now here.
std::chrono::steady_clock::time_point RealNow() __asm__("__real__ZNSt6chrono3_V212steady_clock3nowEv");
std::chrono::steady_clock::time_point WrappedNow() __asm__("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
std::chrono::steady_clock::time_point WrappedNow() {
  return HasStageTime() ? AdvanceStageTime(std::chrono::nanoseconds(1)) : RealNow();
}

// The linker routes the program's calls here. Unlike a replacement of operator new, that leaves the sanitizers' own
// behind it. _Znwm is the plain operator, and the longer name the aligned one.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
int __real_pthread_mutex_trylock(pthread_mutex_t* mutex);
int __real_pthread_mutex_unlock(pthread_mutex_t* mutex);
[[gnu::weak]] void __real___tsan_mutex_pre_lock(void* mutex, unsigned flags);
[[gnu::weak]] void __real___tsan_mutex_post_lock(void* mutex, unsigned flags, int recursion);
[[gnu::weak]] int __real___tsan_mutex_pre_unlock(void* mutex, unsigned flags);
[[gnu::weak]] void __real___tsan_mutex_post_unlock(void* mutex, unsigned flags);
int __real_getrlimit(int resource, rlimit* limit);
int __real_nanosleep(const timespec* duration, timespec* left);
void* __real__Znwm(std::size_t bytes);
void* __real__ZnwmSt11align_val_t(std::size_t bytes, std::align_val_t alignment);

int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  if (!BelongsToLibrary(mutex)) TellProbe([mutex](Probe& probe) { probe.BeforeLock(mutex); });
  return TellIfLocked(mutex, __real_pthread_mutex_lock(mutex));
}

int __wrap_pthread_mutex_trylock(pthread_mutex_t* mutex) {
  TellProbe([](Probe& probe) { probe.BeforeLock(nullptr); });
  return TellIfLocked(mutex, __real_pthread_mutex_trylock(mutex));
}

int __wrap_pthread_mutex_unlock(pthread_mutex_t* mutex) {
  const int result = __real_pthread_mutex_unlock(mutex);
  if (!BelongsToLibrary(mutex)) TellProbe([mutex](Probe& probe) { probe.AfterUnlock(mutex); });
  return result;
}

// The allocator's own kind of mutex announces itself to ThreadSanitizer in any program that has these four. The real
// ones are null without the sanitizer.
void __wrap___tsan_mutex_pre_lock(void* mutex, unsigned flags) {
  constexpr unsigned kOnlyTries = 1U << 4U;
  TellProbe([&](Probe& probe) { probe.BeforeLock((flags & kOnlyTries) != 0 ? nullptr : mutex); });
  if (__real___tsan_mutex_pre_lock != nullptr) __real___tsan_mutex_pre_lock(mutex, flags);
}

void __wrap___tsan_mutex_post_lock(void* mutex, unsigned flags, int recursion) {
  constexpr unsigned kFailed = 1U << 5U;
  if (__real___tsan_mutex_post_lock != nullptr) __real___tsan_mutex_post_lock(mutex, flags, recursion);
  if ((flags & kFailed) == 0) TellProbe([mutex](Probe& probe) { probe.AfterLock(mutex); });
}

int __wrap___tsan_mutex_pre_unlock(void* mutex, unsigned flags) {
  return __real___tsan_mutex_pre_unlock != nullptr ? __real___tsan_mutex_pre_unlock(mutex, flags) : 0;
}

void __wrap___tsan_mutex_post_unlock(void* mutex, unsigned flags) {
  if (__real___tsan_mutex_post_unlock != nullptr) __real___tsan_mutex_post_unlock(mutex, flags);
  TellProbe([mutex](Probe& probe) { probe.AfterUnlock(mutex); });
}

int __wrap_getrlimit(int resource, rlimit* limit) {
  const int result = __real_getrlimit(resource, limit);
  if (IsWatched() && resource == RLIMIT_AS) limit->rlim_cur = std::min<rlim_t>(limit->rlim_cur, address_limit);
  return result;
}

int __wrap_nanosleep(const timespec* duration, timespec* left) {
  TellProbe([](Probe& probe) { probe.BeforeSleep(); });
  if (!HasStageTime()) return __real_nanosleep(duration, left);
  AdvanceStageTime(
      std::max(shortest_sleep, std::chrono::seconds(duration->tv_sec) + std::chrono::nanoseconds(duration->tv_nsec)));
  return 0;
}

void* __wrap__Znwm(std::size_t bytes) {
  ThrowIfRefused();
  return __real__Znwm(bytes);
}

void* __wrap__ZnwmSt11align_val_t(std::size_t bytes, std::align_val_t alignment) {
  ThrowIfRefused();
  return __real__ZnwmSt11align_val_t(bytes, alignment);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace proof
