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

/// How a process is ended, if it lasts until a budget runs out.
struct Deadline {
  std::chrono::steady_clock::time_point stop;
  std::chrono::steady_clock::time_point kill;
  std::chrono::steady_clock::time_point abandon;  // A process that is stuck in the driver outlives even a kill.
  double patience = 0;  // One that must be killed, and has been silent for more seconds than this, is suspect.
};

class Child {
 public:
  /// Starts this program again for the trial or, if `spec` has no scenario, only to find the runtime. Its files are
  /// named after `stem`. Throws std::system_error.
  Child(const TrialSpec& spec, const std::vector<std::string>& launcher, const std::filesystem::path& stem,
        const std::optional<Deadline>& deadline);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// Gives the outcome once the process has ended. Passes on stop requests, and kills a process that is overdue.
  std::optional<Outcome> Poll();
  /// Asks the trial to end now, with its checks.
  void Stop();
  [[nodiscard]] double SecondsAlive() const;

 private:
  using Clock = std::chrono::steady_clock;

  void Enforce();
  void Listen();
  [[nodiscard]] bool BeyondHope() const;
  [[nodiscard]] std::string DescribeEnd(int status) const;
  [[nodiscard]] bool EndedOnRequest(int status) const;
  /// What is wrong with the way that a process ended, once its trial had begun.
  [[nodiscard]] std::optional<Finding> JudgeEnd(int status, bool reported, const std::string& output) const;
  [[nodiscard]] Outcome Judge(int status) const;
  /// A trial that the budget cuts short is left out, unless it was stuck by then.
  [[nodiscard]] Outcome SuspectIfStuck(Outcome outcome) const;

  std::filesystem::path outcome_file_;
  std::filesystem::path output_file_;
  const char* failure_to_begin_;
  std::string program_;  // The launcher, if there is one.
  pid_t pid_ = 0;        // Also its process group's id. 0 once it is reaped.
  double limit_seconds_;
  Clock::time_point start_ = Clock::now();
  std::optional<Clock::time_point> asked_to_stop_;
  std::optional<Clock::time_point> killed_;
  std::optional<Deadline> deadline_;
  // The process touches its outcome file whenever it gets anywhere.
  std::filesystem::file_time_type last_touch_ = std::filesystem::file_time_type::min();
  Clock::time_point last_heard_ = start_;
};

}  // namespace stress
