// Usage: exit-client simulated|cuda return|reset|fork. It must end with status 0, having printed nothing.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "stress/runtime/runtime.hpp"

extern "C" bool UseInProgram();
extern "C" bool UseInFirstLibrary();
extern "C" bool UseInSecondLibrary();

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const bool simulated = std::string_view(argv[1]) == "simulated";
  const std::string_view ending = argv[2];
  harness::StartRuntime({simulated ? harness::RuntimeKind::kSimulated : harness::RuntimeKind::kCuda});
  if (!UseInProgram() || !UseInFirstLibrary() || !UseInSecondLibrary()) return 1;
  if (ending == "reset") return cudaDeviceReset() == cudaSuccess ? 0 : 1;
  if (ending != "fork") return 0;
  const pid_t child = fork();
  if (child == 0) return 0;
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0 && UseInProgram() ? 0 : 1;
} catch (const harness::NoGpuError&) {
  return 77;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
