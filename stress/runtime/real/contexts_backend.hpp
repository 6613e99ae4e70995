// Many devices on few GPUs. Each is a driver context, and events, streams and memory belong to a context just as they
// would to a GPU. The CUDA runtime works in whichever context is current, so only devices and contexts need
// translating. Mapped pages belong to a GPU, so all of its devices can reach a page that one of them can.
//
// The program sees primary contexts, by handles that outlive a reset, and has a stack of them for each thread. Whether
// one is current, or started, is only a pretence: the real context of the thread's device is always both.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "stress/runtime/real/cuda_backend.hpp"

namespace harness {

/// Binds a context ahead of each call at which the runtime would.
class BindingBackend : public CudaBackend {
 public:
#define HARNESS_CALL(name, suffix, parameters, arguments)                    \
  cudaError_t name parameters override {                                     \
    constexpr bool kBinds = BindsContext("cuda" #name);                      \
    const cudaError_t error = kBinds ? Bind() : cudaSuccess;                 \
    return error == cudaSuccess ? CudaBackend::name arguments : Fail(error); \
  }
#include "stress/runtime/calls.def"

 protected:
  virtual cudaError_t Bind() = 0;
};

class ContextsBackend final : public BindingBackend {
 public:
  /// Deals the contexts out to the GPUs in turn. Throws EnvironmentError.
  ContextsBackend(int devices, int gpus);

  cudaError_t GetDevice(int* device) override;
  cudaError_t SetDevice(int device) override;
  cudaError_t InitDevice(int device, unsigned device_flags, unsigned flags) override;
  cudaError_t GetDeviceCount(int* count) override;
  cudaError_t DeviceReset() override;
  cudaError_t PointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) override;
#if CUDART_VERSION >= 12080
  cudaError_t StreamGetDevice(cudaStream_t stream, int* device) override;
#endif

  // contexts_driver.cpp
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) CUresult Cu##name parameters override;
#include "stress/runtime/driver_calls.def"

  void Enter() override;
  bool Supports(ContextKind /*kind*/) override { return false; }
  cudaError_t Launch(cudaStream_t stream, const Kernel& kernel) override;
  cudaError_t CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) override;

 private:
  enum class State { kStopped, kOnlyRetained, kStarted };

  /// One device. Its address is the handle of its primary context.
  struct Slot {
    std::atomic<CUcontext> context{nullptr};  // Null if none could be made, as after a fault.
    std::atomic<unsigned long long> id{0};    // Unique to the context, which its handle is not.
    std::atomic<State> state{State::kStarted};
    int retains = 0;  // Guarded by retains_mutex_.
  };

  /// Trivially destructible, so that calls from the destructors of global and thread-local objects still work.
  struct Thread {
    static constexpr std::size_t kMaxDepth = 32;

    int chosen_device = 0;  // By cudaSetDevice. It counts while the stack is empty.
    std::size_t depth = 0;
    int stack[kMaxDepth] = {};
    unsigned long long bound_id = 0;  // Of the real context that is current.

    [[nodiscard]] int Device() const { return depth != 0 ? stack[depth - 1] : chosen_device; }
  };
  static Thread& ThisThread();

  cudaError_t Bind() override;
  cudaError_t Start(int device);
  /// Gives the device a new context at once, since making one later might wait for a closed gate.
  cudaError_t Stop(int device);
  cudaError_t FillSlot(int device);

  [[nodiscard]] bool Exists(int device) const {
    return device >= 0 && static_cast<std::size_t>(device) < slots_.size();
  }
  Slot& SlotAt(int device) { return slots_[static_cast<std::size_t>(device)]; }
  CUcontext HandleOf(int device) { return reinterpret_cast<CUcontext>(&SlotAt(device)); }
  /// Swaps a device for the GPU that it lies on.
  CUresult Translate(CUmemLocation& location) const;
  CUresult DeviceOfHandle(CUcontext handle, int* device);
  CUresult DeviceOfRealContext(CUcontext context, int* device);
  CUresult DeviceOfStream(CUstream stream, int* device);
  /// Why the stream cannot be used, if it is a default one and no started context is current.
  CUresult CheckStream(CUstream stream);

  int gpus_;
  std::vector<Slot> slots_;
  std::mutex retains_mutex_;
};

}  // namespace harness
