#include "stress/runtime/interception.hpp"

#include <utility>

#include "stress/runtime/runtime.hpp"

namespace harness {

cudaError_t Interception::Before(const Call& call) {
  const bool can_fail = call.name != "cudaGetLastError" && call.name != "cudaPeekAtLastError";
  for (Interceptor* interceptor : chain_) {
    ++asked_;
    if (interceptor == nullptr) continue;
    if (const cudaError_t error = interceptor->Before(call); error != cudaSuccess && can_fail) return error;
  }
  return cudaSuccess;
}

void Interception::After(const Call& call, cudaError_t result) {
  while (asked_ > 0) {
    if (Interceptor* interceptor = chain_[--asked_]) interceptor->After(call, result);
  }
}

ScopedInterceptor::ScopedInterceptor(Interceptor& interceptor, Scope scope)
    : scope_(scope),
      previous_(scope == Scope::kThisThread ? std::exchange(layer_thread.interceptor, &interceptor)
                                            : process_interceptor.exchange(&interceptor)) {}

ScopedInterceptor::~ScopedInterceptor() {
  if (scope_ == Scope::kThisThread) {
    layer_thread.interceptor = previous_;
  } else {
    process_interceptor.store(previous_);
  }
}

ScopedBypass::ScopedBypass() {
  if (CurrentRuntime().kind != RuntimeKind::kCuda) throw EnvironmentError("only the cuda runtime can be bypassed");
  layer_is_bypassed = true;
}

ScopedBypass::~ScopedBypass() { layer_is_bypassed = false; }

bool InsideRuntime() { return layer_thread.inside; }

}  // namespace harness
