#include "stress/bench/kernel.hpp"

#include <algorithm>
#include <limits>

#include "stress/bench/clock.hpp"
#include "stress/common/cuda.hpp"
#include "stress/runtime/real/kernels.hpp"
#include "stress/runtime/runtime.hpp"
#include "stress/runtime/work.hpp"

// The linker's name for the function behind the layer.
extern "C" cudaError_t __real_cudaGetDevice(int* device);  // NOLINT(bugprone-reserved-identifier)

namespace bench {
namespace {

double FastestCall(cudaError_t (*get_device)(int*)) {
  constexpr int kTries = 20;
  constexpr int kCalls = 5000;
  double fastest = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const Clock::time_point start = Clock::now();
    for (int call = 0, device = 0; call < kCalls; ++call) get_device(&device);
    fastest = std::min(fastest, NanosecondsSince(start) / kCalls);
  }
  return fastest;
}

}  // namespace

bool IsSimulated() { return harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated; }

void LaunchKernel(cudaStream_t stream, std::chrono::microseconds duration) {
  if (harness::CurrentRuntime().kind != harness::RuntimeKind::kCuda) {
    return stress::Require(harness::Spin(stream, duration), "launching a kernel");
  }
  // Spin also looks up the stream's context, which would lower the ceiling and so flatter every allocator.
  harness::Kernel kernel;
  kernel.hold_nanoseconds = static_cast<std::uint64_t>(std::chrono::nanoseconds(duration).count());
  stress::Require(harness::LaunchOnGpu(stream, kernel), "launching a kernel");
}

void WarmStreams(const std::vector<cudaStream_t>& streams) {
  for (const cudaStream_t stream : streams) {
    LaunchKernel(stream);
    stress::Synchronize(stream);
  }
}

double MeasureLayerCost() { return FastestCall(cudaGetDevice) - FastestCall(__real_cudaGetDevice); }

}  // namespace bench
