#pragma once

#include <sys/wait.h>
#include <unistd.h>

namespace test {

/// False also if the child crashes or hangs.
template <typename Body>
bool HoldsInForkedChild(Body body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace test
