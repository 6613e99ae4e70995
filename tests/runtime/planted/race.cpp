// Two threads write one variable, each amid CUDA calls. With "racy" nothing orders the writes, and ThreadSanitizer must
// say so although both threads took the simulator's locks. In the other modes CUDA orders them, and it must not.
#include <atomic>
#include <string_view>
#include <thread>

#include "stress/runtime/runtime.hpp"
#include "stress/runtime/work.hpp"

namespace {

int contested = 0;

// All that an allocator does, and work of its own besides.
bool UseCuda() {
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  void* memory = nullptr;
  return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess &&
         cudaEventCreate(&event) == cudaSuccess && cudaMalloc(&memory, 256) == cudaSuccess &&
         harness::Stamp(stream, memory, 256, 1) == cudaSuccess && cudaEventRecord(event, stream) == cudaSuccess &&
         cudaEventSynchronize(event) == cudaSuccess && cudaEventQuery(event) == cudaSuccess &&
         cudaFree(memory) == cudaSuccess && cudaEventDestroy(event) == cudaSuccess &&
         cudaStreamDestroy(stream) == cudaSuccess;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc == 2 ? argv[1] : "";
  harness::StartRuntime({harness::RuntimeKind::kSimulated, 1});
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess) return 1;
  if (cudaEventCreate(&event) != cudaSuccess) return 1;

  std::atomic<bool> first_is_done{false};  // Relaxed, so it takes turns without ordering anything.
  bool first_succeeded = false;
  std::thread first([&] {
    first_succeeded = cudaLaunchHostFunc(
                          stream, [](void*) { contested = 1; }, nullptr) == cudaSuccess &&
                      cudaEventRecord(event, stream) == cudaSuccess && UseCuda();
    first_is_done.store(true, std::memory_order_relaxed);
  });
  while (!first_is_done.load(std::memory_order_relaxed)) std::this_thread::yield();

  bool succeeded = UseCuda();
  if (mode == "queried") succeeded = succeeded && cudaEventQuery(event) == cudaSuccess;
  if (mode == "synchronised") succeeded = succeeded && cudaStreamSynchronize(stream) == cudaSuccess;
  ++contested;
  first.join();
  return succeeded && first_succeeded && contested == 2 ? 0 : 1;
}
