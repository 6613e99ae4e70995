// This process's place in a job started by srun or mpirun.
#pragma once

#include <cstdint>
#include <string>

namespace stress {

struct Rank {
  std::uint32_t number = 0;
  std::string host;

  /// Throws UsageError.
  static Rank FromEnvironment();

  [[nodiscard]] std::uint64_t OwnSeed(std::uint64_t seed) const { return seed + (std::uint64_t{number} << 32); }
  /// Expands %h, %r and %%. Without %r, ranks above 0 get ".rankN" before the extension, unless the name is that of a
  /// stream, such as standard output. Throws UsageError, which names the flag.
  [[nodiscard]] std::string OwnFile(const char* flag, const std::string& pattern) const;
};

}  // namespace stress
