// Usage: driver-shutdown simulated|cuda|contexts. Ends with status 0 if, to an object older than the runtime, both the
// runtime and the driver have shut down by the time it is destroyed, though devices can still be counted.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "stress/runtime/runtime.hpp"
#include "tests/runtime/driver_functions.hpp"

namespace {

constexpr int kSkipped = 77;

struct LateCaller {
  CUresult (*get_id)(CUcontext, unsigned long long*) = nullptr;

  ~LateCaller() {
    if (get_id == nullptr) return;
    unsigned long long id = 0;
    int count = 0;
    const CUresult driver = get_id(nullptr, &id);
    const cudaError_t runtime = cudaFree(nullptr);
    const cudaError_t counted = cudaGetDeviceCount(&count);
    if (driver == CUDA_ERROR_DEINITIALIZED && runtime == cudaErrorCudartUnloading && counted == cudaSuccess) return;
    std::fprintf(stderr, "at exit cuCtxGetId gave %d, cudaFree %d and cudaGetDeviceCount %d\n", driver, runtime,
                 counted);
    std::_Exit(1);
  }
} late_caller;

}  // namespace

int main(int argc, char** argv) try {
  using harness::RuntimeKind;
  const std::string_view name = argc == 2 ? argv[1] : "";
  if (name != "simulated" && name != "cuda" && name != "contexts") return 2;
  const RuntimeKind real = name == "cuda" ? RuntimeKind::kCuda : RuntimeKind::kContexts;
  harness::StartRuntime({name == "simulated" ? RuntimeKind::kSimulated : real});
  late_caller.get_id = runtime_test::Cu().get_id;
  return cudaFree(nullptr) == cudaSuccess ? 0 : 1;
} catch (const harness::NoGpuError&) {
  return kSkipped;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
