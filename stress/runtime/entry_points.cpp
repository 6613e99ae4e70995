// The functions that the linker substitutes for the CUDA runtime's.
#include "stress/runtime/accounted_calls.hpp"
#include "stress/runtime/backend.hpp"
#include "stress/runtime/interception.hpp"
#include "stress/runtime/real/driver.hpp"

namespace harness {
namespace {

cudaError_t CopyOnPerThreadStream(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  Backend& backend = EnterBackend();
  const cudaError_t error = backend.MemcpyAsync(to, from, bytes, kind, cudaStreamPerThread);
  return error != cudaSuccess ? error : backend.StreamSynchronize(cudaStreamPerThread);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,bugprone-macro-parentheses)
#define HARNESS_CALL(name, suffix, parameters, arguments)                                                     \
  extern "C" cudaError_t __wrap_cuda##name##suffix parameters {                                               \
    if (layer_is_bypassed) return __real_cuda##name##suffix arguments;                                        \
    return EntryPoint("cuda" #name, [](auto... given) { return AccountedCalls().name(given...); }) arguments; \
  }
// All that a per-thread spelling changes is the meaning of stream 0.
#define HARNESS_STREAM_CALL(name, suffix, parameters, arguments)       \
  HARNESS_CALL(name, suffix, parameters, arguments)                    \
  extern "C" cudaError_t __wrap_cuda##name##suffix##_ptsz parameters { \
    if (stream == nullptr) stream = cudaStreamPerThread;               \
    return __wrap_cuda##name##suffix arguments;                        \
  }
#include "stress/runtime/calls.def"

extern "C" cudaError_t __wrap_cudaMemcpy_ptds(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return EntryPoint("cudaMemcpy", CopyOnPerThreadStream)(to, from, bytes, kind);
}

// The driver functions that the runtime may look up have no per-thread version.
#if CUDART_VERSION >= 12050
extern "C" [[gnu::alias("__wrap_cudaGetDriverEntryPointByVersion")]] decltype(__wrap_cudaGetDriverEntryPointByVersion)
    __wrap_cudaGetDriverEntryPointByVersion_ptsz;
#endif
#if CUDART_VERSION < 13000
extern "C" [[gnu::alias(
    "__wrap_cudaGetDriverEntryPoint")]] decltype(__wrap_cudaGetDriverEntryPoint) __wrap_cudaGetDriverEntryPoint_ptsz;
#endif
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,bugprone-macro-parentheses)

}  // namespace harness
