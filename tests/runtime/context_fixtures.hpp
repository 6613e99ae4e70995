// Short questions to the driver, for the tests of contexts.
#pragma once

#include <array>
#include <functional>

#include "stress/runtime/contexts.hpp"
#include "tests/runtime/driver_functions.hpp"
#include "tests/runtime/fixtures.hpp"

namespace runtime_test {

using harness::ContextKind;
using harness::CurrentContext;
using harness::IsDeviceStarted;
using harness::OwnedContext;
using harness::ScopedContext;

inline void SkipUnlessSupported(ContextKind kind) {
  if (!harness::SupportsContexts(kind)) SKIP("this back end has no such contexts");
}

/// Makes the device's primary context current.
inline CUcontext UsePrimary(int device = 0) {
  REQUIRE_CUDA(cudaSetDevice(device));
  return CurrentContext();
}

inline CUresult AskId(CUcontext context) {
  unsigned long long id = 0;
  return Cu().get_id(context, &id);
}

inline unsigned long long ContextId(CUcontext context) {
  unsigned long long id = 0;
  REQUIRE(Cu().get_id(context, &id) == CUDA_SUCCESS);
  return id;
}

inline CUdevice ContextDevice() {
  CUdevice device = -1;
  REQUIRE(Cu().get_device(&device) == CUDA_SUCCESS);
  return device;
}

inline CUcontext ContextOf(cudaStream_t stream) {
  CUcontext context = nullptr;
  REQUIRE(Cu().stream_context(stream, &context) == CUDA_SUCCESS);
  return context;
}

inline CUresult AskBufferId(const void* pointer, unsigned long long id = 0) {
  return Cu().pointer_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, reinterpret_cast<CUdeviceptr>(pointer));
}

inline unsigned long long BufferId(const void* pointer) {
  unsigned long long id = 0;
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  REQUIRE(Cu().pointer_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address) == CUDA_SUCCESS);
  return id;
}

/// What cuStreamIsCapturing, cuStreamGetId and cuStreamGetCtx return.
inline std::array<CUresult, 3> AskAbout(cudaStream_t stream) {
  CUstreamCaptureStatus status{};
  unsigned long long id = 0;
  CUcontext context = nullptr;
  return {Cu().stream_capturing(stream, &status), Cu().stream_id(stream, &id), Cu().stream_context(stream, &context)};
}

inline std::array<CUresult, 3> Thrice(CUresult result) { return {result, result, result}; }

template <typename Make>
auto MadeIn(const OwnedContext& context, Make make) {
  const ScopedContext scope(context);
  return make();
}

inline test::Stream StreamIn(const OwnedContext& context) {
  return MadeIn(context, [] { return test::Stream(); });
}

}  // namespace runtime_test
