#include "tests/proof/probe.hpp"

#include <pthread.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <new>
#include <vector>

namespace proof {
namespace {

thread_local Probe* thread_probe = nullptr;

template <typename Tell>
void TellProbe(Tell tell) {
  if (thread_probe == nullptr || harness::InsideRuntime()) return;
  const Backstage backstage;
  tell(*thread_probe);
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

bool IsVirtualMemoryCall(const harness::Call& call) { return call.name.substr(0, 5) == "cuMem"; }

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
  TellProbe([mutex](Probe& probe) { probe.BeforeLock(mutex); });
  if (__real___tsan_mutex_pre_lock != nullptr) __real___tsan_mutex_pre_lock(mutex, flags);
}

void __wrap___tsan_mutex_post_lock(void* mutex, unsigned flags, int recursion) {
  if (__real___tsan_mutex_post_lock != nullptr) __real___tsan_mutex_post_lock(mutex, flags, recursion);
  TellProbe([mutex](Probe& probe) { probe.AfterLock(mutex); });
}

int __wrap___tsan_mutex_pre_unlock(void* mutex, unsigned flags) {
  return __real___tsan_mutex_pre_unlock != nullptr ? __real___tsan_mutex_pre_unlock(mutex, flags) : 0;
}

void __wrap___tsan_mutex_post_unlock(void* mutex, unsigned flags) {
  if (__real___tsan_mutex_post_unlock != nullptr) __real___tsan_mutex_post_unlock(mutex, flags);
  TellProbe([mutex](Probe& probe) { probe.AfterUnlock(mutex); });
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
