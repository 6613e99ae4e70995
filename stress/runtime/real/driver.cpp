#include "stress/runtime/real/driver.hpp"

#include <dlfcn.h>

#include <string>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/runtime.hpp"

namespace harness {
namespace {

template <typename Function>
void LoadSymbol(const char* name, Function*& function, bool required = true) {
  function = reinterpret_cast<Function*>(FindDriverSymbol(name));
  if (function == nullptr && required) throw EnvironmentError(std::string("the CUDA driver lacks ") + name);
}

// Each exported name keeps its signature for ever, whatever the toolkit's headers map it to.
Driver LoadDriver() {
  Driver driver;
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) \
  LoadSymbol("cu" #name #suffix, driver.loaded_##name##suffix, /*required=*/(first) <= kOldestDriver);
#include "stress/runtime/driver_calls.def"
  LoadSymbol("cuCtxCreate_v2", driver.create_context);
  LoadSymbol("cuCtxDestroy_v2", driver.destroy_context);
  LoadSymbol("cuCtxSetCurrent", driver.set_context);
  return driver;
}

}  // namespace

void* FindDriverSymbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw EnvironmentError("cannot load the CUDA driver, libcuda.so.1");
  return dlsym(library, name);
}

const Driver& TheDriver() {
  static const Driver driver = LoadDriver();
  return driver;
}

CUcontext RealContext() {
  CUcontext context = nullptr;
  return TheDriver().CuCtxGetCurrent(&context) == CUDA_SUCCESS ? context : nullptr;
}

CUcontext RealContextOf(cudaStream_t stream) {
  CUcontext context = nullptr;
  return !IsDefaultStream(stream) && TheDriver().CuStreamGetCtx(stream, &context) == CUDA_SUCCESS ? context : nullptr;
}

RealContextScope::RealContextScope(CUcontext context) {
  if (context == nullptr || context == RealContext()) return;
  if (TheDriver().CuCtxPushCurrent(context) == CUDA_SUCCESS) pushed_with_ = &TheDriver();
}

RealContextScope::~RealContextScope() {
  CUcontext popped = nullptr;
  if (pushed_with_ != nullptr) pushed_with_->CuCtxPopCurrent(&popped);
}

}  // namespace harness
