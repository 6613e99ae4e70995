// The real CUDA runtime, past the layer, and the real driver.
#pragma once

#include <cstddef>

#include "stress/runtime/driver_types.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define HARNESS_CALL(name, suffix, parameters, arguments) extern "C" cudaError_t __real_cuda##name##suffix parameters;
#include "stress/runtime/calls.def"

namespace harness {

struct Driver {
  // NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments)                      \
  CUresult(*loaded_##name##suffix) parameters = nullptr;                                           \
  CUresult Cu##name parameters const {                                                             \
    return loaded_##name##suffix != nullptr ? loaded_##name##suffix arguments : kNeedsNewerDriver; \
  }
#include "stress/runtime/driver_calls.def"
  // NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

  // For the harness alone.
  CUresult (*create_context)(CUcontext*, unsigned, CUdevice) = nullptr;
  CUresult (*destroy_context)(CUcontext) = nullptr;
  CUresult (*set_context)(CUcontext) = nullptr;
};

/// Loaded on first use, so that a program starts without a driver. Throws EnvironmentError.
const Driver& TheDriver();

/// Null if the driver lacks it.
void* FindDriverSymbol(const char* name);

/// Makes a context current for a scope, unless it is null or current already.
class RealContextScope {
 public:
  explicit RealContextScope(CUcontext context);
  ~RealContextScope();
  RealContextScope(const RealContextScope&) = delete;
  RealContextScope& operator=(const RealContextScope&) = delete;

 private:
  const Driver* pushed_with_ = nullptr;  // Null if nothing was pushed.
};

/// The only context from which a kernel can be launched on the stream. Null for a default stream, and for one that has
/// none to give: the launch says why.
CUcontext RealContextOf(cudaStream_t stream);

/// Null if the thread has made no call that needs a context.
CUcontext RealContext();

}  // namespace harness
