// Queues of work that wait for one another. There is no thread behind them: work runs inside whichever call makes it
// ready, and lag is counted on a clock that calls and waits move forward.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <vector>

#include "stress/runtime/sanitizer.hpp"

namespace harness::simulated {

struct Context;
struct Queue;
using QueuePtr = std::shared_ptr<Queue>;

/// The moment at which a queue has finished its first `steps` steps. The default is long past.
struct Point {
  QueuePtr queue;
  std::uint64_t steps = 0;

  [[nodiscard]] bool Reached() const;
};

struct Step {
  Point after;
  std::function<void()> action;
  std::uint64_t nanoseconds = 0;  // With lag, about this much passes before the action.
  bool on_host = false;           // The action is the program's own code, so it runs without the lock.
};

struct Queue {
  Context* context = nullptr;
  bool blocking = false;  // Whether it is ordered with its context's legacy stream.
  std::uint64_t id = 0;

  std::list<Step> steps;
  std::uint64_t issued = 0;
  std::uint64_t finished = 0;
  std::multimap<std::uint64_t, QueuePtr> waiters;  // By the value of `finished` that they await.
  std::uint64_t upstream = 0;  // A bit for each sanitizer token: its own, and those of the queues it has waited for.
};

inline bool Point::Reached() const { return queue == nullptr || queue->finished >= steps; }
inline Point EndOf(const QueuePtr& queue) { return {queue, queue->issued}; }

class Scheduler {
 public:
  /// Holds the lock that guards the whole simulated machine. Every other method needs one.
  class Session {
   public:
    explicit Session(Scheduler& scheduler);
    ~Session();
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;

   private:
    Unseen unseen_;
    Scheduler& scheduler_;
    std::scoped_lock<std::mutex> lock_;
  };

  /// `run_on_host` is how the program's code is called, once the lock has been let go.
  explicit Scheduler(void (*run_on_host)(const std::function<void()>&)) : run_on_host_(run_on_host) {}
  ~Scheduler();
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  QueuePtr NewQueue(Context& context, bool blocking);
  void Push(const QueuePtr& queue, Step step);
  /// Drops a queue's steps and counts them finished.
  void Abandon(const QueuePtr& queue);
  /// The ends of the queues that have unfinished steps, oldest queue first.
  [[nodiscard]] std::vector<Point> BusyEnds(const std::function<bool(const Queue&)>& wanted) const;

  /// Whether the point is reached. If so, the work before it now happens before the caller.
  static bool Poll(const Point& point);
  /// Tells ThreadSanitizer that all work issued so far happens before the caller.
  static void AcquireAllWork();
  /// Lets go of the lock while it waits, so anything may have changed when it returns.
  void Wait(const Point& point);
  /// With lag, lets go of the lock for a moment, so that other threads can come between.
  void Linger();
  /// Runs the program's code before the session ends.
  void Defer(std::function<void()> action);
  void StartLag(std::uint64_t seed) { lag_.emplace(seed); }

 private:
  struct HostCall {
    QueuePtr queue;  // Null if no queue awaits it.
    std::function<void()> action;
  };

  void Wake(QueuePtr queue);
  void Run(const QueuePtr& queue);
  bool Park(const QueuePtr& queue, Step& step);
  void AdvanceClock(std::uint64_t time);
  void RunHostCalls();
  std::uint64_t Vary(std::uint64_t nanoseconds);

  void (*run_on_host_)(const std::function<void()>&);
  std::mutex mutex_;  // Guards all that follows, and every Queue.
  std::condition_variable progress_;
  std::uint64_t queues_made_ = 0;
  std::map<std::uint64_t, QueuePtr> busy_;  // By id.
  std::deque<QueuePtr> ready_;
  bool running_ = false;
  std::deque<HostCall> host_calls_;
  std::optional<std::mt19937_64> lag_;
  std::uint64_t now_ = 0;
  std::multimap<std::uint64_t, QueuePtr> timers_;  // By due time.
};

}  // namespace harness::simulated
