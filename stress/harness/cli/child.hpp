// One trial's process, seen from outside.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "stress/harness/trial/outcome.hpp"

namespace stress {

class Child {
 public:
  /// Starts this program again for the trial or, if `spec` has no scenario, only to find the runtime. Its files are
  /// named after `stem`. Throws std::system_error.
  Child(const TrialSpec& spec, const std::vector<std::string>& launcher, const std::filesystem::path& stem);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// Gives the outcome once the process has ended. Passes on stop requests, and kills a process that is overdue.
  std::optional<Outcome> Poll();

 private:
  using Clock = std::chrono::steady_clock;

  void Enforce();
  [[nodiscard]] std::string DescribeEnd(int status) const;
  [[nodiscard]] bool EndedOnRequest(int status) const;
  /// What is wrong with the way that a process ended, once its trial had begun.
  [[nodiscard]] std::optional<Finding> JudgeEnd(int status, bool reported, const std::string& output) const;
  [[nodiscard]] Outcome Judge(int status) const;

  std::filesystem::path outcome_file_;
  std::filesystem::path output_file_;
  const char* failure_to_begin_;
  std::string program_;  // The launcher, if there is one.
  pid_t pid_ = 0;        // Also its process group's id. 0 once it is reaped.
  double limit_seconds_;
  Clock::time_point start_ = Clock::now();
  std::optional<Clock::time_point> asked_to_stop_;
  bool killed_ = false;
};

}  // namespace stress
