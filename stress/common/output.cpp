#include "stress/common/output.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <optional>
#include <system_error>
#include <utility>

#include "caching_allocator/detail/debug/option_values.hpp"
#include "stress/common/files.hpp"
#include "stress/common/usage_error.hpp"

namespace stress {
namespace {

namespace fs = std::filesystem;
using FileStatus = std::optional<struct stat>;  // Nothing if there is no such file.

FileStatus StatusOf(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? FileStatus(status) : std::nullopt;
}

FileStatus StatusOf(const std::string& name, int dash) {
  if (name == "-") return StatusOf(dash);
  struct stat status{};
  return stat(name.c_str(), &status) == 0 ? FileStatus(status) : std::nullopt;
}

/// A terminal or /dev/null keeps nothing, so any number of names can share one.
bool HoldSameData(const FileStatus& left, const FileStatus& right) {
  return left && right && left->st_dev == right->st_dev && left->st_ino == right->st_ino && !S_ISCHR(left->st_mode);
}

bool IsOwnDescriptor(const fs::path& path) { return path.parent_path() == fs::weakly_canonical("/proc/self/fd"); }

/// Follows links, even to a file that does not exist yet, but stops at one that stands for a descriptor of ours.
fs::path FollowLinks(const std::string& name) try {
  constexpr int kMostLinks = 40;  // As in the kernel.
  fs::path path = fs::absolute(name);
  for (int links = 0; links <= kMostLinks; ++links) {
    path = fs::canonical(path.parent_path()) / path.filename();
    if (IsOwnDescriptor(path) || !fs::is_symlink(path)) return path;
    path = path.parent_path() / fs::read_symlink(path);
  }
  ThrowCannotWrite(name, ELOOP);
} catch (const fs::filesystem_error& error) {
  ThrowCannotWrite(name, error.code().value());
}

/// The open descriptor that an output stands for. Writing through it keeps the position and the mode of a redirection.
std::optional<int> FindDescriptor(const std::string& name, const fs::path& target) {
  if (name == "-") return STDOUT_FILENO;
  if (IsOwnDescriptor(target)) {
    if (!fs::is_symlink(target)) ThrowCannotWrite(name, EBADF);
    return std::stoi(target.filename());
  }
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    if (HoldSameData(StatusOf(name, descriptor), StatusOf(descriptor))) return descriptor;
  }
  return std::nullopt;
}

int DuplicateForWriting(const std::string& name, int descriptor) {
  const int flags = fcntl(descriptor, F_GETFL);
  if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY) ThrowCannotWrite(name, EBADF);
  return fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

void RequireOpening(const std::string& name, const std::vector<std::string_view>& openings) {
  std::array<char, 256> head{};
  const std::streamsize size = std::ifstream(name, std::ios::binary).read(head.data(), head.size()).gcount();
  const auto text = caching_allocator::detail::Trimmed({head.data(), static_cast<std::size_t>(size)});
  const auto begins_with = [&](std::string_view opening) { return text.substr(0, opening.size()) == opening; };
  if (size == 0 || std::any_of(openings.begin(), openings.end(), begins_with)) return;
  throw UsageError(name + " holds another kind of file, and would be overwritten: remove it, or name another output");
}

bool AreOneOutput(const std::string& left, const std::string& right) {
  const FileStatus status = StatusOf(left, STDOUT_FILENO);
  if (left == "-" || right == "-" || status) {
    return (left == "-" && right == "-") || HoldSameData(status, StatusOf(right, STDOUT_FILENO));
  }
  return FollowLinks(left) == FollowLinks(right);
}

}  // namespace

Output::Output(std::string name, const std::vector<std::string_view>& openings)
    : name_(std::move(name)), target_(name_ == "-" ? fs::path() : FollowLinks(name_)) {
  const FileStatus status = StatusOf(name_, STDOUT_FILENO);
  if (status && S_ISDIR(status->st_mode)) {
    throw std::runtime_error("cannot write " + name_ + ": it is a folder, not a regular file");
  }
  if (const std::optional<int> descriptor = FindDescriptor(name_, target_)) {
    is_standard_output_ = *descriptor == STDOUT_FILENO || HoldSameData(status, StatusOf(STDOUT_FILENO));
    if (name_ == "-") name_ = "standard output";
    stream_ = DuplicateForWriting(name_, *descriptor);
  } else if (status && !S_ISREG(status->st_mode)) {
    stream_ = open(name_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
  } else {
    // Renaming would get round a file's own protection.
    if (status && access(name_.c_str(), W_OK) != 0) ThrowCannotWrite(name_, errno);
    if (status && !openings.empty()) RequireOpening(name_, openings);
    CheckWritable(target_);
    return;
  }
  if (stream_ < 0) ThrowCannotWrite(name_, errno);
}

Output::~Output() {
  if (IsStream()) close(stream_);
}

void Output::Update(std::string_view text) const {
  if (!IsStream()) WriteAtomically(target_, text);
}

void Output::Finish(std::string_view text) const {
  FinishWith([&](int file) { WriteAll(file, text, name_); });
}

void Output::FinishFrom(std::istream& source) const {
  FinishWith([&](int file) {
    std::vector<char> chunk(std::size_t{1} << 16U);
    while (source.read(chunk.data(), static_cast<std::streamsize>(chunk.size())).gcount() > 0) {
      WriteAll(file, {chunk.data(), static_cast<std::size_t>(source.gcount())}, name_);
    }
    if (!source.eof()) ThrowCannotWrite(name_, EIO);
  });
}

void Output::FinishWith(const std::function<void(int)>& write) const {
  if (!IsStream()) return ReplaceAtomically(target_, write);
  std::fflush(stdout);  // What was printed earlier comes first. FlushStandardOutput reports a failure.
  write(stream_);
}

void RequireDistinct(const std::vector<NamedFile>& outputs, const std::vector<NamedFile>& inputs) {
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    if (output->name.empty()) continue;
    for (auto other = outputs.begin(); other != output; ++other) {
      if (other->name.empty() || !AreOneOutput(other->name, output->name)) continue;
      throw UsageError(fmt::format("{} {} and {} {} are the same file: give each its own", other->role, other->name,
                                   output->role, output->name));
    }
    const FileStatus status = StatusOf(output->name, STDOUT_FILENO);
    for (const NamedFile& input : inputs) {
      // One socket often serves as both standard input and standard output.
      if (!HoldSameData(status, StatusOf(input.name, STDIN_FILENO)) || S_ISSOCK(status->st_mode)) continue;
      throw UsageError(fmt::format("{} {} is {}, and would be overwritten", output->role, output->name, input.role));
    }
  }
}

void FlushStandardOutput() {
  if (std::fflush(stdout) != 0) ThrowCannotWrite("standard output", errno);
  if (std::ferror(stdout) != 0)
    throw std::runtime_error("cannot write standard output: part of it was lost; is the disk full?");
}

}  // namespace stress
