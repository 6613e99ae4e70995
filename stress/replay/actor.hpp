#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

namespace replay {

/// A thread that stands in for one of the traced program's.
class Actor {
 public:
  Actor() = default;
  ~Actor() {
    Hand({}, /*last=*/true);
    thread_.join();
  }
  Actor(const Actor&) = delete;
  Actor& operator=(const Actor&) = delete;

  /// Waits for the action, and rethrows what it throws.
  void Run(std::function<void()> action) {
    std::packaged_task<void()> task(std::move(action));
    std::future<void> done = task.get_future();
    Hand(std::move(task), /*last=*/false);
    done.get();
  }

 private:
  void Hand(std::packaged_task<void()> task, bool last) {
    {
      const std::scoped_lock lock(mutex_);
      task_ = std::move(task);
      dismissed_ = last;
    }
    handed_.notify_one();
  }

  std::packaged_task<void()> Await() {
    std::unique_lock lock(mutex_);
    handed_.wait(lock, [this] { return task_.valid() || dismissed_; });
    return std::move(task_);
  }

  std::mutex mutex_;
  std::condition_variable handed_;
  std::packaged_task<void()> task_;  // Guarded by mutex_.
  bool dismissed_ = false;           // Guarded by mutex_.
  std::thread thread_{[this] {
    for (auto task = Await(); task.valid(); task = Await()) task();
  }};
};

}  // namespace replay
