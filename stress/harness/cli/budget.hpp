// Fits a run into a wall time. Starting CUDA can cost a trial more than its own length, and differs from node to node,
// so each trial's length is chosen as it starts, from what the processes before it cost.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <optional>
#include <vector>

#include "stress/harness/cli/child.hpp"
#include "stress/harness/cli/options.hpp"

namespace stress {

class Budget {
 public:
  /// The time runs from now. `options` must have a budget.
  explicit Budget(const Options& options);

  /// Sorts the cases, the most telling first, and shapes them to their task. Gives how many of the first must run for
  /// the run to count: those that hunt the two races.
  std::size_t Arrange(std::vector<TrialSpec>& cases) const;

  /// The length for a trial that starts now, as the first of `trials_left`. Nothing if it does not fit.
  [[nodiscard]] std::optional<double> LengthOf(bool required, std::size_t trials_left) const;
  /// Notes that a process took this much longer than its trial's length.
  void NoteOverhead(double seconds);
  /// For a process that starts now.
  [[nodiscard]] Deadline deadline() const;

 private:
  [[nodiscard]] double Overhead() const;

  const Options& options_;
  double seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::deque<double> overheads_;  // The latest few.
};

}  // namespace stress
