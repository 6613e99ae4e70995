// The real CUDA runtime, past the layer, and the few driver calls that the runtime has no spelling for.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>

// NOLINTNEXTLINE(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define HARNESS_CALL(name, suffix, parameters, arguments) extern "C" cudaError_t __real_cuda##name##suffix parameters;
#include "stress/runtime/calls.def"

namespace harness {

struct Driver {
  CUresult (*get_device)(CUdevice*, int) = nullptr;
  CUresult (*create_context)(CUcontext*, unsigned, CUdevice) = nullptr;
  CUresult (*destroy_context)(CUcontext) = nullptr;
  CUresult (*get_context)(CUcontext*) = nullptr;
  CUresult (*get_context_id)(CUcontext, unsigned long long*) = nullptr;
  CUresult (*set_context)(CUcontext) = nullptr;
  CUresult (*push_context)(CUcontext) = nullptr;
  CUresult (*pop_context)(CUcontext*) = nullptr;
  CUresult (*get_stream_context)(CUstream, CUcontext*) = nullptr;
  CUresult (*get_pointer_attribute)(void*, CUpointer_attribute, CUdeviceptr) = nullptr;
};

/// Loaded on first use, so that a program starts without a driver. Throws EnvironmentError.
const Driver& TheDriver();

/// The two interfaces give an error the same number.
inline cudaError_t AsRuntimeError(CUresult result) { return static_cast<cudaError_t>(result); }

/// Makes the context of a stream current for a scope: a kernel can be launched from no other.
class StreamContext {
 public:
  explicit StreamContext(cudaStream_t stream);
  ~StreamContext();
  StreamContext(const StreamContext&) = delete;
  StreamContext& operator=(const StreamContext&) = delete;

 private:
  const Driver* pushed_with_ = nullptr;  // Null if the context was current already.
};

/// Null if the thread has made no call that needs a context.
CUcontext CurrentContext();

}  // namespace harness
