// Many devices on few GPUs. Each is a driver context, and events, streams and memory belong to a context just as they
// would to a GPU. The CUDA runtime works in whichever context is current, so only device numbers need translating.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "stress/runtime/real/cuda_backend.hpp"

namespace harness {

class ContextsBackend final : public CudaBackend {
 public:
  /// Deals the contexts out to the GPUs in turn. Throws EnvironmentError.
  ContextsBackend(int devices, int gpus);

  void Enter() override;
  cudaError_t GetDevice(int* device) override;
  cudaError_t SetDevice(int device) override;
  cudaError_t GetDeviceCount(int* count) override;
  cudaError_t DeviceReset() override;
  cudaError_t PointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) override;
#if CUDART_VERSION >= 12080
  cudaError_t StreamGetDevice(cudaStream_t stream, int* device) override;
#endif

 private:
  struct Slot {
    std::atomic<CUcontext> context{nullptr};
    std::atomic<std::uint64_t> serial{0};  // Unique to the context, which its handle is not.
  };

  /// Gives the thread's device a new context.
  cudaError_t CreateContext();
  cudaError_t FindDevice(CUresult lookup, CUcontext context, int* device);
  Slot& CurrentSlot();

  int gpus_;
  std::vector<Slot> slots_;
  std::atomic<std::uint64_t> contexts_made_{0};
};

}  // namespace harness
