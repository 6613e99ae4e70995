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
  /// Expands %h, %r and %%. Without %r, ranks above 0 get ".rankN" before the extension. Throws UsageError.
  [[nodiscard]] std::string OwnFile(const std::string& pattern) const;
};

}  // namespace stress
