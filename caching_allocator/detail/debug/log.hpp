#pragma once

#include <array>
#include <cstdio>

#include "../../options.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename... Arguments>
void Log(const Options& options, const char* format, Arguments... arguments) noexcept {
  std::array<char, 512> line{};
  (void)std::snprintf(line.data(), line.size(), format, arguments...);
  if (!options.log) return (void)std::fprintf(stderr, "caching_allocator: %s\n", line.data());
  try {
    options.log(line.data());
  } catch (...) {  // NOLINT(bugprone-empty-catch): a broken sink must not lose a block.
  }
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
