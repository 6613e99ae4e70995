#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

namespace differential {

/// One of a program's threads. It runs only while its caller waits, which makes a run repeat exactly.
class Thread {
 public:
  Thread() = default;
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() {
    Run([this] { exiting_ = true; });
    thread_.join();
  }

  /// Throws what the task throws.
  void Run(std::function<void()> function) {
    std::packaged_task<void()> task(std::move(function));
    std::future<void> done = task.get_future();
    {
      const std::scoped_lock lock(mutex_);
      task_ = std::move(task);
    }
    posted_.notify_one();
    done.get();
  }

 private:
  std::packaged_task<void()> Next() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return task_.valid(); });
    return std::move(task_);
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::packaged_task<void()> task_;  // Guarded by mutex_.
  bool exiting_ = false;             // The thread's own.
  std::thread thread_{[this] {
    while (!exiting_) Next()();
  }};
};

}  // namespace differential
