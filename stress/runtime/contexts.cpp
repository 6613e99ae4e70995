#include "stress/runtime/contexts.hpp"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/resource_ledger.hpp"
#include "stress/runtime/thread_state.hpp"

namespace harness {
namespace {

template <typename Method, typename... Arguments>
auto Ask(Method method, Arguments... arguments) {
  const InsideScope inside;
  return (EnterBackend().*method)(arguments...);
}

void ThrowIfFailed(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  throw std::runtime_error(fmt::format("cannot {}: {}", action, cudaGetErrorName(AsRuntimeError(result))));
}

CUresult DestroyAndForget(ContextHandle context) {
  const InsideScope inside;
  // Forgotten first: once it is destroyed, another thread may be given its handles.
  TheLedger().ForgetContext(context);
  return EnterBackend().DestroyContext(context);
}

CUresult PopContext() {
  CUcontext popped = nullptr;
  return Ask(&Backend::CuCtxPopCurrent, &popped);
}

}  // namespace

bool SupportsContexts(ContextKind kind) { return Ask(&Backend::Supports, kind); }

OwnedContext::OwnedContext(ContextKind kind, int device) {
  const InsideScope inside;
  ThrowIfFailed(
      SupportsContexts(kind) ? Ask(&Backend::CreateContext, kind, device, &handle_) : CUDA_ERROR_NOT_SUPPORTED,
      "create a context");
  TheLedger().AddContext(handle_, kind);
}

OwnedContext::~OwnedContext() {
  if (!destroyed_) static_cast<void>(DestroyAndForget(handle_));
}

void OwnedContext::Destroy() {
  if (!std::exchange(destroyed_, true)) ThrowIfFailed(DestroyAndForget(handle_), "destroy a context");
}

ScopedContext::ScopedContext(ContextHandle context) {
  ThrowIfFailed(Ask(&Backend::CuCtxPushCurrent, context), "push a context");
}

ScopedContext::~ScopedContext() { static_cast<void>(PopContext()); }

ContextHandle CurrentContext() {
  CUcontext context = nullptr;
  ThrowIfFailed(Ask(&Backend::CuCtxGetCurrent, &context), "get the current context");
  return context;
}

void ClearCurrentContext() {
  while (CurrentContext() != nullptr) ThrowIfFailed(PopContext(), "pop a context");
}

bool IsDeviceStarted(int device) {
  unsigned flags = 0;
  int active = 0;
  ThrowIfFailed(Ask(&Backend::CuDevicePrimaryCtxGetState, device, &flags, &active), "get a device's state");
  return active != 0;
}

}  // namespace harness
