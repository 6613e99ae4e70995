#include "stress/harness/cli/timestamp.hpp"

#include <array>
#include <ctime>

namespace stress {
namespace {

constexpr const char* kTimestampFormat = "%Y-%m-%dT%H:%M:%SZ";

}  // namespace

std::string FormatTimestamp(Timestamp time) {
  const std::time_t seconds = time.time_since_epoch().count();
  std::tm fields{};
  gmtime_r(&seconds, &fields);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), kTimestampFormat, &fields)};
}

std::optional<Timestamp> ParseTimestamp(const std::string& text) {
  std::tm fields{};
  if (strptime(text.c_str(), kTimestampFormat, &fields) == nullptr) return std::nullopt;
  const Timestamp time{std::chrono::seconds(timegm(&fields))};
  return FormatTimestamp(time) == text ? std::optional(time) : std::nullopt;
}

}  // namespace stress
