// Each function launches one kernel, and returns the launch's error.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace graph_test {

using Total = unsigned long long;

struct Words {
  unsigned* data = nullptr;
  std::size_t count = 0;
};

cudaError_t Fill(cudaStream_t stream, Words words, unsigned value);

cudaError_t AddTo(cudaStream_t stream, Total* total, Words words);

/// Runs until `*flag` is set, or for ten seconds.
cudaError_t WaitFor(cudaStream_t stream, const unsigned* flag);

#if CUDART_VERSION >= 12030
/// Makes the condition true and lowers the counter, unless that has reached zero.
cudaError_t CountDown(cudaStream_t stream, cudaGraphConditionalHandle condition, unsigned* counter);
#endif

/// How the two kernels below meet. It lies in device memory, and starts as zeros.
struct Meeting {
  unsigned second_has_started;
  unsigned overlapped;
};

/// False unless the device and the code that it runs both have programmatic dependent launch.
bool CanLaunchEarly();

/// As AddTo, but it first lets the next kernel start, and gives it 100 ms to do so.
/// `trigger`, unless null, is recorded as a programmatic event.
cudaError_t AddLateTo(cudaStream_t stream, Total* total, Words words, Meeting* meeting, cudaEvent_t trigger = nullptr);

enum class Writes { kBeforeItWaits, kAfterItWaits };
enum class Follows { kItsStream, kAnEvent };

/// As Fill, but launched early. Its wait is cudaGridDependencySynchronize.
cudaError_t FillEarly(cudaStream_t stream, Words words, unsigned value, Meeting* meeting, Writes writes,
                      Follows follows = Follows::kItsStream);

}  // namespace graph_test
