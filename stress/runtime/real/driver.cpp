#include "stress/runtime/real/driver.hpp"

#include <dlfcn.h>

#include <string>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/runtime.hpp"

namespace harness {
namespace {

template <typename Function>
void LoadSymbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) throw EnvironmentError(std::string("the CUDA driver lacks ") + name);
}

Driver LoadDriver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw EnvironmentError("cannot load the CUDA driver, libcuda.so.1");
  // Each exported name keeps its signature for ever, whatever the toolkit's headers map it to.
  Driver driver;
  LoadSymbol(library, "cuDeviceGet", driver.get_device);
  LoadSymbol(library, "cuCtxCreate_v2", driver.create_context);
  LoadSymbol(library, "cuCtxDestroy_v2", driver.destroy_context);
  LoadSymbol(library, "cuCtxGetCurrent", driver.get_context);
  LoadSymbol(library, "cuCtxGetId", driver.get_context_id);
  LoadSymbol(library, "cuCtxSetCurrent", driver.set_context);
  LoadSymbol(library, "cuCtxPushCurrent_v2", driver.push_context);
  LoadSymbol(library, "cuCtxPopCurrent_v2", driver.pop_context);
  LoadSymbol(library, "cuStreamGetCtx", driver.get_stream_context);
  LoadSymbol(library, "cuPointerGetAttribute", driver.get_pointer_attribute);
  return driver;
}

}  // namespace

const Driver& TheDriver() {
  static const Driver driver = LoadDriver();
  return driver;
}

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  return TheDriver().get_context(&context) == CUDA_SUCCESS ? context : nullptr;
}

StreamContext::StreamContext(cudaStream_t stream) {
  CUcontext context = nullptr;
  // If the stream has no context to give, the launch that follows says why.
  if (IsDefaultStream(stream) || TheDriver().get_stream_context(stream, &context) != CUDA_SUCCESS) return;
  if (context != CurrentContext() && TheDriver().push_context(context) == CUDA_SUCCESS) pushed_with_ = &TheDriver();
}

StreamContext::~StreamContext() {
  CUcontext popped = nullptr;
  if (pushed_with_ != nullptr) pushed_with_->pop_context(&popped);
}

}  // namespace harness
