#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace stress {

using Timestamp = std::chrono::time_point<std::chrono::system_clock, std::chrono::seconds>;

inline Timestamp Now() { return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()); }

/// In UTC: "2025-01-31T23:59:00Z".
std::string FormatTimestamp(Timestamp time);
/// Takes only what FormatTimestamp gives.
std::optional<Timestamp> ParseTimestamp(const std::string& text);

}  // namespace stress
