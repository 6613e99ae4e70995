// What the engine asks of the operating system. lifetimes.hpp has the rest.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <string_view>
#include <thread>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline long ProcessId() { return getpid(); }
inline long ThreadId() { return syscall(SYS_gettid); }

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline After(std::chrono::milliseconds patience) { return std::chrono::steady_clock::now() + patience; }

inline bool HasPassed(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

// Good to a few milliseconds, and several times cheaper to read than the exact clock.
inline std::int64_t CoarseNanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (std::int64_t{now.tv_sec} * 1'000'000'000) + now.tv_nsec;
}

inline void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

// For what nothing signals. False if time ran out.
template <typename Condition>
bool PollUntil(Deadline deadline, Condition holds) {
  while (!holds()) {
    if (HasPassed(deadline)) return false;
    Nap();
  }
  return true;
}

inline std::size_t HostMemoryBytes() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

// What `ulimit -v` allows, which is the largest number there is if it sets no limit.
inline std::size_t AddressLimit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  return limit.rlim_cur;
}

// A file that stays open until the process ends. Both methods give zero or an errno.
class AppendOnlyFile {
 public:
  // Empties a regular file and keeps other processes off it. Gives EWOULDBLOCK, and changes nothing, if one has it.
  int Create(const char* path) {
    descriptor_ = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor_ < 0) return errno;
    if (IsShared()) return 0;
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      close(descriptor_);
      return EWOULDBLOCK;
    }
    return ftruncate(descriptor_, 0) != 0 ? errno : 0;
  }

  // One unbuffered write, so threads need no lock.
  [[nodiscard]] int Append(std::string_view text) const {
    ssize_t written = write(descriptor_, text.data(), text.size());
    while (written < 0 && errno == EINTR) written = write(descriptor_, text.data(), text.size());
    if (written < 0) return errno;
    return written == static_cast<ssize_t>(text.size()) ? 0 : ENOSPC;
  }

 private:
  // A device, a pipe, or the log that standard output or standard error goes to.
  [[nodiscard]] bool IsShared() const {
    struct stat own = {};
    const auto is_behind = [&own](int descriptor) {
      struct stat other = {};
      return fstat(descriptor, &other) == 0 && other.st_dev == own.st_dev && other.st_ino == own.st_ino;
    };
    return fstat(descriptor_, &own) != 0 || !S_ISREG(own.st_mode) || is_behind(STDOUT_FILENO) ||
           is_behind(STDERR_FILENO);
  }

  int descriptor_ = -1;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
