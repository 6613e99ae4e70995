// One life of one driver context: a device's primary up to a reset, or one from cuCtxCreate up to its destruction.
// Memory and events die with it. A green context has neither of its own, and counts as its primary.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "context_handle.hpp"
#include "fence.hpp"
#include "memory_kind.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Whether the caller may wait for work on the device, or hold other streams up.
enum class MayWait : std::uint8_t { kNo, kYes };

// A pinned byte that dies with its context. It answers for one from cuCtxCreate, whose handle may dangle.
class Canary {
 public:
  [[nodiscard]] bool Exists() const { return address_ != nullptr; }

  // In the current context.
  cudaError_t Create() {
    if (const cudaError_t error = MemoryKind::Pinned().Allocate(address_, 1); error != cudaSuccess) return error;
    const cudaError_t error = WithRetries([this] { return ReadId(id_); });
    if (error != cudaSuccess) Destroy();
    return error;
  }

  void Destroy() const {
    CleanUpWithRetries([this] { return MemoryKind::Pinned().Free(address_); });
  }

  // Another allocation may have its address by now, but never its id.
  [[gnu::noinline]] cudaError_t Check(bool& alive) const {
    unsigned long long id = 0;
    const cudaError_t error = ReadId(id);
    alive = error == cudaSuccess && id == id_;
    return error == cudaErrorInvalidValue ? cudaSuccess : error;
  }

 private:
  cudaError_t ReadId(unsigned long long& id) const {
    return driver::get_pointer_attribute(&id, kBufferIdAttribute, reinterpret_cast<std::uintptr_t>(address_));
  }

  void* address_ = nullptr;
  unsigned long long id_ = 0;
};

class Context {
 public:
  Context(int device, ContextHandle handle, ContextKey key) : device_(device), handle_(handle), key_(key) {}

  [[nodiscard]] int Device() const { return device_; }
  [[nodiscard]] bool IsPrimary() const { return !canary_.Exists(); }
  // Whether a check has found it dead. It makes no CUDA call.
  [[nodiscard]] bool IsKnownDead() const { return dead_.load(); }

  // Asks the driver about this very context, whichever is current, and starts nothing.
  cudaError_t Check() { return CheckWhileCurrentIs(nullptr); }

  // False also if the driver would not say.
  [[nodiscard]] bool IsAlive() { return Check() == cudaSuccess && !IsKnownDead(); }

  // Whether it lives and is current. A false answer may also be an error's.
  [[nodiscard]] bool IsCurrent() const {
    ContextKey key = 0;
    return HasCurrentHandle() && ReadContextKey(handle_, key) == cudaSuccess && key == key_;
  }

  // The same, and quicker, for a context that is known to live: no other then has its handle.
  [[nodiscard]] bool HasCurrentHandle() const {
    ContextHandle current = nullptr;
    return driver::get_current_context(&current) == cudaSuccess && current == handle_;
  }

  // Null if the context is dead.
  cudaError_t FindHandle(ContextHandle& handle) {
    const cudaError_t error = Check();
    handle = error == cudaSuccess && !IsKnownDead() ? handle_ : nullptr;
    return error;
  }

  FenceStore& Fences() { return fences_; }

  // Waits for all the context's work, and its green contexts'. A dead context has none.
  cudaError_t Drain();
  // With no memory left for a drain, it calls cudaDeviceSynchronize, which ruins any capture in the context.
  cudaError_t DrainOrSynchronize();

  // Fails, and invalidates the capture, if cudaFree would do so because the calling thread is capturing.
  cudaError_t RefuseIfThisThreadCaptures();

  // For the allocator's destructor.
  void ReleaseResources();

 private:
  friend class Contexts;
  friend class ContextScope;

  cudaError_t CheckWhileCurrentIs(ContextHandle current) {
    if (IsKnownDead()) return cudaSuccess;
    bool alive = false;
    ContextKey key = 0;
    const bool handle_is_safe = IsPrimary() || current == handle_;
    const cudaError_t error = handle_is_safe ? ReadContextKey(handle_, key) : canary_.Check(alive);
    if (error == cudaSuccess && !alive && key != key_) dead_.store(true);
    return error;
  }

  [[gnu::noinline]] static cudaError_t FreeOneByte(MemoryKind kind, std::atomic<void*>& left_over) {
    void* byte = left_over.exchange(nullptr);
    if (const cudaError_t error = byte != nullptr ? cudaSuccess : kind.Allocate(byte, 1); error != cudaSuccess) {
      return error;
    }
    const cudaError_t error = kind.Free(byte);
    void* none = nullptr;
    const bool is_spare = error != cudaSuccess && !left_over.compare_exchange_strong(none, byte);
    if (is_spare) CleanUpWithRetries([&] { return kind.Free(byte); });
    return error;
  }

  const int device_;
  const ContextHandle handle_;
  const ContextKey key_;
  Canary canary_;                        // Set before other threads can see the context.
  std::atomic<Context*> next_{nullptr};  // Written under the mutex of Contexts.
  std::atomic<bool> dead_{false};
  // Left by a failed Drain, for the next.
  std::atomic<void*> device_byte_{nullptr};
  std::atomic<void*> pinned_byte_{nullptr};
  FenceStore fences_;
};

// A checked context: if it converts to true, the driver has just said that the context lives, and it is current until
// the end of the scope. Every call that works in the current context is made in one, or after Context::IsCurrent.
class ContextScope {
 public:
  explicit ContextScope(Context& context) {
    ContextHandle current = nullptr;
    error_ = driver::get_current_context(&current);
    if (error_ == cudaSuccess) error_ = context.CheckWhileCurrentIs(current);
    if (error_ != cudaSuccess || context.IsKnownDead()) return;
    if (current != context.handle_) error_ = pushed_.Push(context.handle_);
    entered_ = error_ == cudaSuccess;
  }

  explicit operator bool() const { return entered_; }
  // cudaSuccess for a context that is dead.
  [[nodiscard]] cudaError_t Error() const { return error_; }
  // For a caller that needs the context alive.
  [[nodiscard]] cudaError_t WhyNot() const { return FirstError(error_, cudaErrorContextIsDestroyed); }

 private:
  PushedContext pushed_;
  cudaError_t error_ = cudaSuccess;
  bool entered_ = false;
};

// cudaDeviceSynchronize would invalidate every capture in the context. Freeing a byte waits as well, and spares them.
[[gnu::noinline]] inline cudaError_t Context::Drain() {
  const ContextScope scope(*this);
  if (!scope) return scope.Error();
  const cudaError_t error = FreeOneByte(MemoryKind::Device(), device_byte_);
  if (error != cudaErrorMemoryAllocation) return error;
  ClearLastError(error);
  return FreeOneByte(MemoryKind::Pinned(), pinned_byte_);
}

inline cudaError_t Context::DrainOrSynchronize() {
  const cudaError_t error = Drain();
  if (error != cudaErrorMemoryAllocation) return error;
  ClearLastError(error);
  const ContextScope scope(*this);
  return scope ? InRelaxedCaptureMode(cudaDeviceSynchronize) : scope.Error();
}

// CUDA has no way to ask. But it forbids a query of any event where it forbids cudaFree.
inline cudaError_t Context::RefuseIfThisThreadCaptures() {
  const ContextScope scope(*this);
  if (!scope) return scope.Error();
  return InCaptureMode(cudaStreamCaptureModeThreadLocal, [](cudaStreamCaptureMode callers_mode) {
    if (callers_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
    cudaEvent_t event = nullptr;
    if (const cudaError_t error = CreateEvent(event); error != cudaSuccess) return error;
    const cudaError_t error = cudaEventQuery(event);
    CleanUpWithRetries([event] { return cudaEventDestroy(event); });
    return error;
  });
}

inline void Context::ReleaseResources() {
  CleanUpWithRetries([this] {
    const ContextScope scope(*this);
    if (!scope) return scope.Error();
    fences_.DestroyEvents();
    if (device_byte_ != nullptr) CleanUpWithRetries([this] { return MemoryKind::Device().Free(device_byte_); });
    if (pinned_byte_ != nullptr) CleanUpWithRetries([this] { return MemoryKind::Pinned().Free(pinned_byte_); });
    if (canary_.Exists()) canary_.Destroy();
    return cudaSuccess;
  });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
