#include "stress/runtime/real/green_contexts.hpp"

#include "stress/runtime/real/driver.hpp"

namespace harness {

#if CUDA_VERSION >= 12040

#define HARNESS_FIND(name) reinterpret_cast<decltype(&(name))>(FindDriverSymbol(#name))

bool HasGreenContexts() { return HARNESS_FIND(cuGreenCtxCreate) != nullptr; }

CUresult CreateGreenContext(CUdevice device, CUgreenCtx* green, CUcontext* context) {
  constexpr unsigned kMultiprocessors = 16;
  CUdevResource all{};
  CUdevResource part{};
  CUdevResource rest{};
  unsigned parts = 1;
  CUdevResourceDesc description = nullptr;
  CUresult result = HARNESS_FIND(cuDeviceGetDevResource)(device, &all, CU_DEV_RESOURCE_TYPE_SM);
  if (result != CUDA_SUCCESS) return result;
  result = HARNESS_FIND(cuDevSmResourceSplitByCount)(&part, &parts, &all, &rest, 0, kMultiprocessors);
  if (result != CUDA_SUCCESS) return result;
  result = HARNESS_FIND(cuDevResourceGenerateDesc)(&description, &part, 1);
  if (result != CUDA_SUCCESS) return result;
  result = HARNESS_FIND(cuGreenCtxCreate)(green, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
  return result != CUDA_SUCCESS ? result : HARNESS_FIND(cuCtxFromGreenCtx)(context, *green);
}

CUresult DestroyGreenContext(CUgreenCtx green) { return HARNESS_FIND(cuGreenCtxDestroy)(green); }

#else

bool HasGreenContexts() { return false; }

CUresult CreateGreenContext(CUdevice /*device*/, CUgreenCtx_st** /*green*/, CUcontext* /*context*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult DestroyGreenContext(CUgreenCtx_st* /*green*/) { return CUDA_ERROR_NOT_SUPPORTED; }

#endif

}  // namespace harness
