#pragma once

#include <iconv.h>

#include <cstddef>
#include <istream>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace replay {

/// Something is wrong with one line of a trace. The reader adds which.
class BadLine : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// From UTF-16, in the order that its byte-order mark gives, to UTF-8. Throws BadLine.
class Utf16Decoder {
 public:
  Utf16Decoder();
  ~Utf16Decoder() { iconv_close(converter_); }
  Utf16Decoder(const Utf16Decoder&) = delete;
  Utf16Decoder& operator=(const Utf16Decoder&) = delete;

  /// Appends the whole characters of `bytes` to `text`, and says how many bytes they took.
  std::size_t Decode(std::string& bytes, std::string& text);

 private:
  iconv_t converter_;
};

/// Splits text at LF, CRLF or CR, in constant memory. A trace's values are ASCII, so only UTF-16 needs decoding.
class LineReader {
 public:
  explicit LineReader(std::istream& input) : input_(input) {}

  /// The line is valid until the next call. False at the end. Throws BadLine.
  bool Next(std::string_view& line);

  [[nodiscard]] std::size_t Number() const { return number_; }
  /// Whether the input ended within the last line given.
  [[nodiscard]] bool Unfinished() const { return unfinished_; }

 private:
  bool Refill();

  std::istream& input_;
  bool begun_ = false;
  std::optional<Utf16Decoder> utf16_;
  std::string bytes_;  // Read, and not yet in text_.
  std::string text_;
  std::size_t start_ = 0;  // In text_, of the next line.
  std::size_t number_ = 0;
  bool after_return_ = false;
  bool unfinished_ = false;
};

}  // namespace replay
