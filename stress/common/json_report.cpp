#include "stress/common/json_report.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <system_error>
#include <vector>

namespace stress {
namespace {

[[noreturn]] void ThrowPastLimit(std::size_t limit, const char* unit) {
  throw std::runtime_error(fmt::format("it is past a report's limit of {} {}", limit, unit));
}

[[noreturn]] void ThrowCannotRead() { throw std::system_error(errno, std::generic_category(), "it cannot be read"); }

void CheckReportSize(std::size_t bytes) {
  if (bytes > kMaxReportBytes) ThrowPastLimit(kMaxReportBytes >> 20U, "MiB");
}

/// Checks the limits before the parser, which has none, sees the text.
class ReportMeter {
 public:
  void Add(char byte) {
    if (++value_bytes_ > kMaxReportValueBytes) ThrowPastLimit(kMaxReportValueBytes >> 20U, "MiB for one value");
    if (in_string_) {
      in_string_ = escaped_ || byte != '"';
      escaped_ = !escaped_ && byte == '\\';
    } else if (byte == '"') {
      in_string_ = true;
    } else if (byte == '[' || byte == '{') {
      if (++depth_ > kMaxReportDepth) ThrowPastLimit(kMaxReportDepth, "levels of nesting");
      BeginValue();
    } else if (byte == ']' || byte == '}') {
      if (depth_ > 0) --depth_;
    } else if (byte == ',') {
      BeginValue();
    }
  }

 private:
  void BeginValue() {
    if (++values_ > kMaxReportValues) ThrowPastLimit(kMaxReportValues, "values");
    value_bytes_ = 0;
  }

  std::size_t depth_ = 0;
  std::size_t values_ = 0;
  std::size_t value_bytes_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

std::string ReadWithinLimits(std::FILE* file) {
  if (struct stat status{}; fstat(fileno(file), &status) == 0)
    CheckReportSize(static_cast<std::size_t>(status.st_size));
  std::string text;
  ReportMeter meter;
  std::vector<char> chunk(std::size_t{1} << 16U);
  while (std::feof(file) == 0) {
    const std::size_t size = std::fread(chunk.data(), 1, chunk.size(), file);
    if (std::ferror(file) != 0) ThrowCannotRead();
    CheckReportSize(text.size() + size);
    text.append(chunk.data(), size);
    // As Windows PowerShell saves text. Either half of its byte order mark is a byte that UTF-8 never has.
    if (text[0] == '\xFF' || text[0] == '\xFE') throw std::runtime_error("it is in UTF-16, and must be in UTF-8");
    for (const char byte : std::string_view(chunk.data(), size)) meter.Add(byte);
  }
  return text;
}

nlohmann::json ParseReport(const std::string& text) try {
  nlohmann::json report = nlohmann::json::parse(text);
  // The parser takes a zero byte for the end, and would leave whatever follows unread.
  if (text.find('\0') != std::string::npos) throw std::runtime_error("it has a zero byte after its end");
  return report;
} catch (const nlohmann::json::parse_error& error) {
  if (error.byte <= text.size()) throw std::runtime_error(fmt::format("it is not JSON, at byte {}", error.byte));
  throw std::runtime_error(text.empty() ? "it is empty" : "it is cut short");
} catch (const nlohmann::json::out_of_range&) {
  throw std::runtime_error("it holds a number that is too large");
}

}  // namespace

nlohmann::json ReadJsonReport(const std::string& name) {
  if (name == "-") return ParseReport(ReadWithinLimits(stdin));
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(name.c_str(), "rb"), std::fclose);
  if (file == nullptr) ThrowCannotRead();
  return ParseReport(ReadWithinLimits(file.get()));
}

}  // namespace stress
