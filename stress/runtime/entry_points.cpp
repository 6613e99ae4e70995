// The functions that the linker substitutes for the CUDA runtime's.
#include <string_view>

#include "stress/runtime/accounted_calls.hpp"
#include "stress/runtime/backend.hpp"
#include "stress/runtime/interception.hpp"

namespace harness {
namespace {

template <typename Method>
class EntryPoint {
 public:
  EntryPoint(std::string_view name, Method method) : name_(name), method_(method) {}

  template <typename... Arguments>
  cudaError_t operator()(Arguments... arguments) const {
    Interception interception;
    const InsideScope inside;
    if (interception.Empty()) return method_(arguments...);

    Call call{name_};
    (NoteInput(call, arguments), ...);
    const cudaError_t injected = interception.Before(call);
    const cudaError_t result = injected == cudaSuccess ? method_(arguments...) : EnterBackend().Fail(injected);
    if (result == cudaSuccess) (NoteOutput(call, arguments), ...);
    interception.After(call, result);
    return result;
  }

 private:
  std::string_view name_;
  Method method_;
};

cudaError_t CopyOnPerThreadStream(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  Backend& backend = EnterBackend();
  const cudaError_t error = backend.MemcpyAsync(to, from, bytes, kind, cudaStreamPerThread);
  return error != cudaSuccess ? error : backend.StreamSynchronize(cudaStreamPerThread);
}

}  // namespace

int ContextIdEntryPoint(void* context, unsigned long long* id) {
  Interception interception;
  const InsideScope inside;
  const Call call{"cuCtxGetId"};
  cudaError_t result = interception.Empty() ? cudaSuccess : interception.Before(call);
  // The driver's errors never reach the runtime's last-error slot.
  if (result == cudaSuccess) result = EnterBackend().GetContextId(context, id);
  if (!interception.Empty()) interception.After(call, result);
  return result;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,bugprone-macro-parentheses)
#define HARNESS_CALL(name, suffix, parameters, arguments)                                                     \
  extern "C" cudaError_t __wrap_cuda##name##suffix parameters {                                               \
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

// The one driver function that the layer knows has no per-thread version.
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
