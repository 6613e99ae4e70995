// The programs' own files. A file that a user names as an output is an Output (output.hpp).
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace stress {

/// `cause` is a value of errno.
[[noreturn]] void ThrowCannotWrite(const std::filesystem::path& name, int cause);
/// Throws a std::runtime_error that calls the file `name`.
void WriteAll(int descriptor, std::string_view text, const std::filesystem::path& name);
/// Throws a std::runtime_error, naming the cause, if WriteAtomically could not write there.
void CheckWritable(const std::filesystem::path& path);
/// A reader sees the old file or the whole new one. Throws std::runtime_error.
void WriteAtomically(const std::filesystem::path& path, std::string_view text);
/// The same, for content that `write` puts into the descriptor that it is given.
void ReplaceAtomically(const std::filesystem::path& path, const std::function<void(int)>& write);
/// Empty if the file is missing.
std::string ReadFile(const std::filesystem::path& path);

/// A new private folder, removed with everything in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace stress
