// Questions about a stream, by handle. The null handle never gets this far: the public methods translate it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "../base/os.hpp"
#include "context_handle.hpp"
#include "driver_api.hpp"
#include "fence.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// These handles name a different stream in each context, and cudaStreamPerThread also on each thread.
inline bool IsDefaultStream(cudaStream_t stream) { return stream == cudaStreamLegacy || stream == cudaStreamPerThread; }

enum class StreamStatus : std::uint8_t {
  kReady,
  kCapturing,  // For the legacy stream: a blocking stream captures, which makes it just as untouchable.
  kNoContext,  // Its green context has been destroyed, or it is a default stream and no context is current.
};

// Must precede any other call on a stream: even asking a capturing stream's id invalidates its capture.
// Without an answer a free could not tie its block to the graph, so a failure is tried again.
inline cudaError_t ReadStreamStatus(cudaStream_t stream, StreamStatus& status) {
  return WithRetries([&] {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    const cudaError_t error = driver::is_stream_capturing.OrElse(cudaStreamIsCapturing, stream, &capture);
    status = StreamStatus::kReady;
    if (error == cudaErrorStreamCaptureImplicit || capture != cudaStreamCaptureStatusNone) {
      status = StreamStatus::kCapturing;
    } else if (error == cudaErrorContextIsDestroyed || error == kStreamDetached ||
               error == cudaErrorDeviceUninitialized) {
      status = StreamStatus::kNoContext;
    }
    return status == StreamStatus::kReady ? error : cudaSuccess;
  });
}

inline bool HasStatus(cudaStream_t stream, StreamStatus wanted) {
  StreamStatus status = StreamStatus::kReady;
  return ReadStreamStatus(stream, status) == cudaSuccess && status == wanted;
}

inline bool IsCapturing(cudaStream_t stream) { return HasStatus(stream, StreamStatus::kCapturing); }

// Whether the stream and the legacy one follow each other's work. True also on failure. Its context is current.
inline bool IsBlocking(cudaStream_t stream) {
  unsigned flags = 0;
  return IsDefaultStream(stream) || !SucceededElseClear(cudaStreamGetFlags(stream, &flags)) ||
         (flags & cudaStreamNonBlocking) == 0;
}

// Whether all of the stream's own work has ended. False also if it is capturing, or on failure.
inline bool IsIdle(cudaStream_t stream) {
  return HasStatus(stream, StreamStatus::kReady) &&
         SucceededElseClear(InRelaxedCaptureMode([stream] { return cudaStreamQuery(stream); }));
}

// The key that cudaStreamPerThread last gave on this thread. No other thread's stream ever has it.
inline StreamKey& LastOwnKey() {
  thread_local StreamKey key = 0;
  return key;
}

// The key is zero while the stream is capturing. A default handle names the current context's stream.
inline cudaError_t ReadStreamKey(cudaStream_t stream, StreamKey& key) {
  key = 0;
  StreamStatus status = StreamStatus::kReady;
  const cudaError_t status_error = ReadStreamStatus(stream, status);
  if (status_error != cudaSuccess || status == StreamStatus::kCapturing) return status_error;
  unsigned long long id = 0;
  const cudaError_t error = driver::get_stream_id.OrElse(cudaStreamGetId, stream, &id);
  if (error == cudaSuccess) key = id + 1;
  if (stream == cudaStreamPerThread) LastOwnKey() = key;
  return error;
}

// All that decides which stream a default handle names.
struct Caller {
  long thread = 0;
  ContextKey context = 0;  // Zero if unknown, and then it matches no caller.

  static Caller Present() {
    thread_local const long this_thread = ThreadId();
    ContextHandle handle = nullptr;
    Caller caller{this_thread};
    (void)ReadCurrentContext(handle, caller.context);
    return caller;
  }

  [[nodiscard]] bool Matches(const Caller& other) const {
    return context != 0 && context == other.context && thread == other.thread;
  }
};

// The context of a stream that the caller vouches for. A default handle names the stream of the current context if
// that is on `device`, or with kNoDevice; and otherwise the stream of that device's primary, which is started.
inline cudaError_t FindContextHandle(cudaStream_t stream, int device, ContextHandle& handle) {
  if (!IsDefaultStream(stream)) return driver::get_stream_context(stream, &handle);
  ContextKey key = 0;
  int current_device = kNoDevice;
  if (const cudaError_t error = ReadCurrentContext(handle, key); error != cudaSuccess) return error;
  if (key != 0 && device == kNoDevice) return cudaSuccess;
  if (key == 0 && device != kNoDevice) return StartDevice(device, handle);
  if (const cudaError_t error = FindDeviceOfThisThread(current_device); error != cudaSuccess) return error;
  if (key != 0 && device == current_device) return cudaSuccess;
  return StartDevice(device != kNoDevice ? device : current_device, handle);
}

// Makes a runtime call on a stream with that stream's context current, so that the runtime binds no other.
template <typename Call>
cudaError_t InContextOf(cudaStream_t stream, Call call) {
  ContextHandle handle = nullptr;
  const cudaError_t error = FindContextHandle(stream, kNoDevice, handle);
  return error != cudaSuccess ? error : InContext(handle, call);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
