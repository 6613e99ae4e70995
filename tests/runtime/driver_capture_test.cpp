// What the driver allows during a capture. The simulator is held to the same tests.
#include <catch2/generators/catch_generators.hpp>
#include <functional>
#include <map>
#include <string>

#include "tests/runtime/fixtures.hpp"

namespace runtime_test {
namespace {

cudaError_t InRelaxedMode(const std::function<cudaError_t()>& call) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  if (const cudaError_t error = cudaThreadExchangeStreamCaptureMode(&mode); error != cudaSuccess) return error;
  const cudaError_t result = call();
  const cudaError_t error = cudaThreadExchangeStreamCaptureMode(&mode);
  return error != cudaSuccess ? error : result;
}

cudaStreamCaptureStatus CaptureStatusOf(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  REQUIRE_CUDA(cudaStreamIsCapturing(stream, &status));
  return status;
}

// The calls that a global capture forbids, each with something to work on.
struct UnsafeCalls {
  test::Stream stream;
  Event event = RecordedOn(stream);
  DeviceMemory memory = NewDeviceMemory(256);
  Pinned<char> pinned = NewPinned<char>();
  DeviceMemory new_memory;
  Pinned<void> new_pinned;

  template <typename Owner>
  static cudaError_t ReleaseIfFreed(Owner& owner, cudaError_t error) {
    if (error == cudaSuccess) owner.Release();
    return error;
  }

  std::map<std::string, std::function<cudaError_t()>> by_name = {
      {"cudaEventQuery", [this] { return cudaEventQuery(event); }},
      {"cudaEventSynchronize", [this] { return cudaEventSynchronize(event); }},
      {"cudaMalloc", [this] { return cudaMalloc(new_memory.Out(), 256); }},
      {"cudaHostAlloc", [this] { return cudaHostAlloc(new_pinned.Out(), 256, cudaHostAllocDefault); }},
      {"cudaFree", [this] { return ReleaseIfFreed(memory, cudaFree(memory)); }},
      {"cudaFreeHost", [this] { return ReleaseIfFreed(pinned, cudaFreeHost(pinned)); }}};
};

}  // namespace

TEST_CASE("A global capture forbids some calls on every thread that is not relaxed", "[runtime][driver][capture]") {
  const std::string name =
      GENERATE("cudaEventQuery", "cudaEventSynchronize", "cudaMalloc", "cudaHostAlloc", "cudaFree", "cudaFreeHost");
  CAPTURE(name);
  UnsafeCalls calls;
  calls.stream.Synchronize();
  const auto& call = calls.by_name.at(name);
  const test::Stream stream;

  SECTION("another thread") {
    Capture capture(stream);
    CHECK(OnAnotherThread(call) == cudaErrorStreamCaptureUnsupported);
    CHECK(CaptureStatusOf(stream) == cudaStreamCaptureStatusInvalidated);
    CHECK(capture.End() == cudaErrorStreamCaptureInvalidated);
    CHECK(CaptureStatusOf(stream) == cudaStreamCaptureStatusNone);
  }
  SECTION("the capturing thread") {
    Capture capture(stream, cudaStreamCaptureModeThreadLocal);
    CHECK(call() == cudaErrorStreamCaptureUnsupported);
    CHECK(capture.End() == cudaErrorStreamCaptureInvalidated);
  }
  SECTION("another thread, relaxed") {
    Capture capture(stream);
    CHECK(OnAnotherThread([&] { return InRelaxedMode(call); }) == cudaSuccess);
    CHECK(capture.End() == cudaSuccess);
  }
  SECTION("the capturing thread, relaxed") {
    Capture capture(stream);
    CHECK(InRelaxedMode(call) == cudaSuccess);
    CHECK(capture.End() == cudaSuccess);
  }
  SECTION("another thread, beside a thread-local capture") {
    Capture capture(stream, cudaStreamCaptureModeThreadLocal);
    CHECK(OnAnotherThread(call) == cudaSuccess);
    CHECK(capture.End() == cudaSuccess);
  }
}

TEST_CASE("Other calls leave a global capture alone", "[runtime][driver][capture]") {
  const test::Stream stream;
  const test::Stream other;
  Capture capture(stream);
  CHECK(cudaEventDestroy(RecordedOn(other).Release()) == cudaSuccess);
  std::size_t free = 0;
  std::size_t total = 0;
  CHECK(cudaMemGetInfo(&free, &total) == cudaSuccess);
  unsigned long long id = 0;
  CHECK(cudaStreamGetId(other, &id) == cudaSuccess);
  CHECK(GetContextId(id) == 0);
  CHECK(CaptureStatusOf(cudaStreamLegacy) == cudaStreamCaptureStatusNone);
  CHECK(CaptureStatusOf(stream) == cudaStreamCaptureStatusActive);
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("Asking about a capturing stream spoils the capture, even when relaxed", "[runtime][driver][capture]") {
  const test::Stream stream;
  Capture capture(stream);
  std::function<cudaError_t()> ask;
  unsigned long long id = 0;
  SECTION("its id") {
    ask = [&] { return cudaStreamGetId(stream, &id); };
  }
#if CUDART_VERSION >= 12080
  int device = 0;
  SECTION("its device") {
    ask = [&] { return cudaStreamGetDevice(stream, &device); };
  }
#endif
  CHECK(InRelaxedMode(ask) == cudaErrorStreamCaptureUnsupported);
  CHECK(harness::Spin(stream, {}) == cudaErrorStreamCaptureInvalidated);
  CHECK(capture.End() == cudaErrorStreamCaptureInvalidated);
}

TEST_CASE("The legacy stream is out of bounds while a blocking stream captures", "[runtime][driver][capture]") {
  const test::Stream stream = test::Stream::Blocking();
  Capture capture(stream);
  SECTION("asking whether it captures does no harm") {
    cudaStreamCaptureStatus status{};
    CHECK(cudaStreamIsCapturing(cudaStreamLegacy, &status) == cudaErrorStreamCaptureImplicit);
    CHECK(cudaGetLastError() == cudaErrorStreamCaptureImplicit);
    CHECK(capture.End() == cudaSuccess);
  }
  SECTION("asking for its id does") {
    unsigned long long id = 0;
    CHECK(InRelaxedMode([&] { return cudaStreamGetId(cudaStreamLegacy, &id); }) == cudaErrorStreamCaptureImplicit);
    CHECK(capture.End() == cudaErrorStreamCaptureInvalidated);
  }
}

TEST_CASE("An event can be queried unless it was recorded in a capture", "[runtime][driver][capture]") {
  const test::Stream stream;
  const Event before = RecordedOn(stream);
  Capture capture(stream);
  const Event inside = RecordedOn(stream);
  CHECK(InRelaxedMode([&] { return cudaEventSynchronize(before); }) == cudaSuccess);
  CHECK(InRelaxedMode([&] { return cudaEventQuery(before); }) == cudaSuccess);
  SECTION("during the capture") {
    CHECK(InRelaxedMode([&] { return cudaEventQuery(inside); }) == cudaErrorCapturedEvent);
    CHECK(capture.End() == cudaErrorStreamCaptureInvalidated);
  }
  SECTION("after it") {
    REQUIRE_CUDA(capture.End());
    CHECK(cudaEventQuery(inside) == cudaErrorInvalidValue);
  }
}

TEST_CASE("A stream that forks from a capture must join it again", "[runtime][driver][capture]") {
  const test::Stream origin;
  const test::Stream fork;
  const Event forked = NewEvent();
  const Event joined = NewEvent();
  Capture capture(origin);
  REQUIRE_CUDA(cudaEventRecord(forked, origin));
  REQUIRE_CUDA(cudaStreamWaitEvent(fork, forked));
  CHECK(CaptureStatusOf(fork) == cudaStreamCaptureStatusActive);
  REQUIRE_CUDA(harness::Spin(fork, {}));
  SECTION("joined") {
    REQUIRE_CUDA(cudaEventRecord(joined, fork));
    REQUIRE_CUDA(cudaStreamWaitEvent(origin, joined));
    CHECK(capture.End() == cudaSuccess);
    CHECK(CaptureStatusOf(fork) == cudaStreamCaptureStatusNone);
  }
  SECTION("not joined") { CHECK(capture.End() == cudaErrorStreamCaptureUnjoined); }
}

TEST_CASE("A capture cannot wait for work outside it", "[runtime][driver][capture]") {
  const test::Stream stream;
  const test::Stream outside;
  const harness::Gate gate(outside);
  const Event event = RecordedOn(outside);
  Capture capture(stream);
  CHECK(cudaStreamWaitEvent(stream, event) == cudaErrorStreamCaptureIsolation);
  CHECK(capture.End() == cudaErrorStreamCaptureInvalidated);
}

}  // namespace runtime_test
