#include "stress/harness/cli/child.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>
#include <utility>

#include "stress/common/files.hpp"
#include "stress/harness/cli/json.hpp"
#include "stress/harness/cli/options.hpp"
#include "stress/harness/trial/signals.hpp"

namespace stress {
namespace {

constexpr std::chrono::seconds kTimeToStop{10};
constexpr std::chrono::seconds kTimeToDie{10};
constexpr std::size_t kMostOutputKept = 8000;

/// The process gets a group of its own: Ctrl-C then reaches only the parent, and a kill takes a launcher's children.
pid_t Spawn(std::vector<std::string> command, const std::filesystem::path& output) {
  std::vector<char*> argv(command.size() + 1, nullptr);
  std::transform(command.begin(), command.end(), argv.begin(), [](std::string& word) { return word.data(); });

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv.front(), &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + command.front());
  return pid;
}

/// Sanitizers do not all change the exit status, so their output is read.
bool HasSanitizerReport(const std::string& output) {
  const auto has = [&](const char* text) { return output.find(text) != std::string::npos; };
  return has("WARNING: ThreadSanitizer") || has("ERROR: ThreadSanitizer") || has("ERROR: AddressSanitizer") ||
         has("ERROR: LeakSanitizer") || has(": runtime error: ") ||
         (has("========= ERROR SUMMARY: ") && !has("========= ERROR SUMMARY: 0 errors"));
}

Outcome Interrupted() {
  Outcome outcome;
  outcome.verdict = Verdict::kInterrupted;
  outcome.reason = "stopped before it could report";
  return outcome;
}

}  // namespace

Child::Child(const TrialSpec& spec, const std::vector<std::string>& launcher, const std::filesystem::path& stem,
             const std::optional<Deadline>& deadline)
    : outcome_file_(stem.string() + ".json"),
      output_file_(stem.string() + ".log"),
      failure_to_begin_(spec.scenario != nullptr ? "the trial never ran" : "cannot start the runtime"),
      // The trial's own monitor knows more about a hang, so it gets the time to speak first.
      limit_seconds_(spec.seconds + spec.Overtime() + (3 * spec.timeout)),
      deadline_(deadline) {
  std::vector<std::string> command = launcher;
  command.push_back(std::filesystem::read_symlink("/proc/self/exe").string());
  const std::vector<std::string> arguments = ArgumentsFor(spec);
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), {"--outcome-file", outcome_file_.string()});
  if (spec.scenario == nullptr) command.emplace_back("--probe");
  program_ = command.front();
  pid_ = Spawn(std::move(command), output_file_);
}

Child::~Child() {
  if (pid_ != 0) {
    kill(-pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  std::error_code ignored;
  std::filesystem::remove(outcome_file_, ignored);
  std::filesystem::remove(output_file_, ignored);
}

std::optional<Outcome> Child::Poll() {
  int status = 0;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  if (ended < 0) throw std::system_error(errno, std::generic_category(), "cannot wait for a trial");
  if (ended == 0) {
    Enforce();
    if (!BeyondHope()) return std::nullopt;
    status = W_EXITCODE(0, SIGKILL);
  }
  pid_ = 0;
  return SuspectIfStuck(Judge(status));
}

void Child::Stop() {
  if (asked_to_stop_) return;
  asked_to_stop_ = Clock::now();
  kill(-pid_, SIGTERM);
}

double Child::SecondsAlive() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

void Child::Enforce() {
  if (killed_) return;
  if (deadline_) Listen();
  const Clock::time_point now = Clock::now();
  if (StopRequests() > 0 || (deadline_ && now >= deadline_->stop)) Stop();
  const bool overdue = asked_to_stop_ ? now - *asked_to_stop_ > kTimeToStop : SecondsAlive() > limit_seconds_;
  if (overdue || (deadline_ && now >= deadline_->kill)) {
    killed_ = now;
    kill(-pid_, SIGKILL);
  }
}

void Child::Listen() {
  std::error_code absent;
  const auto touch = std::filesystem::last_write_time(outcome_file_, absent);
  if (std::exchange(last_touch_, touch) != touch) last_heard_ = Clock::now();
}

bool Child::BeyondHope() const {
  const Clock::time_point now = Clock::now();
  return killed_ && (now - *killed_ > kTimeToDie || (deadline_ && now >= deadline_->abandon));
}

Outcome Child::SuspectIfStuck(Outcome outcome) const {
  const bool out_of_time = deadline_ && Clock::now() >= deadline_->stop;
  if (!out_of_time || outcome.finding || outcome.verdict == Verdict::kError) return outcome;
  // One that the request ended before it began has not been heard from at all.
  const double silence = std::chrono::duration<double>(killed_.value_or(Clock::now()) - last_heard_).count();
  if (silence <= deadline_->patience || StopRequests() > 0) return outcome;
  outcome.verdict = Verdict::kInconclusive;
  outcome.reason = fmt::format("when the budget ended, it had made no progress for {:.1f} s", silence);
  return outcome;
}

std::string Child::DescribeEnd(int status) const {
  if (killed_) return fmt::format("was killed after {:.1f} s", limit_seconds_);
  if (WIFSIGNALED(status)) return "died on " + SignalName(WTERMSIG(status));
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

bool Child::EndedOnRequest(int status) const {
  constexpr int kShellsSignalBase = 128;  // How a launcher that is a script passes a signal on.
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - kShellsSignalBase;
  return (asked_to_stop_ || StopRequests() > 0) && (killed_ || IsStopRequest(signal));
}

std::optional<Finding> Child::JudgeEnd(int status, bool reported, const std::string& output) const {
  if (HasSanitizerReport(output)) return Finding("sanitizer", "a sanitizer reported on the trial's process");
  if (EndedOnRequest(status)) return std::nullopt;
  if (killed_) return Finding("hang", "the process " + DescribeEnd(status));
  if (WIFSIGNALED(status)) return Finding("crash", SignalName(WTERMSIG(status)));
  if (WEXITSTATUS(status) == 0 && reported) return std::nullopt;
  return Finding("crash",
                 fmt::format("the process {} {} its report", DescribeEnd(status), reported ? "after" : "before"));
}

Outcome Child::Judge(int status) const {
  const std::string output = ReadFile(output_file_);
  const std::string excerpt = output.substr(0, kMostOutputKept);
  // Until the trial begins there is no allocator to blame.
  if (!std::filesystem::exists(outcome_file_)) {
    if (EndedOnRequest(status)) return Interrupted();
    return Outcome::Error(fmt::format("{}: {} {}{}{}", failure_to_begin_, program_, DescribeEnd(status),
                                      output.empty() ? "" : ", and printed:\n", excerpt));
  }
  const std::optional<Outcome> reported = ParseOutcome(ReadFile(outcome_file_));
  if (reported && reported->verdict == Verdict::kError) return *reported;

  Outcome outcome = reported.value_or(Interrupted());
  if (!outcome.finding) outcome.finding = JudgeEnd(status, reported.has_value(), output);
  if (outcome.finding) {
    outcome.verdict = Verdict::kViolation;
    outcome.reason.clear();
    outcome.finding->output.insert(0, excerpt);
  }
  return outcome;
}

}  // namespace stress
