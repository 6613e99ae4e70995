#include "stress/replay/lines.hpp"

#include <algorithm>
#include <utility>

namespace replay {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{1} << 16U;
constexpr std::size_t kLongestLine = std::size_t{1} << 20U;

}  // namespace

bool LineReader::Next(std::string_view& line) {
  ++number_;
  do {
    if (start_ < text_.size() && std::exchange(after_return_, false) && text_[start_] == '\n') ++start_;
    const std::string_view rest = std::string_view(text_).substr(start_);
    const auto end = std::find_if(rest.begin(), rest.end(), [](char byte) { return byte == '\n' || byte == '\r'; });
    if (end != rest.end()) {
      line = rest.substr(0, static_cast<std::size_t>(end - rest.begin()));
      after_return_ = *end == '\r';
      start_ += line.size() + 1;
      return true;
    }
    if (rest.size() > kLongestLine) throw BadLine("longer than 1 MiB, so this is not a CSV file");
  } while (Refill());

  // After a crash, a file may end in zeros that were never written.
  line = std::string_view(text_).substr(0, text_.find_last_not_of('\0') + 1);
  start_ = text_.size();
  unfinished_ = !line.empty();
  return unfinished_;
}

bool LineReader::Refill() {
  text_.erase(0, std::exchange(start_, 0));
  chunk_.resize(kChunkBytes);
  input_.read(chunk_.data(), kChunkBytes);
  if (input_.bad()) throw BadLine("cannot be read");
  std::string_view bytes(chunk_.data(), static_cast<std::size_t>(input_.gcount()));
  if (bytes.empty()) return false;
  if (encoding_ == Encoding::kUnknown) TakeByteOrderMark(bytes);
  if (encoding_ == Encoding::kBytes) {
    text_ += bytes;
  } else {
    AppendUtf16(bytes);
  }
  return true;
}

void LineReader::TakeByteOrderMark(std::string_view& bytes) {
  const auto take = [&bytes](std::string_view mark) {
    const bool found = bytes.substr(0, mark.size()) == mark;
    if (found) bytes.remove_prefix(mark.size());
    return found;
  };
  if (take("\x1f\x8b") || take("PK\x03\x04")) throw BadLine("this is a compressed file or a workbook, not CSV text");
  encoding_ = Encoding::kBytes;
  if (take("\xef\xbb\xbf")) return;
  if (take("\xff\xfe")) encoding_ = Encoding::kUtf16Little;
  if (take("\xfe\xff")) encoding_ = Encoding::kUtf16Big;
}

// Every value of a trace is ASCII, but for the spaces that group digits.
void LineReader::AppendUtf16(std::string_view bytes) {
  const std::size_t high = encoding_ == Encoding::kUtf16Little ? 1 : 0;
  for (; bytes.size() >= 2; bytes.remove_prefix(2)) {
    const int unit = (static_cast<unsigned char>(bytes[high]) * 256) + static_cast<unsigned char>(bytes[1 - high]);
    const char other = unit == 0xa0 || unit == 0x202f ? ' ' : '?';
    text_ += unit < 0x80 ? static_cast<char>(unit) : other;
  }
}

}  // namespace replay
