// With this library preloaded, PyTorch runs on the simulator. Memory, copies, streams, events and graphs are the
// simulator's. A kernel takes its place in a stream or a graph, but computes nothing.
//
// It also has the name of the driver's library, which PyTorch opens for a few calls.
#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "stress/runtime/driver_entry_points.hpp"
#include "stress/runtime/driver_types.hpp"
#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/runtime.hpp"
#include "stress/runtime/work.hpp"

namespace {

constexpr int kDevices = 2;
constexpr std::size_t kDeviceBytes = std::size_t{8} << 30U;
constexpr int kProcessors = 8;
constexpr int kThreadsPerProcessor = 2048;

std::atomic<bool> has_started{false};

// At the first call and not at loading, since the tests fork first.
void Start() {
  [[maybe_unused]] static const bool started = [] {
    harness::StartRuntime({harness::RuntimeKind::kSimulated, kDevices});
    harness::SimulateDeviceMemory(kDeviceBytes);
    return has_started = true;
  }();
}

cudaError_t Launch(cudaStream_t stream) {
  Start();
  return harness::Spin(stream, std::chrono::microseconds(0));
}

template <typename... Arguments>
CUresult CallDriver(const char* name, Arguments... arguments) {
  Start();
  return reinterpret_cast<CUresult (*)(Arguments...)>(harness::FindDriverEntryPoint(name, CUDART_VERSION))(
      arguments...);
}

class GateUntilWait : harness::Interceptor {
 public:
  explicit GateUntilWait(cudaStream_t stream) : gate_(stream) {}

 private:
  cudaError_t Before(const harness::Call& call) override {
    if (call.name == "cudaFree" || call.name == "cudaDeviceSynchronize") gate_.Open();
    return cudaSuccess;
  }

  harness::Gate gate_;
  const harness::ScopedInterceptor watching_{*this};
};

class CallHook : harness::Interceptor {
 public:
  using Callback = void (*)();

  CallHook(const char* name, Callback callback) : name_(name), callback_(callback) {}

 private:
  cudaError_t Before(const harness::Call& call) override {
    if (call.name == name_ && callback_ != nullptr) std::exchange(callback_, nullptr)();
    return cudaSuccess;
  }

  const std::string name_;
  Callback callback_;
  const harness::ScopedInterceptor watching_{*this};
};

template <typename Value>
cudaError_t Answer(Value* place, Value value) {
  if (place != nullptr) *place = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
extern "C" {

// --- The simulator's calls. The layer never reaches its real back ends.

#define HARNESS_CALL(name, suffix, parameters, arguments) \
  cudaError_t __wrap_cuda##name##suffix parameters;       \
  cudaError_t cuda##name##suffix parameters {             \
    Start();                                              \
    return __wrap_cuda##name##suffix arguments;           \
  }                                                       \
  cudaError_t __real_cuda##name##suffix() { std::abort(); }
#include "stress/runtime/calls.def"

CUresult cuCtxGetCurrent(CUcontext* context) { return CallDriver("cuCtxGetCurrent", context); }
// PyTorch calls it only on a thread that has no context.
CUresult cuCtxSetCurrent(CUcontext context) { return CallDriver("cuCtxPushCurrent", context); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return CallDriver("cuDevicePrimaryCtxRetain", context, device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return CallDriver("cuDevicePrimaryCtxGetState", device, flags, active);
}

// --- Other spellings of those.

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return flags == cudaEventRecordDefault ? cudaEventRecord(event, stream) : cudaErrorNotSupported;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/, std::size_t bytes,
                                cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

// --- What the simulator does not model, as far as PyTorch looks at it.

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  (void)std::snprintf(properties->name, sizeof properties->name, "Simulated");
  properties->major = 9;
  properties->totalGlobalMem = kDeviceBytes;
  properties->multiProcessorCount = kProcessors;
  properties->maxThreadsPerMultiProcessor = kThreadsPerProcessor;
  properties->maxThreadsPerBlock = properties->maxThreadsDim[0] = properties->maxThreadsDim[1] = 1024;
  properties->maxGridSize[0] = properties->maxGridSize[1] = properties->maxGridSize[2] = 65535;
  properties->sharedMemPerBlock = std::size_t{48} << 10U;
  properties->warpSize = 32;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return Answer(version, CUDART_VERSION); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int owner) { return Answer(can, device != owner ? 1 : 0); }
cudaError_t cudaDeviceEnablePeerAccess(int /*owner*/, unsigned /*flags*/) { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  Answer(least, 0);
  return Answer(greatest, -5);
}

// PyTorch asks only so that it can warn of an empty graph.
cudaError_t cudaGraphGetNodes(cudaGraph_t /*graph*/, cudaGraphNode_t* /*nodes*/, std::size_t* count) {
  return Answer(count, std::size_t{1});
}

// --- IPC, within one process. A handle of memory is its address. One of an event opens as a new event.

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* start) {
  std::memcpy(handle, &start, sizeof start);
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** start, cudaIpcMemHandle_t handle, unsigned /*flags*/) {
  std::memcpy(start, &handle, sizeof *start);
  return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void* /*start*/) { return cudaSuccess; }
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t /*event*/) { return Answer(handle, {}); }
cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t) { return cudaEventCreate(event); }

// --- Kernels, as nvcc's code launches them.

// Before CUDA 13.
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, std::size_t, cudaStream_t stream) {
  return Launch(stream);
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return Answer(kernel, static_cast<cudaKernel_t>(const_cast<void*>(function)));
}

cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, std::size_t, cudaStream_t stream) {
  return Launch(stream);
}

// --- cuBLAS, so that a model's steps allocate what they would, workspaces included.

#define CUBLAS_CALL(name) \
  int cublas##name() { return 0; }
CUBLAS_CALL(Create_v2)
CUBLAS_CALL(SetMathMode)
CUBLAS_CALL(SetStream_v2)
CUBLAS_CALL(SetWorkspace_v2)
CUBLAS_CALL(Sgemm_v2)
CUBLAS_CALL(SgemmStridedBatched)

// --- For the tests.

int simulated_has_started() { return has_started ? 1 : 0; }

harness::Gate* simulated_close_gate(cudaStream_t stream) { return new harness::Gate(stream); }
void simulated_open_gate(harness::Gate* gate) { delete gate; }

// Once in a process.
void simulated_stall_until_waited_for(cudaStream_t stream) { static GateUntilWait gate(stream); }

// The callback runs before this thread's next call of that name.
void* simulated_add_hook(const char* name, void (*callback)()) { return new CallHook(name, callback); }
void simulated_remove_hook(void* hook) { delete static_cast<CallHook*>(hook); }

// Prints each, and gives their number.
int simulated_take_violations() {
  const std::vector<std::string> violations = harness::TakeViolations();
  for (const std::string& violation : violations) (void)std::fprintf(stderr, "%s\n", violation.c_str());
  return static_cast<int>(violations.size());
}
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
