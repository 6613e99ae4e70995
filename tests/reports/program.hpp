// The main function of both programs.
#pragma once

#include <cstdio>
#include <exception>
#include <string_view>

#include "stress/runtime/runtime.hpp"

namespace reports_test {

/// The arguments are the runtime, simulated or cuda, and a word for `run`. An exception is printed, and gives 1.
inline int Main(int argc, char** argv, void (*run)(std::string_view)) try {
  if (argc != 3) return 2;
  const bool is_simulated = std::string_view(argv[1]) == "simulated";
  harness::StartRuntime({is_simulated ? harness::RuntimeKind::kSimulated : harness::RuntimeKind::kCuda});
  run(argv[2]);
  return 0;
} catch (const harness::NoGpuError&) {
  return 77;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}

}  // namespace reports_test
