// The files that a user names as outputs. Every failure throws a std::runtime_error that names the file and the cause.
#pragma once

#include <filesystem>
#include <functional>
#include <istream>
#include <string>
#include <string_view>
#include <vector>

namespace stress {

/// One output. A regular file is replaced atomically, through any symbolic links. Anything else is a stream, which is
/// only added to: "-" for standard output, /dev/stdout, /dev/fd/3, a pipe, a device, or the file that standard output
/// or standard error already goes to.
class Output {
 public:
  /// Changes nothing, and throws if it could not write there. With `openings`, it also refuses to replace a file that
  /// begins in none of those ways: such a file is more likely a misplaced input than an earlier output.
  explicit Output(std::string name, const std::vector<std::string_view>& openings = {});
  ~Output();
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  /// A state that a later call supersedes. A stream cannot take it back, and so does not get it.
  void Update(std::string_view text) const;
  /// The last state.
  void Finish(std::string_view text) const;
  /// The same, for more than should be held in memory.
  void FinishFrom(std::istream& source) const;

  [[nodiscard]] bool IsStream() const { return stream_ >= 0; }
  /// If so, whatever else the program prints belongs on standard error.
  [[nodiscard]] bool IsStandardOutput() const { return is_standard_output_; }

 private:
  void FinishWith(const std::function<void(int)>& write) const;

  std::string name_;
  std::filesystem::path target_;  // Where the links lead.
  int stream_ = -1;
  bool is_standard_output_ = false;
};

/// A file, and the flag or the words that a message calls it by. An empty name means that there is none.
struct NamedFile {
  std::string role;
  std::string name;
};

/// Throws UsageError if an output is the same file as another, or as an input. An input of "-" is standard input.
void RequireDistinct(const std::vector<NamedFile>& outputs, const std::vector<NamedFile>& inputs = {});

/// Throws if anything that was printed on standard output has been lost, as on a full disk. Call it before exiting.
void FlushStandardOutput();

}  // namespace stress
