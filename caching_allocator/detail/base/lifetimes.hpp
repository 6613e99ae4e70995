// What can happen to a process around an allocator: it forks, a thread exits, or a shared library is unloaded.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <vector>

#include "lock_free.hpp"
#include "os.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// After a fork the child may not call CUDA, and a mutex may be held by a thread that the child does not have.

// A dlclose removes the fork handlers that its library has registered. So each library registers its own, and what
// registers them is hidden.

// A mutex of the whole process, which a child needs too.
class ProcessMutex : public std::mutex {
 public:
  // Each library's handlers call these two, and only the first call counts.
  void BeforeFork() {
    if (forker_.load() != std::this_thread::get_id()) lock();
    forker_.store(std::this_thread::get_id());
  }
  void AfterFork() {
    if (forker_.load() != std::this_thread::get_id()) return;
    forker_.store({});
    unlock();
  }

 private:
  std::atomic<std::thread::id> forker_{};  // Written under the mutex itself.
};

// `kName` is anything that tells this mutex from the others.
template <auto kName>
[[gnu::visibility("hidden")]] void HoldAcrossForks(ProcessMutex& mutex) {
  static ProcessMutex& held = mutex;
  const auto after = [] { held.AfterFork(); };
  [[maybe_unused]] static const int registered = pthread_atfork([] { held.BeforeFork(); }, after, after);
}

// Belongs to the process that first enters it, so an allocator that was only constructed before a fork still works.
class ForkGuard {
 public:
  void Enter() {
    if (Rarely(forks_.load(std::memory_order_acquire) == nullptr)) Bind();
  }

  [[nodiscard]] bool IsInherited() const {
    const Counter* forks = forks_.load(std::memory_order_acquire);
    return Usually(forks != nullptr) &&
           Rarely(forks->load(std::memory_order_relaxed) != forks_at_bind_.load(std::memory_order_relaxed));
  }

 private:
  using Counter = std::atomic<unsigned>;

  // Each shared library has its own, so the guard remembers the one that it bound to.
  [[gnu::visibility("hidden")]] static Counter& Forks() {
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

// Tells a listener that a thread is about to exit, on that thread.
template <typename Listener>
class ThreadExits {
 public:
  explicit ThreadExits(Listener& listener) : link_(std::make_shared<Link>(listener)) {}

  // This thread will call OnThreadExit(key), unless the process forks or Close comes first. False if it is too late for
  // that, or the host is out of memory. A thread's first call takes the dynamic loader's lock.
  // Hidden, so that each library has subscriptions of its own, which keep it loaded until the thread exits.
  [[gnu::visibility("hidden")]] bool Subscribe(std::uint64_t key) noexcept try {
    if (IsExiting()) return false;
    thread_local Subscriptions own;
    const auto is_needless = [&](const Subscription& old) {
      return old.link->listener.load() == nullptr || (old.link == link_ && old.key == key);
    };
    own.all.erase(std::remove_if(own.all.begin(), own.all.end(), is_needless), own.all.end());
    own.all.push_back({link_, key, ProcessId()});
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  // Must precede the listener's end. It waits for any thread that is in OnThreadExit.
  void Close() {
    const std::scoped_lock lock(link_->mutex);
    link_->listener.store(nullptr);
  }

 private:
  struct Link {
    explicit Link(Listener& its_listener) : listener(&its_listener) {}
    std::mutex mutex;                 // Held during OnThreadExit.
    std::atomic<Listener*> listener;  // Written under mutex.
  };

  struct Subscription {
    std::shared_ptr<Link> link;
    std::uint64_t key;
    long process;
  };

  struct Subscriptions {
    ~Subscriptions() {
      IsExiting() = true;
      for (const Subscription& each : all) {
        if (each.process != ProcessId()) continue;
        const std::scoped_lock lock(each.link->mutex);
        if (Listener* listener = each.link->listener.load()) listener->OnThreadExit(each.key);
      }
    }
    std::vector<Subscription> all;
  };

  static bool& IsExiting() {
    thread_local bool is_exiting = false;
    return is_exiting;
  }

  const std::shared_ptr<Link> link_;
};

// Before glibc 2.34 these are in libdl. The CUDA runtime loads that, and weak references spare programs linking it.
static void* WeakDlopen(const char* path, int mode) __attribute__((weakref("dlopen")));
static int WeakDladdr(const void* address, Dl_info* found) __attribute__((weakref("dladdr")));

// dlclose will leave the library that holds this function in place. It takes the dynamic loader's lock.
[[maybe_unused]] static void KeepLoaded(void (*function)(void*)) {
  Dl_info library{};
  if (WeakDladdr == nullptr || WeakDladdr(reinterpret_cast<const void*>(function), &library) == 0) return;
  WeakDlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
