#include "stress/common/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>

namespace stress {
namespace {

/// A file beside its target, so that renaming it is atomic. It is removed unless committed.
class Draft {
 public:
  explicit Draft(const std::filesystem::path& path) : target_(std::filesystem::weakly_canonical(path)) {
    if (std::filesystem::exists(target_) && !std::filesystem::is_regular_file(target_)) {
      throw std::runtime_error("cannot write " + path.string() + ": not a regular file");
    }
    name_ = target_.string() + "." + std::to_string(std::random_device()()) + ".tmp";
    file_ = open(name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file_ < 0) Fail();
  }
  ~Draft() {
    close(file_);
    unlink(name_.c_str());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void Commit(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = write(file_, text.data(), text.size());
      if (written < 0) Fail();
      text.remove_prefix(static_cast<std::size_t>(written));
    }
    if (fsync(file_) != 0 || std::rename(name_.c_str(), target_.c_str()) != 0) Fail();
  }

 private:
  [[noreturn]] void Fail() const {
    const int cause = errno;
    throw std::system_error(cause, std::generic_category(), "cannot write " + target_.string());
  }

  std::filesystem::path target_;
  std::string name_;
  int file_ = -1;
};

}  // namespace

void CheckWritable(const std::filesystem::path& path) { const Draft draft(path); }

void WriteAtomically(const std::filesystem::path& path, const std::string& text) { Draft(path).Commit(text); }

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
