// Reads a report, which may be anything.
#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace stress {

// A stress report takes about 1 KiB and 40 values for each trial. No real report is 10 levels deep.
inline constexpr std::size_t kMaxReportBytes = std::size_t{256} << 20U;
inline constexpr std::size_t kMaxReportValues = 16'000'000;
inline constexpr std::size_t kMaxReportValueBytes = std::size_t{1} << 20U;  // One string or number.
inline constexpr std::size_t kMaxReportDepth = 32;

/// "-" is standard input. It stops reading at the first limit that is passed. Throws a std::runtime_error whose message
/// gives the cause but not the name: "it is cut short".
nlohmann::json ReadJsonReport(const std::string& name);

}  // namespace stress
