#include "stress/harness/trial/signals.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "stress/harness/trial/activity.hpp"

namespace stress {
namespace {

constexpr unsigned kSecondsToReportCrash = 5;
constexpr std::array kStopSignals{SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU};

std::atomic<int> stop_requests{0};
std::atomic<bool> crashed{false};
std::atomic<int> crash_thread{-1};
std::atomic<int> crash_signal{0};  // Set last.

void OnStopRequest(int /*signal*/) { ++stop_requests; }

void OnCrash(int signal) {
  if (!crashed.exchange(true)) {
    crash_thread = this_worker;
    crash_signal = signal;
  }
  for (unsigned left = kSecondsToReportCrash; left > 0;) left = sleep(left);  // NOLINT(concurrency-mt-unsafe)
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void Handle(int signal, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void CatchStopRequests() {
  for (const int signal : kStopSignals) {
    struct sigaction current = {};
    const bool under_nohup =
        signal == SIGHUP && sigaction(signal, nullptr, &current) == 0 && current.sa_handler == SIG_IGN;
    if (!under_nohup) Handle(signal, OnStopRequest);
  }
}

bool IsStopRequest(int signal) {
  return std::find(kStopSignals.begin(), kStopSignals.end(), signal) != kStopSignals.end();
}

int StopRequests() { return stop_requests; }

void CatchCrashes() {
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE}) {
    struct sigaction current = {};
    if (sigaction(signal, nullptr, &current) == 0 && current.sa_handler == SIG_DFL) Handle(signal, OnCrash);
  }
}

std::optional<Crash> FirstCrash() {
  if (const int signal = crash_signal; signal != 0) return Crash{signal, crash_thread};
  return std::nullopt;
}

std::string SignalName(int signal) {
  return "signal " + std::to_string(signal) + " (" + strsignal(signal) + ")";  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace stress
