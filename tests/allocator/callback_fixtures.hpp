// Fixtures for tests that call the allocator while an observer's callback is running.
#pragma once

#include <future>

#include "tests/allocator/clock.hpp"
#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {

/// Runs the action, once, when memory has come from the driver.
struct AtNextReserve final : caching_allocator::Observer {
  void OnReserve(const caching_allocator::DriverEvent& /*memory*/) override {
    if (action) std::exchange(action, nullptr)();
  }
  std::function<void()> action;
};

/// Runs the action, once, when memory is about to go back to the driver.
struct AtFirstRelease final : caching_allocator::Observer {
  explicit AtFirstRelease(std::function<void()> its_action) : action(std::move(its_action)) {}
  void OnRelease(const caching_allocator::DriverEvent& /*memory*/) override {
    if (action) std::exchange(action, nullptr)();
  }
  std::function<void()> action;
};

template <typename Result>
bool HasEnded(const std::future<Result>& call) {
  return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

/// Starts the call on a thread whose patience never runs out, and returns once it has ended or is waiting.
template <typename Call>
auto StartPatiently(Call call) {
  const int waiting = StoppedClock::reads + 100;
  auto started = std::async(std::launch::async, [call] {
    const StoppedClock clock;
    return call();
  });
  CHECK(Eventually([&] { return HasEnded(started) || StoppedClock::reads > waiting; }));
  return started;
}

}  // namespace allocator_test
