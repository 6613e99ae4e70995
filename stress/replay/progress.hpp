// Shows that a long replay is alive.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>

namespace replay {

/// Hears every few thousand rows what is being done: "reading the trace: 8192 rows".
using Progress = std::function<void(const std::string&)>;

/// Picks the reports that are worth a line in a log: the first after a second, and then ever fewer, down to two a
/// minute.
class Pacer {
 public:
  using Seconds = std::chrono::duration<double>;

  bool IsDue(Seconds elapsed) {
    if (elapsed < due_) return false;
    due_ = elapsed + std::min(elapsed, Seconds(30));
    return true;
  }

 private:
  Seconds due_{1};
};

}  // namespace replay
