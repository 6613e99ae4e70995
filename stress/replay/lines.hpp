#pragma once

#include <cstddef>
#include <istream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace replay {

/// Something is wrong with one line of a trace. The reader adds which.
class BadLine : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Splits UTF-8 or UTF-16 text at LF, CRLF or CR, in constant memory.
class LineReader {
 public:
  explicit LineReader(std::istream& input) : input_(input) {}

  /// The line is valid until the next call. False at the end. Throws BadLine.
  bool Next(std::string_view& line);

  [[nodiscard]] std::size_t Number() const { return number_; }
  /// Whether the input ended within the last line given.
  [[nodiscard]] bool Unfinished() const { return unfinished_; }

 private:
  enum class Encoding { kUnknown, kBytes, kUtf16Little, kUtf16Big };

  bool Refill();
  void TakeByteOrderMark(std::string_view& bytes);
  void AppendUtf16(std::string_view bytes);

  std::istream& input_;
  Encoding encoding_ = Encoding::kUnknown;
  std::string chunk_;
  std::string text_;
  std::size_t start_ = 0;  // In text_, of the next line.
  std::size_t number_ = 0;
  bool after_return_ = false;
  bool unfinished_ = false;
};

}  // namespace replay
