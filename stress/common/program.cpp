#include "stress/common/program.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "caching_allocator/version.hpp"

namespace stress {

std::string ProgramVersion() {
  constexpr int kVersion = CACHING_ALLOCATOR_VERSION;
  return fmt::format("{}.{}.{}", kVersion / 10000, kVersion / 100 % 100, kVersion % 100);
}

void IgnoreExportedSettings(std::string_view program) {
  std::vector<std::string> ignored;
  for (const char* setting :
       {"OPTIONS", "TRACE", "DEBUG", "NO_CACHE", "POISON", "REPORT_LEAKS", "REPORT_OUT_OF_MEMORY", "CALL_STACKS"}) {
    const std::string name = fmt::format("CACHING_ALLOCATOR_{}", setting);
    const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
    if (value != nullptr && *value != '\0') ignored.push_back(name);
    unsetenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
  }
  if (ignored.empty()) return;
  const std::string note = fmt::format("{}: note: ignoring the exported {}\n", program, fmt::join(ignored, ", "));
  std::fputs(note.c_str(), stderr);
}

}  // namespace stress
