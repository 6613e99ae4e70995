// Questions about the driver's contexts, by handle. A handle is safe to pass only while its context exists or is
// current, or if it is a primary's.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "driver_api.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A context's id plus one, so that zero can mean none. Unlike a handle, an id is never used twice.
using ContextKey = std::uint64_t;

// The key is zero if the context has been reset or destroyed.
inline cudaError_t ReadContextKey(ContextHandle handle, ContextKey& key) {
  unsigned long long id = 0;
  const cudaError_t error = driver::get_context_id(handle, &id);
  key = error == cudaSuccess ? id + 1 : 0;
  return error == cudaErrorContextIsDestroyed ? cudaSuccess : error;
}

inline bool IsAnyContextCurrent() {
  ContextHandle handle = nullptr;
  return driver::get_current_context(&handle) == cudaSuccess && handle != nullptr;
}

// The key is zero if no running context is current.
inline cudaError_t ReadCurrentContext(ContextHandle& handle, ContextKey& key) {
  key = 0;
  const cudaError_t error = driver::get_current_context(&handle);
  return error != cudaSuccess || handle == nullptr ? error : ReadContextKey(handle, key);
}

// Whether a running context of that device is current.
inline bool IsCurrentContextOn(int device) {
  ContextHandle handle = nullptr;
  ContextKey key = 0;
  int current = kNoDevice;
  return ReadCurrentContext(handle, key) == cudaSuccess && key != 0 &&
         driver::get_context_device(&current) == cudaSuccess && current == device;
}

inline cudaError_t IsDeviceRunning(int device, bool& is_running) {
  unsigned flags = 0;
  int active = 0;
  const cudaError_t error = driver::get_primary_state(device, &flags, &active);
  is_running = active != 0;
  return error;
}

// Null if the device is not running. It is not started.
inline cudaError_t FindPrimaryHandle(int device, ContextHandle& handle) {
  handle = nullptr;
  bool is_running = false;
  if (const cudaError_t error = IsDeviceRunning(device, is_running); error != cudaSuccess || !is_running) return error;
  if (const cudaError_t error = driver::retain_primary(&handle, device); error != cudaSuccess) return error;
  return WithRetries([device] { return driver::release_primary(device); });
}

// Unlike cudaSetDevice, it leaves the thread's context alone.
inline cudaError_t StartDevice(int device, ContextHandle& primary) {
  if (const cudaError_t error = cudaInitDevice(device, 0, 0); error != cudaSuccess) return error;
  const cudaError_t error = FindPrimaryHandle(device, primary);
  return FirstError(error, primary == nullptr ? cudaErrorDeviceUninitialized : cudaSuccess);
}

// The device that a runtime call on this thread would use. With no context, the runtime tries the devices in turn and
// passes over those that are another process's in exclusive mode. It makes that choice only when it starts one.
inline cudaError_t FindDeviceOfThisThread(int& device) {
  bool is_known = IsAnyContextCurrent();
  cudaError_t error = cudaGetDevice(&device);
  if (error == cudaSuccess && !is_known) error = IsDeviceRunning(device, is_known);
  if (error != cudaSuccess || is_known) return error;
  std::size_t bytes = 0;
  error = cudaMemGetInfo(&bytes, &bytes);
  if (error == cudaSuccess) error = cudaGetDevice(&device);
  ContextHandle bound = nullptr;
  if (IsAnyContextCurrent()) CleanUpWithRetries([&bound] { return driver::pop_context(&bound); });
  return error;
}

// Of the current context. The legacy stream could tell too, but asking it invalidates other streams' captures.
inline cudaError_t IsCurrentContextGreen(bool& is_green) {
  cudaStream_t stream = nullptr;
  cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (error != cudaSuccess) return error;
  void* green = nullptr;
  error = driver::get_stream_green_context(stream, &green);
  CleanUpWithRetries([stream] { return cudaStreamDestroy(stream); });
  is_green = green != nullptr;
  return error == cudaErrorCallRequiresNewerDriver ? cudaSuccess : error;  // Such a driver has no green contexts.
}

// Makes a context current until the end of the scope, and then leaves the thread as it was, even with none current.
// It takes the caller's word that the context exists; ContextScope checks.
class PushedContext {
 public:
  PushedContext() = default;
  PushedContext(const PushedContext&) = delete;
  PushedContext& operator=(const PushedContext&) = delete;
  ~PushedContext() {
    ContextHandle popped = nullptr;
    if (pushed_) CleanUpWithRetries([&popped] { return driver::pop_context(&popped); });
  }

  [[nodiscard]] cudaError_t Push(ContextHandle handle) {
    const cudaError_t error = driver::push_context(handle);
    pushed_ = error == cudaSuccess;
    return error;
  }

 private:
  bool pushed_ = false;
};

// As PushedContext, for one call.
template <typename Call>
cudaError_t InContext(ContextHandle handle, Call call) {
  ContextHandle current = nullptr;
  PushedContext pushed;
  cudaError_t error = driver::get_current_context(&current);
  if (error == cudaSuccess && current != handle) error = pushed.Push(handle);
  return error != cudaSuccess ? error : call();
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
