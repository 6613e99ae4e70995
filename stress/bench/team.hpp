// Threads that run a workload together, one timed window after another.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "stress/bench/clock.hpp"
#include "stress/bench/histogram.hpp"
#include "stress/bench/subject.hpp"

namespace bench {

/// Two lines, since processors fetch them in pairs.
inline constexpr std::size_t kCacheLine = 128;

/// One thread's view of a window. It writes nothing that another thread reads.
class Worker {
 public:
  Worker(std::size_t index, const std::atomic<bool>& stop, Histogram* latencies)
      : index_(index), stop_(stop), latencies_(latencies) {}

  [[nodiscard]] std::size_t Index() const { return index_; }
  [[nodiscard]] bool Running() const { return !stop_.load(std::memory_order_relaxed); }

  Block Allocate(Allocator& allocator, std::size_t bytes, cudaStream_t stream) {
    Block block{nullptr, bytes, stream};
    Require(Call([&] { return allocator.Allocate(&block.pointer, bytes, stream); }), "an allocation");
    return block;
  }

  void Free(Allocator& allocator, const Block& block) {
    Require(Call([&] { return allocator.FreeBlock(block); }), "a free");
  }

  void FreeIdle(Allocator& allocator, const Block& block) {
    Require(Call([&] { return allocator.FreeIdle(block.pointer); }), "FreeIdle");
  }

  /// Calls `wait`, which waits for the GPU, and counts the CPU time that it takes.
  template <typename Wait>
  void WaitForGpu(Wait wait) {
    const std::chrono::nanoseconds before = CpuTime(CLOCK_THREAD_CPUTIME_ID);
    Require(wait(), "waiting for the GPU");
    waiting_cpu_ += CpuTime(CLOCK_THREAD_CPUTIME_ID) - before;
  }
  [[nodiscard]] std::chrono::nanoseconds WaitingCpu() const { return waiting_cpu_; }

 private:
  template <typename Operation>
  cudaError_t Call(Operation operation) {
    if (latencies_ == nullptr) return operation();
    const Clock::time_point start = Clock::now();
    const cudaError_t error = operation();
    latencies_->Add(static_cast<std::uint64_t>(NanosecondsSince(start)));
    return error;
  }

  const std::size_t index_;
  const std::atomic<bool>& stop_;
  Histogram* const latencies_;
  std::chrono::nanoseconds waiting_cpu_{0};
};

/// From the threads' common start until the last has finished.
struct Window {
  double rate = 0;            // Units a second.
  double cpu_ns = 0;          // For each unit. It is the whole process's, so the driver's own threads count too.
  double waiting_cpu_ns = 0;  // The part of that in Worker::WaitForGpu.
};

class Team {
 public:
  /// Works until the worker is stopped, and returns the units of work that it finished.
  using Task = std::function<std::uint64_t(Worker&)>;

  explicit Team(std::size_t threads);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  /// Rethrows what a task throws. Given `latencies`, it times each call of the allocator, which lowers the rate.
  Window Run(const Task& task, Seconds window, Histogram* latencies = nullptr);
  /// Calls `work` once on each thread, with the thread's index. The time is counted as Run counts it.
  Seconds Time(const std::function<void(std::size_t)>& work);

 private:
  struct Round {
    const Task* task = nullptr;  // Null dismisses the team.
    Histogram* latencies = nullptr;
    std::size_t finished = 0;
    std::uint64_t units = 0;
    std::chrono::nanoseconds waiting_cpu{0};
    Clock::time_point end{};
    std::exception_ptr failure{};
  };

  void Begin(const Round& round);
  void Dismiss();
  void Serve(std::size_t index);
  void Work(std::size_t index, const Task& task, bool timed);

  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable begun_;
  std::condition_variable finished_;
  std::uint64_t rounds_ = 0;  // Guarded by mutex_.
  Round round_;               // Guarded by mutex_.

  std::atomic<std::size_t> ready_{0};
  std::atomic<bool> go_{false};
  alignas(kCacheLine) std::atomic<bool> stop_{false};
};

}  // namespace bench
