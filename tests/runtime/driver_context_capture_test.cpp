// Which questions about contexts spoil a capture. Every back end is held to the same tests.
#include <catch2/generators/catch_generators.hpp>

#include "tests/runtime/context_fixtures.hpp"

namespace runtime_test {
namespace {

using Outcome = std::pair<int, cudaError_t>;  // Of the call, and of the capture.
constexpr Outcome kSpared{0, cudaSuccess};

// Makes the call in `context` on another thread, while this one captures the stream in the global mode.
Outcome BesideCapture(cudaStream_t stream, CUcontext context, const std::function<int()>& call) {
  Capture capture(stream);
  const int result = OnAnotherThread([&] {
    const ScopedContext scope(context);
    return call();
  });
  return {result, capture.End()};
}

}  // namespace

TEST_CASE("Questions about contexts and memory spare a capture", "[runtime][driver][capture]") {
  CUcontext primary = UsePrimary();
  const test::Stream stream = test::Stream::Blocking();
  const auto pinned = NewPinned<char>();
  const auto beside = [&](const std::function<int()>& call) { return BesideCapture(stream, primary, call); };
  CUcontext context = nullptr;
  int number = 0;
  unsigned flags = 0;
  std::size_t bytes = 0;
  cudaStream_t other = nullptr;

  CHECK(beside([&] { return AskId(nullptr); }) == kSpared);
  CHECK(beside([&] { return Cu().get_device(&number); }) == kSpared);
  CHECK(beside([&] { return Cu().stream_context(stream, &context); }) == kSpared);
  CHECK(beside([&] { return Cu().get_state(0, &flags, &number); }) == kSpared);
  CHECK(beside([&] { return Cu().retain(&context, 0); }) == kSpared);
  CHECK(beside([&] { return Cu().release(0); }) == kSpared);
  CHECK(beside([&] { return AskBufferId(pinned); }) == kSpared);
  CHECK(beside([&] { return cudaInitDevice(0, 0, 0); }) == kSpared);
  CHECK(beside([&] { return cudaMemGetInfo(&bytes, &bytes); }) == kSpared);
  CHECK(beside([&] { return cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking); }) == kSpared);
  CHECK(beside([&] { return cudaStreamDestroy(other); }) == kSpared);
}

TEST_CASE("Some of the driver's questions about streams spoil a capture", "[runtime][driver][capture]") {
  CUcontext primary = UsePrimary();
  const test::Stream stream = test::Stream::Blocking();
  const auto beside = [&](const std::function<int()>& call) { return BesideCapture(stream, primary, call); };
  const Outcome implicit{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cudaErrorStreamCaptureInvalidated};
  CUstreamCaptureStatus status{};
  unsigned long long id = 0;
  CUcontext context = nullptr;
  CUgreenCtx_st* green = nullptr;

  CHECK(beside([&] { return Cu().stream_capturing(stream, &status); }) == kSpared);
  CHECK(status == CU_STREAM_CAPTURE_STATUS_ACTIVE);
  CHECK(beside([&] { return Cu().stream_capturing(cudaStreamLegacy, &status); }) ==
        Outcome{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cudaSuccess});
  CHECK(beside([&] { return Cu().stream_id(stream, &id); }) ==
        Outcome{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cudaErrorStreamCaptureInvalidated});
  CHECK(beside([&] { return Cu().stream_context(cudaStreamLegacy, &context); }) == implicit);
  if (Cu().stream_green == nullptr) return;
  CHECK(beside([&] { return Cu().stream_green(stream, &green); }) == kSpared);
  CHECK(beside([&] { return Cu().stream_green(cudaStreamLegacy, &green); }) == implicit);
}

TEST_CASE("A capture does not concern another context's legacy stream", "[runtime][driver][capture]") {
  const ContextKind kind = GENERATE(ContextKind::kCreated, ContextKind::kGreen);
  CAPTURE(kind);
  SkipUnlessSupported(kind);
  const OwnedContext context(kind);
  const test::Stream stream = test::Stream::Blocking();
  CUstreamCaptureStatus status{};
  CHECK(BesideCapture(stream, context.Handle(), [&] { return Cu().stream_capturing(cudaStreamLegacy, &status); }) ==
        kSpared);
}

}  // namespace runtime_test
