// For programs that Catch2 cannot run: their allocators last until exit, or their kernels bypass the harness.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace test {

inline void Require(bool condition, const char* claim) {
  if (condition) return;
  std::fprintf(stderr, "false: %s\n", claim);
  std::_Exit(1);
}

}  // namespace test
