// Runs a few threads one at a time and, run after run, goes through every order in which they can take turns.
#pragma once

#include <semaphore.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tests/proof/probe.hpp"

namespace proof {

/// A thread can lose its turn before each step of its script, each sleep, and each CUDA call whose effect another
/// thread can see. A switch away from a thread that has ended, that sleeps or that needs a locked mutex is free. Any
/// other is a preemption. A sleeper goes on only by a preemption, or when no other thread can.
struct Bound {
  int preemptions = 0;    // The most in one schedule.
  bool at_locks = false;  // A thread can also lose its turn before it takes a free mutex.
};

/// A depth-first search that replays a prefix of the last run's choices, so the threads must be deterministic.
class Explorer final : public Probe {
 public:
  explicit Explorer(Bound bound) : bound_(bound) {}

  /// Runs the current schedule. The explorer must be the probe of whatever the threads do.
  void Run(const std::vector<std::function<void()>>& threads);
  /// Moves to the next schedule. False if there is none.
  bool Advance();
  /// The switches of the last run, for people.
  [[nodiscard]] std::string Schedule() const;

  void BeforeStep() override { Offer("a step of its script"); }
  cudaError_t Before(const harness::Call& call) override;
  void BeforeSleep() override;
  void BeforeLock(const void* mutex) override;
  void AfterLock(const void* mutex) override { locked_.insert(mutex); }
  void AfterUnlock(const void* mutex) override { locked_.erase(mutex); }

 private:
  class Actor {
   public:
    Actor() { sem_init(&turn_, 0, 0); }
    ~Actor() { sem_destroy(&turn_); }
    Actor(const Actor&) = delete;
    Actor& operator=(const Actor&) = delete;

    void GiveTurn() { sem_post(&turn_); }
    void AwaitTurn();

    const void* wanted_mutex = nullptr;
    bool sleeps = false;
    bool fresh = true;
    bool ended = false;

   private:
    sem_t turn_{};
  };

  struct Choice {
    std::size_t taken = 0;
    std::size_t options = 0;
  };

  struct Switch {
    std::size_t from = 0;
    std::size_t to = 0;
    std::string_view before;
  };

  void Act(std::size_t index, const std::function<void()>& body);
  void EndTurn();
  [[nodiscard]] bool CanRun(std::size_t index) const;
  [[nodiscard]] bool IsAwake(std::size_t index) const;
  [[nodiscard]] std::vector<std::size_t> Candidates() const;
  std::size_t Choose(std::size_t options);
  void Offer(std::string_view before);

  // All belong to the thread whose turn it is.
  const Bound bound_;
  std::vector<Choice> trail_;
  std::size_t depth_ = 0;
  int preemptions_ = 0;
  std::deque<Actor> actors_;
  std::size_t running_ = 0;
  std::set<const void*> locked_;
  std::vector<Switch> switches_;
};

}  // namespace proof
