#include "tests/support/runtime.hpp"

#include <stdexcept>

namespace test {
namespace {

void ThrowIfFailed(cudaError_t error, const char* action) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("cannot ") + action + ": " + cudaGetErrorName(error));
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

}  // namespace test
