// What only the simulator does: report what would crash a driver, lag, and start afresh.
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/runtime/context_fixtures.hpp"

namespace runtime_test {
namespace {

// How many of a hundred pairs of kernels, on two streams and one block, spoil each other's stamps.
std::uint64_t CollisionsOfTwoStreams(bool ordered) {
  const test::Stream first;
  const test::Stream second;
  const DeviceMemory memory = NewDeviceMemory(256);
  const auto report = NewPinned<harness::Mismatch>();
  for (int round = 0; round < 100; ++round) {
    REQUIRE_CUDA(harness::StampHoldCheck(first, memory, 256, 1, std::chrono::microseconds(20), report));
    if (ordered) Order(second, first);
    REQUIRE_CUDA(harness::StampHoldCheck(second, memory, 256, 2, std::chrono::microseconds(20), report));
    REQUIRE_CUDA(cudaDeviceSynchronize());
  }
  return report->count;
}

void RestartSimulator() { harness::StartRuntime({harness::RuntimeKind::kSimulated, 2}); }

}  // namespace

TEST_CASE("Using a destroyed stream or event is a violation", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  const test::Stream stream;
  const Event event = NewEvent();
  cudaStream_t dead_stream = test::Stream();
  cudaEvent_t dead_event = NewEvent();
  unsigned long long id = 0;

  CHECK(cudaEventRecord(event, dead_stream) == cudaErrorInvalidResourceHandle);
  CheckOneViolation("cudaEventRecord on a destroyed stream");
  CHECK(cudaStreamGetId(dead_stream, &id) == cudaErrorInvalidResourceHandle);
  CheckOneViolation("cudaStreamGetId on a destroyed stream");
  CHECK(cudaEventRecord(dead_event, stream) == cudaErrorInvalidResourceHandle);
  CheckOneViolation("cudaEventRecord on a destroyed event");
}

TEST_CASE("What a reset took is destroyed", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  cudaStream_t stream = test::Stream().Release();
  cudaEvent_t event = NewEvent().Release();
  REQUIRE_CUDA(cudaDeviceReset());
  unsigned long long id = 0;
  CHECK(GetContextId(id) != 0);
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(harness::OutstandingResources().events == 0);
  CHECK(harness::OutstandingResources().streams == 0);

  CHECK(cudaEventQuery(event) == cudaErrorInvalidResourceHandle);
  CheckOneViolation("destroyed event");
  CHECK(cudaStreamQuery(stream) == cudaErrorInvalidResourceHandle);
  CheckOneViolation("destroyed stream");
}

TEST_CASE("Using a destroyed context, or what it took, is a violation", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  const ContextKind kind = GENERATE(ContextKind::kCreated, ContextKind::kGreen);
  OwnedContext context(kind);
  cudaStream_t stream = StreamIn(context).Release();
  cudaEvent_t event = MadeIn(context, NewEvent).Release();
  {
    const ScopedContext scope(context);
    context.Destroy();
    CHECK(AskId(context.Handle()) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK(harness::TakeViolations().empty());
  }
  CHECK(AskId(context.Handle()) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
  CheckOneViolation("cuCtxGetId on a destroyed context");
  CHECK(Cu().push(context.Handle()) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
  CheckOneViolation("cuCtxPushCurrent on a destroyed context");
  CHECK(cudaEventQuery(event) == cudaErrorInvalidResourceHandle);
  CheckOneViolation("destroyed event");
  CHECK(cudaStreamQuery(stream) != cudaSuccess);
  if (kind == ContextKind::kCreated) CheckOneViolation("destroyed stream");
}

TEST_CASE("Releasing a primary context that was not retained is a violation", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  CHECK(Cu().release(0) == CUDA_ERROR_INVALID_CONTEXT);
  CheckOneViolation("not retained");
}

TEST_CASE("Work on memory that is not its to touch is a violation", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  const test::Stream stream;
  const test::Stream foreign(1);
  const DeviceMemory memory = NewDeviceMemory(256);
  void* const released = NewDeviceMemory(256);
  std::uint64_t pageable = 0;

  CHECK(harness::Stamp(stream, released, 256, 1) == cudaErrorIllegalAddress);
  CheckOneViolation("released memory");
  CHECK(cudaMemcpyAsync(memory, released, 8, cudaMemcpyDefault, stream) == cudaErrorInvalidValue);
  CheckOneViolation("released memory");
  CHECK(cudaMemsetAsync(memory, 0, 257, stream) == cudaErrorInvalidValue);
  CheckOneViolation("overruns");
  CHECK(harness::Stamp(foreign, memory, 256, 1) == cudaErrorIllegalAddress);
  CheckOneViolation("another device's memory");
  const OwnedContext created(ContextKind::kCreated);
  CHECK(harness::Stamp(StreamIn(created), memory, 256, 1) == cudaErrorIllegalAddress);
  CheckOneViolation("another context's memory");
  CHECK(harness::Stamp(stream, &pageable, 8, 1) == cudaErrorIllegalAddress);
  CheckOneViolation("did not allocate");
}

TEST_CASE("Memory released under pending work is a violation, even once it is reused", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  const test::Stream foreign(1);
  auto word = NewPinned<std::uint64_t>();
  std::uint64_t* const address = word;
  harness::Gate gate(foreign);
  REQUIRE_CUDA(harness::Stamp(foreign, word, 8, 1));
  REQUIRE_CUDA(cudaFreeHost(word.Release()));
  const auto next = NewPinned<std::uint64_t>();
  REQUIRE(static_cast<std::uint64_t*>(next) == address);
  gate.Open();
  CheckOneViolation("work ran on released memory");
}

TEST_CASE("A simulated block may pass four gibibytes", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  constexpr std::size_t kBytes = std::size_t{5} << 30U;
  const DeviceMemory memory = NewDeviceMemory(kBytes);
  const auto report = NewPinned<harness::Mismatch>();
  char* const last = memory.As<char>() + kBytes - 8;
  REQUIRE_CUDA(harness::Stamp(nullptr, last, 8, 3));
  REQUIRE_CUDA(harness::Check(nullptr, last, 8, 4, report));
  CHECK(report->found == 3);
}

TEST_CASE("Streams overlap only with lag, in a way that the seed decides", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  CHECK(CollisionsOfTwoStreams(/*ordered=*/false) == 0);
  std::vector<std::uint64_t> collisions;
  for (const std::uint64_t seed : {1U, 1U, 2U, 3U}) {
    RestartSimulator();
    harness::SimulateLag(seed);
    collisions.push_back(CollisionsOfTwoStreams(/*ordered=*/false));
  }
  CHECK(collisions[0] > 50);
  CHECK(collisions[1] == collisions[0]);
  CHECK(collisions != std::vector(4, collisions[0]));
  CHECK(CollisionsOfTwoStreams(/*ordered=*/true) == 0);
}

TEST_CASE("With lag, polling alone sees work through", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  harness::SimulateLag(1);
  const test::Stream stream;
  REQUIRE_CUDA(harness::Spin(stream, std::chrono::microseconds(20)));
  int polls = 0;
  while (cudaStreamQuery(stream) == cudaErrorNotReady && polls < 100'000) ++polls;
  CHECK(polls > 0);
  CHECK(cudaStreamQuery(stream) == cudaSuccess);
}

TEST_CASE("A restart forgets everything, work in flight included", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  REQUIRE_CUDA(cudaSetDevice(3));
  NewDeviceMemory(256).Release();
  harness::Gate gate(cudaStreamPerThread);
  REQUIRE_CUDA(harness::Spin(cudaStreamLegacy, {}));
  harness::LimitMemory(0, 0);
  REQUIRE(cudaSetDevice(4) == cudaErrorInvalidDevice);

  RestartSimulator();
  CHECK(harness::CurrentRuntime().devices == 2);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(CurrentDevice() == 0);
  CHECK(harness::OutstandingResources().device_blocks == 0);
  CHECK(cudaStreamQuery(cudaStreamPerThread) == cudaSuccess);
  NewDeviceMemory(256);
}

TEST_CASE("Many threads can share streams, memory and events", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  harness::SimulateLag(7);
  const test::Stream shared;
  const auto churn = [&shared] {
    int failures = 0;
    for (std::uint64_t round = 1; round <= 200; ++round) {
      const test::Stream stream = test::Stream::Blocking();
      Pinned<void> memory;
      Event event;
      failures += cudaMallocHost(memory.Out(), 8) != cudaSuccess || cudaEventCreate(event.Out()) != cudaSuccess ||
                  harness::Stamp(shared, memory, 8, 0) != cudaSuccess ||
                  cudaEventRecord(event, shared) != cudaSuccess || cudaStreamWaitEvent(stream, event) != cudaSuccess ||
                  harness::Stamp(stream, memory, 8, round) != cudaSuccess ||
                  cudaStreamSynchronize(cudaStreamLegacy) != cudaSuccess || (*memory.As<std::uint64_t>())++ != round;
    }
    return failures;
  };
  std::vector<std::future<int>> threads(8);
  for (auto& thread : threads) thread = std::async(std::launch::async, churn);
  for (auto& thread : threads) CHECK(thread.get() == 0);
}

}  // namespace runtime_test
