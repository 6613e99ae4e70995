// Tells a listener that a thread is about to exit, on that thread.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

#include "os.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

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

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
