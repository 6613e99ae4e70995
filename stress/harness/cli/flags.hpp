#pragma once

#include <optional>
#include <string>
#include <vector>

namespace stress {

/// The command line as typed, before any value is checked.
struct Flags {
  std::string runtime = "auto";
  std::string allocator = "hardened";
  std::vector<std::string> scenarios;
  std::vector<std::string> threads;
  std::optional<std::string> streams, devices, seconds, trials, jobs, seed, timeout, fault_rate, budget, json, junit;
  std::optional<std::string> decay_ms;
  std::string launcher;
  std::string outcome_file;
  bool list = false;
  bool quiet = false;
  bool attach = false;
  bool heap = false;
  bool wait_in_stream = false;
  bool no_jitter = false;
  bool probe = false;
};

/// The same for the command summarize.
struct FarmFlags {
  std::vector<std::string> files;
  std::optional<std::string> nodes, max_age;
  bool quiet = false;
  bool require_gpu = false;
};

// These give nothing if they printed the help or the version instead. They throw UsageError.
std::optional<Flags> ReadFlags(int argc, const char* const* argv);
std::optional<FarmFlags> ReadFarmFlags(int argc, const char* const* argv);

}  // namespace stress
