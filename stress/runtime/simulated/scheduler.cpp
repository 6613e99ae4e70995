#include "stress/runtime/simulated/scheduler.hpp"

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "stress/runtime/yielding_gates.hpp"

namespace harness::simulated {
namespace {

constexpr std::uint64_t kNanosecondsPerCall = 250;
constexpr std::size_t kLaunchQueueDepth = 1024;

// What ThreadSanitizer knows a queue's work by. Queues 64 apart share one, which at worst adds an ordering.
std::array<std::uint64_t, 64> queue_tokens;

std::size_t TokenOf(const Queue& queue) { return queue.id % queue_tokens.size(); }

void AcquireWorkOf(const Queue& queue) {
  if (!UnderThreadSanitizer()) return;
  for (std::size_t token = 0; token < queue_tokens.size(); ++token) {
    if (((queue.upstream >> token) & 1U) != 0) AcquireFrom(&queue_tokens[token]);
  }
}

// The gate that keeps a point from being reached, if gates yield. Only a gate's queue is unfinished with no steps.
QueuePtr YieldingGateBefore(Point point) {
  if (!ScopedYieldingGates::IsActive()) return nullptr;
  while (!point.Reached() && !point.queue->steps.empty()) point = Point(point.queue->steps.front().after);
  return point.Reached() ? nullptr : point.queue;
}

class Unlocked {
 public:
  explicit Unlocked(std::mutex& mutex) : mutex_(mutex) { mutex_.unlock(); }
  ~Unlocked() { mutex_.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  std::mutex& mutex_;
};

}  // namespace

Scheduler::Session::Session(Scheduler& scheduler) : scheduler_(scheduler), lock_(scheduler.mutex_) {
  if (scheduler_.lag_) scheduler_.AdvanceClock(scheduler_.now_ + kNanosecondsPerCall);
}

Scheduler::Session::~Session() { scheduler_.RunHostCalls(); }

Scheduler::~Scheduler() {
  // A waiting queue and the one it awaits own each other.
  for (const auto& [id, queue] : busy_) {
    queue->steps.clear();
    queue->waiters.clear();
  }
  host_calls_.clear();
}

QueuePtr Scheduler::NewQueue(Context& context, bool blocking) {
  auto queue = std::make_shared<Queue>();
  queue->context = &context;
  queue->blocking = blocking;
  queue->id = ++queues_made_;
  queue->upstream = std::uint64_t{1} << TokenOf(*queue);
  return queue;
}

void Scheduler::Push(const QueuePtr& queue, Step step) {
  if (step.action) ReleaseTo(&queue_tokens[TokenOf(*queue)]);
  if (step.after.queue != nullptr) queue->upstream |= step.after.queue->upstream;
  step.nanoseconds = Vary(step.nanoseconds);
  queue->steps.push_back(std::move(step));
  ++queue->issued;
  if (queue->steps.size() == 1) {
    busy_.emplace(queue->id, queue);
    Wake(queue);
  }
  // As on a GPU, a program cannot run ahead of its work without bound.
  while (queue->steps.size() > kLaunchQueueDepth && !timers_.empty()) AdvanceClock(timers_.begin()->first);
}

std::uint64_t Scheduler::Vary(std::uint64_t nanoseconds) {
  if (!lag_ || nanoseconds == 0) return 0;
  // Mostly up to twice as long, and now and then a stall.
  const std::uint64_t stall = (*lag_)() % 16 == 0 ? (*lag_)() % 200'000 : 0;
  return nanoseconds + (*lag_)() % nanoseconds + stall;
}

void Scheduler::Abandon(const QueuePtr& queue) {
  queue->steps.clear();
  queue->finished = queue->issued;
  Wake(queue);
}

std::vector<Point> Scheduler::BusyEnds(const std::function<bool(const Queue&)>& wanted) const {
  std::vector<Point> ends;
  for (const auto& [id, queue] : busy_) {
    if (wanted(*queue)) ends.push_back(EndOf(queue));
  }
  return ends;
}

void Scheduler::Wake(QueuePtr queue) {
  ready_.push_back(std::move(queue));
  if (running_) return;  // A loop, not recursion: a chain of waits can be as long as the program likes.
  running_ = true;
  for (; !ready_.empty(); ready_.pop_front()) Run(ready_.front());
  running_ = false;
  progress_.notify_all();
}

void Scheduler::Run(const QueuePtr& queue) {
  while (!queue->steps.empty() && !Park(queue, queue->steps.front())) {
    // Taken off the queue first, because a crash abandons the queue that it runs on.
    const std::function<void()> action = std::move(queue->steps.front().action);
    queue->steps.pop_front();
    ++queue->finished;
    if (action) action();
  }
  if (queue->steps.empty()) busy_.erase(queue->id);
  while (!queue->waiters.empty() && queue->waiters.begin()->first <= queue->finished) {
    ready_.push_back(std::move(queue->waiters.extract(queue->waiters.begin()).mapped()));
  }
}

bool Scheduler::Park(const QueuePtr& queue, Step& step) {
  if (!step.after.Reached()) {
    step.after.queue->waiters.emplace(step.after.steps, queue);
  } else if (step.nanoseconds != 0) {
    timers_.emplace(now_ + std::exchange(step.nanoseconds, 0), queue);
  } else if (std::exchange(step.on_host, false)) {
    host_calls_.push_back({queue, std::exchange(step.action, nullptr)});
  } else {
    return false;
  }
  return true;
}

void Scheduler::AdvanceClock(std::uint64_t time) {
  while (!timers_.empty() && timers_.begin()->first <= time) {
    auto timer = timers_.extract(timers_.begin());
    now_ = timer.key();
    Wake(std::move(timer.mapped()));
  }
  now_ = time;
}

void Scheduler::Defer(std::function<void()> action) { host_calls_.push_back({nullptr, std::move(action)}); }

void Scheduler::RunHostCalls() {
  while (!host_calls_.empty()) {
    const HostCall call = std::move(host_calls_.front());
    host_calls_.pop_front();
    if (call.queue != nullptr) AcquireWorkOf(*call.queue);
    {
      const Unlocked unlocked(mutex_);
      run_on_host_(call.action);
    }
    if (call.queue == nullptr) continue;
    ReleaseTo(&queue_tokens[TokenOf(*call.queue)]);
    Wake(call.queue);
  }
}

bool Scheduler::Poll(const Point& point) {
  if (!point.Reached()) return false;
  if (point.queue != nullptr) AcquireWorkOf(*point.queue);
  return true;
}

void Scheduler::AcquireAllWork() {
  for (std::uint64_t& token : queue_tokens) AcquireFrom(&token);
}

void Scheduler::Linger() {
  if (!lag_) return;
  const Unlocked unlocked(mutex_);
  std::this_thread::yield();
}

void Scheduler::Wait(const Point& point) {
  // Skipping the clock ahead takes no time, so without this a thread would seldom see another's work in flight.
  if (!point.Reached()) Linger();
  for (RunHostCalls(); !Poll(point); RunHostCalls()) {
    if (const QueuePtr gate = YieldingGateBefore(point)) {
      Abandon(gate);
    } else if (timers_.empty()) {
      std::unique_lock lock(mutex_, std::adopt_lock);
      progress_.wait(lock);
      lock.release();
    } else {
      AdvanceClock(timers_.begin()->first);
    }
  }
}

}  // namespace harness::simulated
