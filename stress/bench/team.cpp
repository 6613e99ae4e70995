#include "stress/bench/team.hpp"

#include <algorithm>
#include <memory>

namespace bench {

Team::Team(std::size_t threads) {
  try {
    for (std::size_t index = 0; index < threads; ++index) threads_.emplace_back(&Team::Serve, this, index);
  } catch (...) {
    Dismiss();
    throw;
  }
}

Team::~Team() { Dismiss(); }

void Team::Dismiss() {
  Begin({});
  for (std::thread& thread : threads_) thread.join();
}

void Team::Begin(const Round& round) {
  const std::scoped_lock lock(mutex_);
  ready_ = 0;
  go_ = stop_ = false;
  round_ = round;
  ++rounds_;
  begun_.notify_all();
}

Window Team::Run(const Task& task, Seconds window, Histogram* latencies) {
  Begin({&task, latencies});
  // Waking takes far longer than this barrier does, and is not the subject's cost.
  while (ready_ != threads_.size()) std::this_thread::yield();
  const std::chrono::nanoseconds cpu_before = CpuTime(CLOCK_PROCESS_CPUTIME_ID);
  const Clock::time_point start = Clock::now();
  go_ = true;
  std::this_thread::sleep_for(window);
  stop_ = true;

  std::unique_lock lock(mutex_);
  finished_.wait(lock, [this] { return round_.finished == threads_.size(); });
  if (round_.failure) std::rethrow_exception(round_.failure);
  const std::chrono::nanoseconds cpu = CpuTime(CLOCK_PROCESS_CPUTIME_ID) - cpu_before;
  const auto units = static_cast<double>(round_.units);
  return {units / Seconds(round_.end - start).count(), static_cast<double>(cpu.count()) / units,
          static_cast<double>(round_.waiting_cpu.count()) / units};
}

Seconds Team::Time(const std::function<void(std::size_t)>& work) {
  const Task one_unit = [&work](Worker& worker) -> std::uint64_t {
    work(worker.Index());
    return 1;
  };
  return Seconds(static_cast<double>(threads_.size()) / Run(one_unit, Seconds(0)).rate);
}

void Team::Serve(std::size_t index) {
  for (std::uint64_t served = 0;; ++served) {
    std::unique_lock lock(mutex_);
    begun_.wait(lock, [&] { return rounds_ != served; });
    const Round round = round_;
    lock.unlock();
    if (round.task == nullptr) return;
    Work(index, *round.task, round.latencies != nullptr);
  }
}

void Team::Work(std::size_t index, const Task& task, bool timed) {
  const auto latencies = timed ? std::make_unique<Histogram>() : nullptr;
  Worker worker(index, stop_, latencies.get());
  const cudaError_t bound = stress::UseFirstDevice();
  ++ready_;
  while (!go_) std::this_thread::yield();

  std::uint64_t units = 0;
  std::exception_ptr failure;
  try {
    Require(bound, "cudaSetDevice");
    units = task(worker);
  } catch (...) {
    failure = std::current_exception();
  }
  const Clock::time_point end = Clock::now();

  const std::scoped_lock lock(mutex_);
  round_.units += units;
  round_.waiting_cpu += worker.WaitingCpu();
  round_.end = std::max(round_.end, end);
  if (timed) *round_.latencies += *latencies;
  if (failure) round_.failure = failure;
  if (++round_.finished == threads_.size()) finished_.notify_one();
}

}  // namespace bench
