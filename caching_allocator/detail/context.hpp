// One life of one device, from first use to cudaDeviceReset. Memory and events die with it.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <new>

#include "cuda_guards.hpp"
#include "mark.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The driver's cuCtxGetId. The runtime's own sign of a reset, the legacy stream's id, cannot be read without
// invalidating other threads' captures.
using ContextIdFunction = int (*)(void* context, unsigned long long* id);

inline cudaError_t FindContextIdFunction(ContextIdFunction& function) {
  void* address = nullptr;
#if CUDART_VERSION >= 13000
  constexpr unsigned kIntroducedIn = 12000;
  const cudaError_t error = cudaGetDriverEntryPointByVersion("cuCtxGetId", &address, kIntroducedIn, 0, nullptr);
#else
  const cudaError_t error = cudaGetDriverEntryPoint("cuCtxGetId", &address, 0, nullptr);
#endif
  function = reinterpret_cast<ContextIdFunction>(address);
  return FirstError(error, address == nullptr ? cudaErrorInsufficientDriver : cudaSuccess);
}

inline cudaError_t ReadContextId(ContextIdFunction function, unsigned long long& id) {
  return function(nullptr, &id) == 0 ? cudaSuccess : cudaErrorDeviceUninitialized;
}

// The runtime starts a device, and binds it to the thread, only at a call that needs it.
inline cudaError_t StartCurrentDevice() {
  return SparingCaptures([] { return cudaFree(nullptr); });
}

class Context {
 public:
  Context(int device, unsigned long long id, ContextIdFunction read_id, std::atomic<bool>& reset_seen)
      : device_(device), id_(id), read_id_(read_id), reset_seen_(reset_seen) {}

  [[nodiscard]] int Device() const { return device_; }
  // Known to have been reset. To find out, call Verify first.
  [[nodiscard]] bool IsDead() const { return dead_.load(); }

  // Needed before touching this context's events or memory, unless the caller vouches for one of its streams.
  cudaError_t Verify() {
    if (IsDead()) return cudaSuccess;
    DeviceGuard guard;
    if (const cudaError_t error = guard.Enter(device_); error != cudaSuccess) return error;
    if (const cudaError_t error = StartCurrentDevice(); error != cudaSuccess) return error;
    return VerifyCurrent();
  }

  // As Verify, when the device is current and started.
  cudaError_t VerifyCurrent() {
    unsigned long long id = 0;
    if (const cudaError_t error = ReadContextId(read_id_, id); error != cudaSuccess) return error;
    Observe(id);
    return cudaSuccess;
  }

  void Observe(unsigned long long current_id) {
    if (current_id != id_ && !dead_.exchange(true)) reset_seen_.store(true);
  }

  // Waits for all work of the device. cudaFree does that, and unlike cudaDeviceSynchronize it spares captures.
  cudaError_t Drain() {
    if (const cudaError_t error = Verify(); error != cudaSuccess || IsDead()) return error;
    DeviceGuard guard;
    if (const cudaError_t error = guard.Enter(device_); error != cudaSuccess) return error;
    void* scratch = scratch_.exchange(nullptr);
    const cudaError_t error = SparingCaptures([&scratch] {
      const cudaError_t allocated = scratch != nullptr ? cudaSuccess : cudaMalloc(&scratch, 1);
      return allocated != cudaSuccess ? allocated : cudaFree(scratch);
    });
    if (error != cudaSuccess && scratch != nullptr) scratch_.store(scratch);
    return error;
  }

  // Null when the host is out of memory.
  Mark* LendMark() noexcept {
    const std::scoped_lock lock(mutex_);
    if (Mark* mark = spare_.Pop()) return mark;
    try {
      return &marks_.emplace_back();
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  void ReturnMark(Mark& mark) {
    const std::scoped_lock lock(mutex_);
    spare_.Push(mark);
  }

  cudaError_t Record(Mark& mark, cudaStream_t stream) const {
    if (mark.event == nullptr) {
      if (const cudaError_t error = CreateEvent(mark); error != cudaSuccess) return error;
    }
    return cudaEventRecord(mark.event, stream);
  }

  // Only for the allocator's destructor, so no event is ever destroyed while another thread could hold it.
  void DestroyEvents() {
    if (!Insist([this] { return Verify(); }) || IsDead()) return;
    for (const Mark& mark : marks_) {
      if (mark.event != nullptr) Insist([&mark] { return cudaEventDestroy(mark.event); });
    }
    if (scratch_.load() != nullptr) Insist([this] { return Drain(); });
  }

 private:
  cudaError_t CreateEvent(Mark& mark) const {
    DeviceGuard guard;
    if (const cudaError_t error = guard.Enter(device_); error != cudaSuccess) return error;
    cudaEvent_t event = nullptr;
    const cudaError_t error = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (error == cudaSuccess) mark.event = event;
    return error;
  }

  const int device_;
  const unsigned long long id_;
  const ContextIdFunction read_id_;
  std::atomic<bool>& reset_seen_;
  std::atomic<bool> dead_{false};
  std::atomic<void*> scratch_{nullptr};  // Left by a failed Drain, for the next.

  std::mutex mutex_;
  std::deque<Mark> marks_;  // Guarded by mutex_.
  MarkStack spare_;         // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
