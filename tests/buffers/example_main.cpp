// Runs an unmodified example under the harness: `example-NAME simulated` or `example-NAME cuda`.
#include <cstdio>
#include <string>
#include <string_view>

#include "stress/runtime/runtime.hpp"
#include "stress/runtime/work.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
extern "C" int __real_main();

extern "C" int __wrap_main(int argc, char** argv) {
  // NOLINTEND(bugprone-reserved-identifier)
  const bool simulated = argc > 1 && std::string_view(argv[1]) == "simulated";
  try {
    harness::StartRuntime({simulated ? harness::RuntimeKind::kSimulated : harness::RuntimeKind::kCuda, 0});
  } catch (const harness::NoGpuError& error) {
    std::printf("example skipped: %s\n", error.what());
    return 0;
  }
  harness::SimulateLag(1);
  int status = __real_main();
  for (const std::string& violation : harness::TakeViolations()) {
    std::printf("%s\n", violation.c_str());
    status = 1;
  }
  return status;
}
