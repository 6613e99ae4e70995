#include "tests/support/runtime.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace test {
namespace {

void ThrowIfFailed(cudaError_t error, const char* action) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("cannot ") + action + ": " + cudaGetErrorName(error));
}

constexpr const char* kChildVariable = "CACHING_ALLOCATOR_TEST_CHILD";

// Commas, brackets and the like mean something in a Catch2 filter.
std::string FilterForTest(const std::string& name) {
  std::string filter;
  for (const char letter : name) {
    if (std::string_view(",[]\\\"~").find(letter) != std::string_view::npos) filter += '\\';
    filter += letter;
  }
  return filter;
}

}  // namespace

Stream::Stream(std::optional<int> device, unsigned flags) {
  int previous = 0;
  if (device) {
    ThrowIfFailed(cudaGetDevice(&previous), "get the device");
    ThrowIfFailed(cudaSetDevice(*device), "set the device");
  }
  const cudaError_t error = cudaStreamCreateWithFlags(&stream_, flags);
  if (device) ThrowIfFailed(cudaSetDevice(previous), "restore the device");
  ThrowIfFailed(error, "create a stream");
}

Stream::~Stream() {
  if (stream_ != nullptr) static_cast<void>(cudaStreamDestroy(stream_));
}

void Stream::Synchronize() const { ThrowIfFailed(cudaStreamSynchronize(stream_), "synchronize a stream"); }

void Stream::Destroy() { ThrowIfFailed(cudaStreamDestroy(Release()), "destroy a stream"); }

bool IsSimulated() { return harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated; }

void SkipUnlessSimulated() {
  if (!IsSimulated()) SKIP("needs the simulator");
}

void SkipUnlessDevices(int count) {
  if (harness::CurrentRuntime().devices < count) SKIP("needs " << count << " devices");
}

bool RanInChildProcess() {
  if (IsSimulated() || std::getenv(kChildVariable) != nullptr) return false;
  // A new program and not a mere fork, whose child could not use CUDA.
  std::string program = "/proc/self/exe";
  std::string runtime = "--runtime=";
  runtime += harness::CurrentRuntime().kind == harness::RuntimeKind::kCuda ? "cuda" : "contexts";
  std::string filter = FilterForTest(Catch::getResultCapture().getCurrentTestName());
  const std::array<char*, 4> arguments = {program.data(), runtime.data(), filter.data(), nullptr};
  pid_t child = 0;
  setenv(kChildVariable, "1", /*replace=*/1);
  const int spawn_error = posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ);
  unsetenv(kChildVariable);
  REQUIRE(spawn_error == 0);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(status == 0);
  return true;
}

}  // namespace test
