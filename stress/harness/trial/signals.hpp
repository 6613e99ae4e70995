#pragma once

#include <optional>
#include <string>

namespace stress {

/// From now on the signals by which a user, a terminal or a scheduler ends a job are only counted.
void CatchStopRequests();
int StopRequests();
bool IsStopRequest(int signal);

struct Crash {
  int signal;
  int thread;  // -1 if it was no worker.
};

/// From now on a thread that crashes waits a few seconds before it takes the process down, so that another can tell
/// what it was doing. Signals that a sanitizer handles are left to it.
void CatchCrashes();
std::optional<Crash> FirstCrash();

std::string SignalName(int signal);

}  // namespace stress
