#include "stress/replay/lines.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <utility>

namespace replay {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{1} << 16U;
constexpr std::size_t kLongestLine = std::size_t{1} << 20U;

bool DeclaresUtf16(std::string_view bytes) {
  return bytes.substr(0, 2) == "\xff\xfe" || bytes.substr(0, 2) == "\xfe\xff";
}

}  // namespace

Utf16Decoder::Utf16Decoder() : converter_(iconv_open("UTF-8", "UTF-16")) {
  if (reinterpret_cast<std::intptr_t>(converter_) == -1) throw BadLine("this system's iconv cannot read UTF-16");
}

std::size_t Utf16Decoder::Decode(std::string& bytes, std::string& text) {
  char* next = bytes.data();
  std::size_t left = bytes.size();
  std::size_t room = 2 * left;
  text.resize(text.size() + room);
  char* end = &text[text.size() - room];
  const bool damaged = iconv(converter_, &next, &left, &end, &room) == SIZE_MAX && errno == EILSEQ;
  text.resize(text.size() - room);
  // The text before the damage is given first, so that the error comes on the right line.
  if (damaged && left == bytes.size()) throw BadLine("this is not valid UTF-16");
  return bytes.size() - left;
}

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
  const std::size_t kept = bytes_.size();
  bytes_.resize(kept + kChunkBytes);
  input_.read(&bytes_[kept], kChunkBytes);
  if (input_.bad()) throw BadLine("cannot be read");
  bytes_.resize(kept + static_cast<std::size_t>(input_.gcount()));

  if (!std::exchange(begun_, true) && DeclaresUtf16(bytes_)) utf16_.emplace();
  if (!utf16_) text_ += bytes_;
  const std::size_t used = utf16_ ? utf16_->Decode(bytes_, text_) : bytes_.size();
  bytes_.erase(0, used);
  return used != 0;
}

}  // namespace replay
