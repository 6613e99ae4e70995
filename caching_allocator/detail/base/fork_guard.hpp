// After a fork the child may not call CUDA, and a mutex may be held by a thread that the child does not have.
#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// For a lock of the whole process, which a child needs too. `kFind` gives it.
template <auto kFind>
void HoldAcrossForks() {
  const auto unlock = [] { kFind().unlock(); };
  pthread_atfork([] { kFind().lock(); }, unlock, unlock);
}

// Belongs to the process that first enters it, so an allocator that was only constructed before a fork still works.
class ForkGuard {
 public:
  void Enter() {
    if (forks_.load(std::memory_order_acquire) == nullptr) Bind();
  }

  [[nodiscard]] bool IsInherited() const {
    const Counter* forks = forks_.load(std::memory_order_acquire);
    return forks != nullptr && forks->load(std::memory_order_relaxed) != forks_at_bind_.load(std::memory_order_relaxed);
  }

 private:
  using Counter = std::atomic<unsigned>;

  // Exported, so that the counter outlives a dlclose. A shared library may still end up with one of its own, which is
  // why the guard remembers the one that it bound to.
  [[gnu::visibility("default")]] static Counter& Forks() {
    static Counter forks{0};
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
    return forks;
  }

  [[gnu::noinline]] void Bind() {
    const std::scoped_lock lock(bind_mutex_);
    if (forks_.load() != nullptr) return;
    forks_at_bind_.store(Forks().load());
    forks_.store(&Forks());
  }

  std::atomic<const Counter*> forks_{nullptr};  // Written once, under bind_mutex_.
  Counter forks_at_bind_{0};                    // Written once, under bind_mutex_.
  std::mutex bind_mutex_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
