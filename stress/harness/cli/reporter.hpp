// Keeps the report files about the run that is under way.
#pragma once

#include <chrono>
#include <optional>

#include "stress/common/output.hpp"
#include "stress/harness/cli/run.hpp"

namespace stress {

/// Whatever cannot be written throws a std::runtime_error.
class Reporter {
 public:
  /// Changes no file yet.
  Reporter(const Options& options, const Rank& rank);

  [[nodiscard]] bool UsesStandardOutput() const;

  /// Writes the run as unfinished.
  void Update(const Run& run);
  /// Does so if a trial has ended since. A report of thousands of trials is slow to write, and so may wait for a later
  /// call, unless it has a violation to tell.
  void CatchUp(const Run& run);
  /// One output that fails does not keep the run from the other.
  void Finish(const Run& run) const;

 private:
  std::optional<Output> json_;
  std::optional<Output> junit_;
  std::size_t trials_written_ = 0;
  bool violation_written_ = false;
  std::chrono::steady_clock::time_point rested_;
};

}  // namespace stress
