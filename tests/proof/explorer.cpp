#include "tests/proof/explorer.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace proof {
namespace {

// The other calls read what no script changes, or touch only their own thread's state.
bool IsVisibleToOthers(const harness::Call& call) {
  const auto starts_with = [&call](std::string_view start) { return call.name.substr(0, start.size()) == start; };
  return starts_with("cudaEvent") || ObtainsMemory(call) || ReleasesMemory(call) || IsCallOnGraph(call) ||
         call.name == "cudaStreamWaitEvent" || call.name.find("Synchronize") != std::string_view::npos;
}

}  // namespace

void Explorer::Actor::AwaitTurn() {
  while (sem_wait(&turn_) != 0) {  // A signal has interrupted it.
  }
}

void Explorer::Run(const std::vector<std::function<void()>>& threads) {
  depth_ = 0;
  preemptions_ = 0;
  switches_.clear();
  actors_.clear();
  for (std::size_t count = 0; count < threads.size(); ++count) actors_.emplace_back();
  running_ = Choose(threads.size());
  actors_[running_].GiveTurn();

  std::vector<std::thread> started;
  started.reserve(threads.size());
  for (std::size_t index = 0; index < threads.size(); ++index) {
    started.emplace_back([this, index, &threads] { Act(index, threads[index]); });
  }
  for (std::thread& thread : started) thread.join();
  if (depth_ != trail_.size()) GiveUp("a replay ended early: the threads are not deterministic");
}

void Explorer::Act(std::size_t index, const std::function<void()>& body) {
  // An allocator can tell that a thread has exited, so its turn must last until the allocator's thread-local objects
  // are destroyed. This one is older, and so goes after them.
  struct AtExit {
    ~AtExit() { explorer->EndTurn(); }
    Explorer* explorer;
  };
  thread_local const AtExit at_exit{this};
  thread_local const Backstage backstage;
  actors_[index].AwaitTurn();
  body();
}

void Explorer::EndTurn() {
  const Backstage backstage;
  actors_[running_].ended = true;
  if (!std::all_of(actors_.begin(), actors_.end(), [](const Actor& actor) { return actor.ended; })) Offer("its end");
}

bool Explorer::Advance() {
  while (!trail_.empty() && ++trail_.back().taken == trail_.back().options) trail_.pop_back();
  return !trail_.empty();
}

std::string Explorer::Schedule() const {
  std::string text;
  for (const Switch& one : switches_) {
    text += "thread " + std::to_string(one.from) + " gives way to " + std::to_string(one.to) + " before " +
            std::string(one.before) + "\n";
  }
  return text;
}

cudaError_t Explorer::Before(const harness::Call& call) {
  if (IsVisibleToOthers(call)) Offer(call.name);
  return cudaSuccess;
}

// Returns only once the mutex is free, so no thread ever blocks in a real one.
void Explorer::BeforeLock(const void* mutex) {
  Actor& actor = actors_[running_];
  actor.wanted_mutex = mutex;
  if ((bound_.at_locks && !is_undisturbed) || !CanRun(running_)) Offer("a lock");
  actor.wanted_mutex = nullptr;
}

void Explorer::BeforeSleep() {
  Actor& actor = actors_[running_];
  actor.sleeps = true;
  Offer("a sleep");
  actor.sleeps = false;
}

bool Explorer::IsAwake(std::size_t index) const { return CanRun(index) && !actors_[index].sleeps; }

bool Explorer::CanRun(std::size_t index) const {
  return !actors_[index].ended && locked_.count(actors_[index].wanted_mutex) == 0;
}

std::vector<std::size_t> Explorer::Candidates() const {
  const bool would_preempt = IsAwake(running_);
  if (would_preempt && preemptions_ == bound_.preemptions) return {running_};
  std::vector<std::size_t> candidates;
  for (std::size_t offset = 0; offset < actors_.size(); ++offset) {
    const std::size_t index = (running_ + offset) % actors_.size();
    if (would_preempt ? CanRun(index) : IsAwake(index)) candidates.push_back(index);
  }
  for (std::size_t offset = 1; candidates.empty() && offset <= actors_.size(); ++offset) {  // Sleepers wake in turn.
    const std::size_t index = (running_ + offset) % actors_.size();
    if (CanRun(index)) candidates.push_back(index);
  }
  return candidates;
}

std::size_t Explorer::Choose(std::size_t options) {
  if (options == 1) return 0;
  if (depth_ == trail_.size()) trail_.push_back({0, options});
  if (trail_[depth_].options != options) GiveUp("a replay went another way: the threads are not deterministic");
  return trail_[depth_++].taken;
}

void Explorer::Offer(std::string_view before) {
  // A thread that has done nothing yet was chosen just now. To choose again would only repeat other schedules.
  if (std::exchange(actors_[running_].fresh, false) && CanRun(running_)) return;
  const std::vector<std::size_t> candidates = Candidates();
  if (candidates.empty()) GiveUp("deadlock after this schedule:\n" + Schedule());
  const std::size_t self = running_;
  const std::size_t next = candidates[Choose(candidates.size())];
  if (next == self) return;
  if (IsAwake(self)) ++preemptions_;
  switches_.push_back({self, next, before});
  running_ = next;
  const bool ended = actors_[self].ended;
  actors_[next].GiveTurn();
  if (!ended) actors_[self].AwaitTurn();
}

}  // namespace proof
