// What the engine asks of the operating system. fork_guard.hpp has the rest.
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <ctime>
#include <string_view>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline long ProcessId() { return getpid(); }
inline long ThreadId() { return syscall(SYS_gettid); }

// Returns at once unless the flag is 1, and may return early. `longest` is below a second.
inline void SleepWhileSet(std::atomic<int>& flag, std::chrono::nanoseconds longest) {
  const timespec timeout{0, longest.count()};
  syscall(SYS_futex, &flag, FUTEX_WAIT_PRIVATE, 1, &timeout);
}

inline void WakeOneSleeper(std::atomic<int>& flag) { syscall(SYS_futex, &flag, FUTEX_WAKE_PRIVATE, 1); }

inline std::size_t HostMemoryBytes() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

// A file that stays open until the process ends. Both methods give zero or an errno.
class AppendOnlyFile {
 public:
  int Create(const char* path) {
    descriptor_ = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
    return descriptor_ < 0 ? errno : 0;
  }

  // One unbuffered write, so threads need no lock.
  [[nodiscard]] int Append(std::string_view text) const {
    ssize_t written = write(descriptor_, text.data(), text.size());
    while (written < 0 && errno == EINTR) written = write(descriptor_, text.data(), text.size());
    if (written < 0) return errno;
    return written == static_cast<ssize_t>(text.size()) ? 0 : ENOSPC;
  }

 private:
  int descriptor_ = -1;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
