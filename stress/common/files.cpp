#include "stress/common/files.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>

namespace stress {
namespace {

/// A file beside its target, so that renaming it is atomic. It is removed unless committed.
class Draft {
 public:
  explicit Draft(std::filesystem::path target)
      : target_(std::move(target)),
        name_(target_.parent_path() / ("." + std::to_string(std::random_device()()) + ".tmp")) {
    struct stat old{};
    const bool replaces = lstat(target_.c_str(), &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) {
      throw std::runtime_error("cannot write " + target_.string() + ": not a regular file");
    }
    file_ = open(name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file_ < 0) ThrowCannotWrite(target_, errno);
    if (replaces) fchmod(file_, old.st_mode & ACCESSPERMS);  // It fails only where files have no modes.
  }
  ~Draft() {
    close(file_);
    unlink(name_.c_str());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void Commit(const std::function<void(int)>& write) const {
    write(file_);
    if (fsync(file_) != 0 || std::rename(name_.c_str(), target_.c_str()) != 0) ThrowCannotWrite(target_, errno);
  }

 private:
  std::filesystem::path target_;
  std::filesystem::path name_;
  int file_ = -1;
};

}  // namespace

void ThrowCannotWrite(const std::filesystem::path& name, int cause) {
  throw std::system_error(cause, std::generic_category(), "cannot write " + name.string());
}

void WriteAll(int descriptor, std::string_view text, const std::filesystem::path& name) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {  // Some launchers leave their pipes non-blocking.
      pollfd room{descriptor, POLLOUT, 0};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      ThrowCannotWrite(name, errno);
    }
  }
}

void CheckWritable(const std::filesystem::path& path) { const Draft draft(path); }

void WriteAtomically(const std::filesystem::path& path, std::string_view text) {
  ReplaceAtomically(path, [&](int file) { WriteAll(file, text, path); });
}

void ReplaceAtomically(const std::filesystem::path& path, const std::function<void(int)>& write) {
  Draft(path).Commit(write);
}

std::string ReadFile(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "allocator-stress.XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) {
    const int cause = errno;
    throw std::system_error(cause, std::generic_category(), "cannot create " + name);
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace stress
