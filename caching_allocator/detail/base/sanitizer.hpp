// Tells the sanitizers what they cannot see for themselves, if the program happens to be linked with one.
#pragma once

#include <cstddef>

#include "lock_free.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers' names.
extern "C" {
__attribute__((weak)) void __asan_poison_memory_region(const volatile void* address, std::size_t bytes);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void* address, std::size_t bytes);
__attribute__((weak)) void __tsan_mutex_pre_lock(void* mutex, unsigned flags);
__attribute__((weak)) void __tsan_mutex_post_lock(void* mutex, unsigned flags, int recursion);
__attribute__((weak)) int __tsan_mutex_pre_unlock(void* mutex, unsigned flags);
__attribute__((weak)) void __tsan_mutex_post_unlock(void* mutex, unsigned flags);
}
// NOLINTEND(bugprone-reserved-identifier)

inline void ForbidHostAccess(const void* address, std::size_t bytes) {
  if (&__asan_poison_memory_region != nullptr) __asan_poison_memory_region(address, bytes);
}

inline void AllowHostAccess(const void* address, std::size_t bytes) {
  if (&__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(address, bytes);
}

inline bool HasThreadSanitizer() { return &__tsan_mutex_pre_lock != nullptr; }

// Through these, ThreadSanitizer sees a mutex of our own as it sees any other, and checks the lock order.
template <typename Lock>
void AnnounceLock(void* mutex, Lock lock) {
  if (Usually(!HasThreadSanitizer())) return lock();
  __tsan_mutex_pre_lock(mutex, 0);
  lock();
  __tsan_mutex_post_lock(mutex, 0, 0);
}

template <typename TryLock>
bool AnnounceTryLock(void* mutex, TryLock try_lock) {
  constexpr unsigned kTry = 1U << 4U;     // __tsan_mutex_try_lock
  constexpr unsigned kFailed = 1U << 5U;  // __tsan_mutex_try_lock_failed
  if (!HasThreadSanitizer()) return try_lock();
  __tsan_mutex_pre_lock(mutex, kTry);
  const bool locked = try_lock();
  __tsan_mutex_post_lock(mutex, locked ? kTry : kTry | kFailed, 0);
  return locked;
}

template <typename Unlock>
void AnnounceUnlock(void* mutex, Unlock unlock) {
  if (Usually(!HasThreadSanitizer())) return unlock();
  __tsan_mutex_pre_unlock(mutex, 0);
  unlock();
  __tsan_mutex_post_unlock(mutex, 0);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
