#include "stress/harness/cli/rank.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "stress/common/usage_error.hpp"

namespace stress {

namespace {

bool NamesStream(const std::string& name) {
  std::error_code ignored;
  return name == "-" || name == "/dev/stdout" || name == "/dev/stderr" || name.rfind("/dev/fd/", 0) == 0 ||
         name.rfind("/proc/self/fd/", 0) == 0 || std::filesystem::is_other(name, ignored);
}

}  // namespace

Rank Rank::FromEnvironment() {
  Rank rank;
  utsname system{};
  rank.host = uname(&system) == 0 ? system.nodename : "unknown";

  // Slurm's comes last: under mpirun in a batch job, all the ranks of a node inherit the same one.
  for (const char* variable :
       {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"}) {
    const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    if (text == nullptr || *text == '\0') continue;
    const auto [stop, error] = std::from_chars(text, text + std::strlen(text), rank.number);
    if (error != std::errc() || *stop != '\0') throw UsageError(fmt::format("{} is not a rank: '{}'", variable, text));
    break;
  }
  return rank;
}

std::string Rank::OwnFile(const char* flag, const std::string& pattern) const {
  std::string name;
  bool names_rank = false;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%') {
      name += pattern[i];
    } else if (pattern[++i] == 'h') {
      name += host;
    } else if (pattern[i] == 'r') {
      name += std::to_string(number);
      names_rank = true;
    } else if (pattern[i] == '%') {
      name += '%';
    } else {
      throw UsageError(fmt::format("{} '{}': % must be followed by h, r or %", flag, pattern));
    }
  }
  if (names_rank || number == 0 || name.empty() || NamesStream(name)) return name;
  std::filesystem::path path(name);
  return path.replace_extension(fmt::format(".rank{}{}", number, path.extension().string())).string();
}

}  // namespace stress
