// Reads a report of any format, which may be anything.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "stress/harness/cli/standing.hpp"
#include "stress/harness/cli/timestamp.hpp"

namespace stress {

/// What the summary of a farm needs from one report. Its strings come from the file, and may hold anything.
struct Digest {
  std::string host;
  std::uint64_t rank = 0;
  harness::RuntimeKind runtime = harness::RuntimeKind::kAuto;
  bool fell_back = false;  // It ran on the simulator without being told to.
  std::string allocator;
  bool heap = false;
  std::optional<Timestamp> time;  // Of its end, or else of its start. Format 1 has neither.
  std::uint64_t planned = 0;
  Standing standing;
  std::string cause;                                                // Why the verdict is not clean; empty if it is.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> idle_pairs;  // Of devices, with no pinned migration.
};

/// Throws a std::runtime_error that says why the file is no report.
Digest ReadReport(const std::string& file);

}  // namespace stress
