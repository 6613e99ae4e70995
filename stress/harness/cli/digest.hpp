#pragma once

#include <cstdint>
#include <string>

#include "stress/harness/cli/run.hpp"

namespace stress {

/// What the summary of a farm needs from one report. Its strings come from the file, and may hold anything.
struct Digest {
  std::string host;
  std::uint64_t rank = 0;
  harness::RuntimeKind runtime = harness::RuntimeKind::kAuto;
  std::string allocator;
  bool heap = false;
  bool interrupted = false;
  std::uint64_t planned = 0;
  Tally tally;
  std::string cause;  // What went wrong in the first trial that has the run's verdict; empty if nothing did.
};

}  // namespace stress
