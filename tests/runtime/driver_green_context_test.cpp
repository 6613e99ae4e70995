// What the driver does with a green context. The simulator is held to the same tests.
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>

#include "tests/runtime/context_fixtures.hpp"

namespace runtime_test {
namespace {

bool IsGreenStream(cudaStream_t stream) {
  CUgreenCtx_st* green = nullptr;
  REQUIRE(Cu().stream_green(stream, &green) == CUDA_SUCCESS);
  return green != nullptr;
}

}  // namespace

TEST_CASE("A green context has its own handle, id and streams", "[runtime][driver][green]") {
  SkipUnlessSupported(ContextKind::kGreen);
  CUcontext primary = UsePrimary();
  const OwnedContext green(ContextKind::kGreen);
  const test::Stream primary_stream;
  const test::Stream stream = StreamIn(green);
  const unsigned long long legacy_id = IdOf(cudaStreamLegacy);
  CHECK(ContextOf(stream) == green.Handle());
  CHECK(IsGreenStream(stream));
  CHECK_FALSE(IsGreenStream(cudaStreamLegacy));

  const ScopedContext scope(green);
  CHECK(CurrentContext() != primary);
  CHECK(ContextId(nullptr) != ContextId(primary));
  CHECK(ContextDevice() == 0);
  CHECK(IdOf(cudaStreamLegacy) != legacy_id);
  CHECK(ContextOf(cudaStreamLegacy) == green.Handle());
  CHECK(IsGreenStream(cudaStreamLegacy));
  CHECK_FALSE(IsGreenStream(primary_stream));
  CHECK(cudaEventRecord(NewEvent(), cudaStreamPerThread) == cudaErrorInvalidResourceHandle);
  CHECK(UsePrimary() == primary);
}

TEST_CASE("A green context's legacy stream and the primary's do not wait for each other", "[runtime][driver][green]") {
  SkipUnlessSupported(ContextKind::kGreen);
  const OwnedContext green(ContextKind::kGreen);
  CUcontext gated = UsePrimary();
  CUcontext free = green.Handle();
  SECTION("the primary's is gated") {}
  SECTION("the green one's is gated") { std::swap(gated, free); }
  const Event event = NewEvent();
  const ScopedContext scope(gated);
  harness::Gate gate(cudaStreamLegacy);
  CHECK(SucceedsBehind(gate, [&] {
    const ScopedContext other(free);
    const cudaError_t error = cudaEventRecord(event, cudaStreamLegacy);
    return error != cudaSuccess ? error : cudaEventSynchronize(event);
  }));
}

TEST_CASE("A green context and its primary record each other's events", "[runtime][driver][green]") {
  SkipUnlessSupported(ContextKind::kGreen);
  const OwnedContext green(ContextKind::kGreen);
  const Event event = NewEvent();
  const test::Stream stream = StreamIn(green);
  CHECK(cudaEventRecord(event, stream) == cudaSuccess);
  CHECK(cudaEventRecord(MadeIn(green, NewEvent), cudaStreamLegacy) == cudaSuccess);
  const ScopedContext scope(green);
  CHECK(cudaEventRecord(event, stream) == cudaSuccess);
  CHECK(cudaEventRecord(event, cudaStreamLegacy) == cudaSuccess);
}

TEST_CASE("What waits for a primary context waits for its green ones", "[runtime][driver][green]") {
  SkipUnlessSupported(ContextKind::kGreen);
  const OwnedContext green(ContextKind::kGreen);
  DeviceMemory memory = NewDeviceMemory(256);
  auto pinned = NewPinned<char>();
  const test::Stream stream = StreamIn(green);
  harness::Gate gate(stream);
  SECTION("cudaFree") {
    CHECK(WaitsFor(gate, [&] { return cudaFree(memory.Release()); }));
  }
  SECTION("cudaFreeHost") {
    CHECK(WaitsFor(gate, [&] { return cudaFreeHost(pinned.Release()); }));
  }
  SECTION("cudaDeviceSynchronize") { CHECK(WaitsFor(gate, cudaDeviceSynchronize)); }
}

TEST_CASE("A green context's work and memory outlive it", "[runtime][driver][green]") {
  SkipUnlessSupported(ContextKind::kGreen);
  OwnedContext green(ContextKind::kGreen);
  DeviceMemory memory = MadeIn(green, [] { return NewDeviceMemory(256); });
  const auto word = MadeIn(green, [] { return NewPinned<std::uint64_t>(); });
  cudaStream_t stream = StreamIn(green).Release();
  harness::Gate gate(stream);
  REQUIRE_CUDA(harness::Stamp(stream, word, 8, 1));
  const Event event = RecordedOn(stream);
  green.Destroy();

  CHECK(cudaEventQuery(event) == cudaErrorNotReady);
  CHECK(WaitsFor(gate, [&] { return cudaFree(memory.Release()); }));
  CHECK(cudaEventQuery(event) == cudaSuccess);
  CHECK(*word == 1);
}

TEST_CASE("A destroyed green context's streams refuse every call", "[runtime][driver][green]") {
  SkipUnlessSupported(ContextKind::kGreen);
  OwnedContext green(ContextKind::kGreen);
  cudaStream_t stream = StreamIn(green).Release();
  green.Destroy();
  if (test::IsSimulated()) harness::LimitDriverVersion(GENERATE(13000, harness::kNewestDriver));
  if (Cu().Version() >= harness::kFirstToDetachStreams) {
    CHECK(AskAbout(stream) == Thrice(harness::kStreamDetached));
    CHECK(cudaEventRecord(NewEvent(), stream) != cudaSuccess);  // An older runtime has no name for the error.
    CHECK(cudaStreamDestroy(stream) == cudaSuccess);
    return;
  }
  CHECK(AskAbout(stream) == Thrice(CUDA_ERROR_CONTEXT_IS_DESTROYED));
  CHECK(cudaEventRecord(NewEvent(), stream) == cudaErrorContextIsDestroyed);
  CHECK(cudaStreamDestroy(stream) == cudaErrorContextIsDestroyed);
}

TEST_CASE("A reset is refused while a green context exists", "[runtime][driver][green]") {
  SkipUnlessSupported(ContextKind::kGreen);
  CUcontext primary = UsePrimary();
  const unsigned long long id = ContextId(primary);
  OwnedContext green(ContextKind::kGreen);
  void* const memory = NewDeviceMemory(256).Release();
  const std::size_t blocks = harness::OutstandingResources().device_blocks;
  CHECK(cudaDeviceReset() == cudaErrorNotPermitted);
  CHECK(ContextId(primary) == id);
  CHECK(AskBufferId(memory) == CUDA_SUCCESS);
  CHECK(harness::OutstandingResources().device_blocks == blocks);

  green.Destroy();
  CHECK(cudaDeviceReset() == cudaSuccess);
  CHECK_FALSE(IsDeviceStarted(0));
}

}  // namespace runtime_test
