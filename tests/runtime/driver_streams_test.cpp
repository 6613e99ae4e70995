// What the driver does with streams and events. The simulator is held to the same tests.
#include <cstdint>
#include <memory>
#include <set>

#include "tests/runtime/fixtures.hpp"

namespace runtime_test {

TEST_CASE("An event that was never recorded is finished", "[runtime][driver]") {
  const Event event = NewEvent();
  CHECK(cudaEventQuery(event) == cudaSuccess);
  CHECK(cudaEventSynchronize(event) == cudaSuccess);
}

TEST_CASE("A pending event is not ready, which is no error", "[runtime][driver]") {
  const test::Stream stream;
  harness::Gate gate(stream);
  const Event event = RecordedOn(stream);
  CHECK(cudaEventQuery(event) == cudaErrorNotReady);
  CHECK(cudaGetLastError() == cudaSuccess);
  gate.Open();
  REQUIRE_CUDA(cudaEventSynchronize(event));
  CHECK(cudaEventQuery(event) == cudaSuccess);
}

TEST_CASE("An event recorded on an idle stream is finished at once", "[runtime][driver]") {
  const test::Stream stream;
  CHECK(cudaEventQuery(RecordedOn(stream)) == cudaSuccess);
}

TEST_CASE("A stream's flags tell whether it is ordered with the legacy stream", "[runtime][driver]") {
  const auto flags_of = [](cudaStream_t stream) {
    unsigned flags = ~0U;
    REQUIRE_CUDA(cudaStreamGetFlags(stream, &flags));
    return flags;
  };
  CHECK(flags_of(test::Stream()) == cudaStreamNonBlocking);
  CHECK(flags_of(test::Stream::Blocking()) == cudaStreamDefault);
  CHECK(flags_of(cudaStreamPerThread) == cudaStreamDefault);
  CHECK(flags_of(cudaStreamLegacy) == cudaStreamDefault);
}

TEST_CASE("A destroyed stream's work goes on", "[runtime][driver]") {
  const auto word = NewPinned<std::uint64_t>();
  test::Stream stream;
  harness::Gate gate(stream);
  REQUIRE_CUDA(harness::Stamp(stream, word, 8, 1));
  const Event event = RecordedOn(stream);
  stream.Destroy();
  CHECK(cudaEventQuery(event) == cudaErrorNotReady);
  gate.Open();
  REQUIRE_CUDA(cudaEventSynchronize(event));
  CHECK(*word == 1);
}

TEST_CASE("A new stream may get an old handle but never an old id", "[runtime][driver]") {
  constexpr std::size_t kStreams = 100;
  std::set<cudaStream_t> handles;
  std::set<unsigned long long> ids;
  for (std::size_t i = 0; i < kStreams; ++i) {
    const test::Stream stream;
    handles.insert(stream);
    ids.insert(IdOf(stream));
  }
  CHECK(handles.size() < kStreams);
  CHECK(ids.size() == kStreams);
}

TEST_CASE("The per-thread handle names another stream on each thread", "[runtime][driver]") {
  const unsigned long long mine = IdOf(cudaStreamPerThread);
  unsigned long long theirs = mine;
  REQUIRE_CUDA(OnAnotherThread([&] { return cudaStreamGetId(cudaStreamPerThread, &theirs); }));
  CHECK(theirs != mine);
  CHECK(IdOf(cudaStreamPerThread) == mine);
  CHECK(IdOf(nullptr) != mine);
  CHECK(IdOf(nullptr) == IdOf(cudaStreamLegacy));
}

TEST_CASE("An event on the legacy stream covers other threads' per-thread streams", "[runtime][driver]") {
  std::promise<std::unique_ptr<harness::Gate>> gated;
  std::future<void> thread;
  std::promise<void> may_exit;  // Destroyed before `thread`, which lets it go if the test fails.
  thread = std::async(std::launch::async, [&gated, exit = may_exit.get_future()] {
    gated.set_value(std::make_unique<harness::Gate>(cudaStreamPerThread));
    exit.wait();
  });
  const auto gate = gated.get_future().get();
  SECTION("while the thread lives") {}
  SECTION("after it has exited") {
    may_exit.set_value();
    REQUIRE(thread.wait_for(kPatience) == std::future_status::ready);
  }
  const Event event = RecordedOn(cudaStreamLegacy);
  CHECK(cudaEventQuery(event) == cudaErrorNotReady);
  gate->Open();
  CHECK(cudaEventSynchronize(event) == cudaSuccess);
}

TEST_CASE("The destructor of a thread-local object can still fence its thread's stream", "[runtime][driver]") {
  struct RecordsAtExit {
    ~RecordsAtExit() { *result = cudaEventRecord(event, cudaStreamPerThread); }
    cudaEvent_t event;
    cudaError_t* result;
  };
  const Event event = NewEvent();
  cudaError_t result = cudaErrorUnknown;
  std::unique_ptr<harness::Gate> gate;
  OnAnotherThread([&] {
    gate = std::make_unique<harness::Gate>(cudaStreamPerThread);
    thread_local const RecordsAtExit last{event, &result};
  });
  CHECK(result == cudaSuccess);
  CHECK(cudaEventQuery(event) == cudaErrorNotReady);
  gate->Open();
  CHECK(cudaEventSynchronize(event) == cudaSuccess);
}

TEST_CASE("The legacy stream holds back blocking streams only", "[runtime][driver]") {
  const test::Stream blocking = test::Stream::Blocking();
  const test::Stream non_blocking;
  harness::Gate gate(cudaStreamLegacy);
  REQUIRE_CUDA(harness::Spin(non_blocking, {}));
  non_blocking.Synchronize();
  REQUIRE_CUDA(harness::Spin(blocking, {}));
  CHECK(cudaStreamQuery(blocking) == cudaErrorNotReady);
  gate.Open();
  blocking.Synchronize();
}

TEST_CASE("A stream waits for the record that an event held at the time", "[runtime][driver]") {
  const auto word = NewPinned<std::uint64_t>();
  const test::Stream first;
  const test::Stream second;
  const test::Stream idle;
  harness::Gate gate(first);
  REQUIRE_CUDA(harness::Stamp(first, word, 8, 1));
  const Event event = RecordedOn(first);
  REQUIRE_CUDA(cudaStreamWaitEvent(second, event));
  REQUIRE_CUDA(cudaEventRecord(event, idle));
  REQUIRE_CUDA(harness::Stamp(second, word, 8, 2));
  CHECK(cudaStreamQuery(second) == cudaErrorNotReady);
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(*word == 2);
}

TEST_CASE("An event can be recorded only on a stream of its own device", "[runtime][driver]") {
  test::SkipUnlessDevices(2);
  const test::Stream own(0);
  const test::Stream foreign(1);
  Event event = NewEvent();
  CHECK(cudaEventRecord(event, foreign) == cudaErrorInvalidResourceHandle);

  REQUIRE_CUDA(cudaSetDevice(1));
  CHECK(cudaEventRecord(event, nullptr) == cudaErrorInvalidResourceHandle);
  CHECK(cudaEventRecord(event, own) == cudaSuccess);
  CHECK(cudaStreamWaitEvent(foreign, event) == cudaSuccess);
  CHECK(cudaEventSynchronize(event) == cudaSuccess);
  CHECK(cudaEventQuery(event) == cudaSuccess);
  CHECK(cudaEventDestroy(event.Release()) == cudaSuccess);
}

TEST_CASE("A host function runs in stream order and may not record an event", "[runtime][driver]") {
  struct Attempt {
    Event event = NewEvent();
    test::Stream stream;
    cudaError_t result = cudaErrorUnknown;
  } attempt;
  const auto record = [](void* data) {
    auto& own = *static_cast<Attempt*>(data);
    own.result = cudaEventRecord(own.event, own.stream);
  };
  harness::Gate gate(attempt.stream);
  REQUIRE_CUDA(cudaLaunchHostFunc(attempt.stream, record, &attempt));
  CHECK(attempt.result == cudaErrorUnknown);
  gate.Open();
  attempt.stream.Synchronize();
  CHECK(attempt.result == cudaErrorNotPermitted);
  CHECK(cudaGetLastError() == cudaSuccess);
}

}  // namespace runtime_test
