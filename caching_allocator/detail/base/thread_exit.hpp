// Tells listeners that a thread is about to exit, on that thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "os.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename Listener>
class ThreadExit {
 public:
  // This thread will call OnThreadExit(key), unless the listener has gone or the process has forked by then. False if
  // it is too late for that, or the host is out of memory. A thread's first call takes the dynamic loader's lock.
  static bool Subscribe(const std::weak_ptr<Listener>& listener, std::uint64_t key) noexcept try {
    if (IsExiting()) return false;
    thread_local ThreadExit own;
    const auto is_needless = [&](const Entry& entry) {
      const bool is_same = !entry.listener.owner_before(listener) && !listener.owner_before(entry.listener);
      return entry.listener.expired() || (is_same && entry.key == key);
    };
    own.entries_.erase(std::remove_if(own.entries_.begin(), own.entries_.end(), is_needless), own.entries_.end());
    own.entries_.push_back({listener, key, ProcessId()});
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  ~ThreadExit() {
    IsExiting() = true;
    for (const Entry& entry : entries_) {
      const std::shared_ptr<Listener> listener = entry.process == ProcessId() ? entry.listener.lock() : nullptr;
      if (listener) listener->OnThreadExit(entry.key);
    }
  }

 private:
  struct Entry {
    std::weak_ptr<Listener> listener;
    std::uint64_t key;
    long process;
  };

  static bool& IsExiting() {
    thread_local bool is_exiting = false;
    return is_exiting;
  }

  std::vector<Entry> entries_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
