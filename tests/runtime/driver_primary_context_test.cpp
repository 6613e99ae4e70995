// What the driver does with primary contexts and each thread's stack. Every back end is held to the same tests.
#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tests/runtime/context_fixtures.hpp"

namespace runtime_test {
namespace {

using CallsByName = std::map<std::string, std::function<cudaError_t()>>;

cudaError_t KeepCaptureMode() {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  return cudaThreadExchangeStreamCaptureMode(&mode);
}

cudaError_t UseLookup() {
  void* function = nullptr;
  return FindThroughRuntime("cuCtxGetId", &function);
}

// The context that a new thread is left with by a call, which must succeed.
CUcontext BoundBy(const std::function<cudaError_t()>& call) {
  const auto [error, context] = OnAnotherThread([&] {
    const cudaError_t result = call();
    return std::pair(result, CurrentContext());
  });
  CHECK(error == cudaSuccess);
  return context;
}

}  // namespace

TEST_CASE("The driver's lookup gives null for an unknown name, and refuses a future version", "[runtime][driver]") {
  void* function = &function;
  CHECK(Cu().get_proc_address("cuNoSuchFunction", &function, 12000, 0, nullptr) == CUDA_SUCCESS);
  CHECK(function == nullptr);
  CHECK(Cu().get_proc_address("cuCtxGetId", &function, 990000, 0, nullptr) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A thread's stack of contexts starts empty, and choosing a device replaces its top", "[runtime][driver]") {
  CHECK(OnAnotherThread(CurrentContext) == nullptr);
  CHECK(OnAnotherThread([] { return AskId(nullptr); }) == CUDA_ERROR_INVALID_CONTEXT);
  const int last_device = harness::CurrentRuntime().devices - 1;
  CUcontext last = UsePrimary(last_device);
  CUcontext first = UsePrimary(0);
  CHECK((first == last) == (last_device == 0));

  REQUIRE(Cu().push(last) == CUDA_SUCCESS);
  CHECK(CurrentDevice() == last_device);
  CHECK(ContextDevice() == last_device);
  CHECK(ContextId(nullptr) == ContextId(last));
  CHECK(ContextOf(test::Stream()) == last);
  CHECK(ContextOf(cudaStreamLegacy) == last);
  REQUIRE_CUDA(cudaSetDevice(0));

  CUcontext popped = nullptr;
  for (int depth = 2; depth > 0; --depth) {
    REQUIRE(Cu().pop(&popped) == CUDA_SUCCESS);
    CHECK(popped == first);
  }
  CHECK(Cu().get_current(&popped) == CUDA_SUCCESS);
  CHECK(popped == nullptr);
  CHECK(Cu().pop(&popped) == CUDA_ERROR_INVALID_CONTEXT);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("Most runtime calls bind the primary context to a thread that has none", "[runtime][driver]") {
  CUcontext primary = UsePrimary();
  const test::Stream stream;
  const Event event = NewEvent();
  Event doomed = NewEvent();
  DeviceMemory memory;
  cudaStreamCaptureStatus status{};
  unsigned flags = 0;
  const CallsByName calls = {{"cudaThreadExchangeStreamCaptureMode", KeepCaptureMode},
                             {"cudaEventRecord", [&] { return cudaEventRecord(event, stream); }},
                             {"cudaStreamIsCapturing", [&] { return cudaStreamIsCapturing(stream, &status); }},
                             {"cudaStreamWaitEvent", [&] { return cudaStreamWaitEvent(stream, event); }},
                             {"cudaStreamSynchronize", [&] { return cudaStreamSynchronize(stream); }},
                             {"cudaStreamGetFlags", [&] { return cudaStreamGetFlags(stream, &flags); }},
                             {"cudaStreamGetCaptureInfo", [&] { return cudaStreamGetCaptureInfo(stream, &status); }},
                             {"cudaEventDestroy", [&] { return cudaEventDestroy(doomed.Release()); }},
                             {"cudaMalloc", [&] { return cudaMalloc(memory.Out(), 256); }}};
  for (const auto& call : calls) {
    CAPTURE(call.first);
    CHECK(BoundBy(call.second) == primary);
  }
}

TEST_CASE("A few runtime calls bind no context", "[runtime][driver]") {
  const test::Stream stream;
  const Event event = RecordedOn(stream);
  const DeviceMemory memory = NewDeviceMemory(256);
  stream.Synchronize();
  int number = 0;
  cudaPointerAttributes attributes{};
  cudaUserObject_t object = nullptr;
  const auto create = [&] {
    return cudaUserObjectCreate(&object, &number, [](void*) {}, 1, cudaUserObjectNoDestructorSync);
  };
  const CallsByName calls = {
      {"cudaGetDevice", [&] { return cudaGetDevice(&number); }},
      {"cudaGetDeviceCount", [&] { return cudaGetDeviceCount(&number); }},
      {"cudaGetLastError", cudaGetLastError},
      {"cudaPeekAtLastError", cudaPeekAtLastError},
      {"cudaGetDriverEntryPoint", UseLookup},
      {"cudaInitDevice", [] { return cudaInitDevice(0, 0, 0); }},
      {"cudaEventQuery", [&] { return cudaEventQuery(event); }},
      {"cudaEventSynchronize", [&] { return cudaEventSynchronize(event); }},
      {"cudaPointerGetAttributes", [&] { return cudaPointerGetAttributes(&attributes, memory); }},
      {"cudaUserObjectCreate", create},
      {"the harness's own work", [&] { return harness::Spin(stream, {}); }}};
  for (const auto& call : calls) {
    CAPTURE(call.first);
    CHECK(BoundBy(call.second) == nullptr);
  }
  CHECK(cudaUserObjectRelease(object, 1) == cudaSuccess);
}

TEST_CASE("The driver sets a thread's capture mode with no running context, and starts none", "[runtime][driver]") {
  UsePrimary();
  const bool stopped = GENERATE(false, true);
  if (stopped) REQUIRE_CUDA(cudaDeviceReset());
  if (!stopped) harness::ClearCurrentContext();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  REQUIRE(Cu().exchange_mode(&mode) == CUDA_SUCCESS);
  CHECK((stopped ? !harness::IsDeviceStarted(0) : harness::CurrentContext() == nullptr));
  auto seen = cudaStreamCaptureModeGlobal;
  REQUIRE_CUDA(cudaThreadExchangeStreamCaptureMode(&seen));
  CHECK(seen == cudaStreamCaptureModeRelaxed);
}

TEST_CASE("With no context current, the driver answers for all but the default streams", "[runtime][driver]") {
  CUcontext primary = UsePrimary();
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(256);
  const unsigned long long runtime_id = IdOf(stream);
  harness::ClearCurrentContext();

  CHECK(AskAbout(stream) == Thrice(CUDA_SUCCESS));
  CHECK(ContextOf(stream) == primary);
  unsigned long long id = 0;
  CHECK(Cu().stream_id(stream, &id) == CUDA_SUCCESS);
  CHECK(id == runtime_id);
  CHECK(AskBufferId(memory) == CUDA_SUCCESS);
  CHECK(AskAbout(cudaStreamLegacy) == Thrice(CUDA_ERROR_INVALID_CONTEXT));
  CHECK(CurrentContext() == nullptr);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A reset leaves the primary context current but stopped", "[runtime][driver]") {
  CUcontext primary = UsePrimary();
  void* const memory = NewDeviceMemory(256).Release();
  REQUIRE(IsDeviceStarted(0));
  REQUIRE_CUDA(cudaDeviceReset());

  CHECK(CurrentContext() == primary);
  CHECK(AskId(nullptr) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
  CHECK(AskId(primary) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
  CHECK(AskAbout(cudaStreamLegacy) == Thrice(CUDA_ERROR_CONTEXT_IS_DESTROYED));
  CHECK(AskBufferId(memory) == CUDA_ERROR_INVALID_VALUE);
  CHECK(ContextDevice() == 0);
  CHECK(CurrentDevice() == 0);
  CHECK(UseLookup() == cudaSuccess);
  CHECK(cudaGetLastError() == cudaSuccess);
  const ScopedContext pushed(primary);
  CHECK_FALSE(IsDeviceStarted(0));
}

TEST_CASE("A stopped primary context starts again with its old handle and a new id", "[runtime][driver]") {
  CUcontext primary = UsePrimary();
  const unsigned long long old_id = ContextId(primary);
  REQUIRE_CUDA(cudaDeviceReset());
  SECTION("by a call that binds it") { REQUIRE_CUDA(KeepCaptureMode()); }
  SECTION("by such a call on another thread") { REQUIRE_CUDA(OnAnotherThread(KeepCaptureMode)); }
  SECTION("by cudaSetDevice") { REQUIRE_CUDA(cudaSetDevice(0)); }
  SECTION("by cudaInitDevice") { REQUIRE_CUDA(cudaInitDevice(0, 0, 0)); }
  CHECK(IsDeviceStarted(0));
  CHECK(CurrentContext() == primary);
  CHECK(ContextId(nullptr) != old_id);
}

TEST_CASE("Each life of each context has a legacy stream with an id of its own", "[runtime][driver]") {
  std::vector<unsigned long long> ids;
  for (int life = 0; life < 2; ++life) {
    for (int device = 0; device < std::min(harness::CurrentRuntime().devices, 2); ++device) {
      UsePrimary(device);
      ids.push_back(IdOf(cudaStreamLegacy));
      ids.push_back(IdOf(test::Stream()));
      REQUIRE_CUDA(cudaDeviceReset());
    }
    UsePrimary();
    for (const ContextKind kind : {ContextKind::kCreated, ContextKind::kGreen}) {
      if (harness::SupportsContexts(kind))
        ids.push_back(MadeIn(OwnedContext(kind), [] { return IdOf(cudaStreamLegacy); }));
    }
  }
  CHECK(std::set(ids.begin(), ids.end()).size() == ids.size());
}

TEST_CASE("Work on one device need not start another", "[runtime][driver]") {
  test::SkipUnlessDevices(2);
  CUcontext second = UsePrimary(1);
  const test::Stream stream;
  const Event event = NewEvent();
  UsePrimary(0);
  REQUIRE_CUDA(cudaDeviceReset());
  CHECK(AskAbout(stream) == Thrice(CUDA_SUCCESS));
  REQUIRE_CUDA(OnAnotherThread([&] {
    const ScopedContext scope(second);
    return cudaEventRecord(event, stream);
  }));
  CHECK_FALSE(IsDeviceStarted(0));
  REQUIRE_CUDA(OnAnotherThread([&] { return cudaEventRecord(event, stream); }));
  CHECK(IsDeviceStarted(0));
}

TEST_CASE("Starting a device that does not exist is an error", "[runtime][driver]") {
  CHECK(cudaInitDevice(harness::CurrentRuntime().devices, 0, 0) == cudaErrorInvalidDevice);
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
}

TEST_CASE("Retaining and releasing a primary context leaves it as it was", "[runtime][driver]") {
  CUcontext primary = UsePrimary();
  const bool started = GENERATE(true, false);
  CAPTURE(started);
  if (!started) REQUIRE_CUDA(cudaDeviceReset());
  CUcontext retained = nullptr;
  REQUIRE(Cu().retain(&retained, 0) == CUDA_SUCCESS);
  CHECK(retained == primary);
  const unsigned long long id = ContextId(primary);
  REQUIRE(Cu().release(0) == CUDA_SUCCESS);
  CHECK(IsDeviceStarted(0) == started);
  if (started) CHECK(ContextId(primary) == id);
}

TEST_CASE("A fault outlasts a reset", "[runtime][driver]") {
  if (test::RanInChildProcess()) return;
  CUcontext primary = UsePrimary();
  cudaStream_t stream = test::Stream().Release();
  const char* const pinned = NewPinned<char>().Release();
  REQUIRE_CUDA(harness::CrashDevice(stream));
  REQUIRE(cudaDeviceSynchronize() == cudaErrorIllegalAddress);

  CHECK(AskId(nullptr) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(AskId(primary) == CUDA_SUCCESS);
  CHECK(ContextDevice() == 0);
  CHECK(AskBufferId(pinned) == CUDA_SUCCESS);
  CHECK(AskAbout(stream) == Thrice(CUDA_ERROR_ILLEGAL_ADDRESS));
  CHECK(Cu().push(primary) == CUDA_SUCCESS);
  CHECK(Cu().pop(&primary) == CUDA_SUCCESS);

  for (int reset = 0; reset < 2; ++reset) {
    CAPTURE(reset);
    void* pointer = nullptr;
    CHECK(cudaDeviceReset() == cudaSuccess);
    CHECK(AskId(primary) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK(cudaInitDevice(0, 0, 0) == cudaErrorDevicesUnavailable);
    CHECK(cudaSetDevice(0) == cudaErrorDevicesUnavailable);
    CHECK(cudaMalloc(&pointer, 1) == cudaErrorDevicesUnavailable);
  }
}

TEST_CASE("A host function may not use contexts", "[runtime][driver]") {
  struct Attempt {
    CUcontext primary = UsePrimary();
    std::array<CUresult, 3> results{};
    CUresult of_current = CUDA_SUCCESS;
  } attempt;
  REQUIRE(AskId(attempt.primary) == CUDA_SUCCESS);
  const auto use = [](void* data) {
    auto& own = *static_cast<Attempt*>(data);
    CUcontext popped = nullptr;
    own.results = {AskId(own.primary), Cu().push(own.primary), Cu().pop(&popped)};
    own.of_current = AskId(nullptr);
  };
  const test::Stream stream;
  REQUIRE_CUDA(cudaLaunchHostFunc(stream, use, &attempt));
  stream.Synchronize();
  CHECK(attempt.results == Thrice(CUDA_ERROR_NOT_PERMITTED));
  CHECK(attempt.of_current == CUDA_ERROR_NOT_PERMITTED);
}

}  // namespace runtime_test
