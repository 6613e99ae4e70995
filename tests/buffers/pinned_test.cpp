// The CPU and copies in flight.
#include <future>

#include "tests/buffers/fixtures.hpp"

namespace buffer_test {
namespace {

TEST_CASE_METHOD(Bench, "writing waits for a copy out of the buffer, and reading does not", "[buffers]") {
  Pinned pinned = NewPinned(1);
  Device target(device, kWords, second);
  CHECK_FALSE(pinned.WriteWouldBlock());
  Gate gate(second);
  CopyAsync(target, pinned, second);
  const Calls calls(OpenAtWait(gate));

  CHECK_FALSE(pinned.ReadWouldBlock());
  CHECK(Holds(pinned, 1));
  CHECK(pinned.WriteWouldBlock());
  Fill(pinned, 2);
  CHECK_FALSE(pinned.WriteWouldBlock());
  gate.Open();
  CHECK(DeviceHolds(target, 1));
}

TEST_CASE_METHOD(Bench, "reading and writing wait for a copy into the buffer", "[buffers]") {
  Pinned pinned = NewPinned(1);
  const auto source = NewFilled<Device>(2);
  Gate gate(second);
  CopyAsync(pinned, source, second);
  CHECK(pinned.ReadWouldBlock());
  CHECK(pinned.WriteWouldBlock());
  const Calls calls(OpenAtWait(gate));
  CHECK((GENERATE(false, true) ? pinned.Write()[0] : pinned.Read()[0]) == 2);
  CHECK_FALSE(pinned.ReadWouldBlock());
}

TEST_CASE_METHOD(Bench, "a pinned buffer waits for its copy, not for later work on the stream", "[buffers]") {
  Pinned pinned = NewPinned(1);
  Device target(device, kWords, first);
  CopyAsync(target, pinned, first);
  first.Synchronize();
  const Gate gate(first);
  CHECK_FALSE(pinned.WriteWouldBlock());
}

TEST_CASE_METHOD(Bench, "a pinned buffer remembers copies on every device", "[buffers]") {
  test::SkipUnlessDevices(2);
  const Stream abroad(1);
  Device near(device, kWords, first);
  Device far = [&] {
    const allocator_test::OnDevice there(1);
    return Device(device, kWords, abroad);
  }();
  Pinned pinned = NewPinned(1);
  Gate gate(abroad);
  CopyAsync(far, pinned, abroad);
  CHECK(pinned.WriteWouldBlock());
  CopyAsync(near, pinned, first);
  CHECK(pinned.WriteWouldBlock());
  CHECK(runtime_test::CurrentDevice() == 0);
  CHECK(cudaGetLastError() == cudaSuccess);
  gate.Open();
  Fill(pinned, 2);
  CopyAsync(pinned, far, abroad);
  CHECK(Holds(pinned, 1));
}

TEST_CASE_METHOD(Bench, "a pinned buffer may be dropped with its copy queued", "[buffers]") {
  const cudaStream_t stream = GENERATE(false, true) ? first : second;
  Device target(device, kWords, stream);
  Gate gate(stream);
  CopyAsync(target, NewPinned(1), stream);
  const Pinned next = NewPinned(2);
  gate.Open();
  CHECK(DeviceHolds(target, 1));
}

TEST_CASE_METHOD(Bench, "a copy is remembered even if its event cannot be recorded", "[buffers]") {
  Pinned pinned = NewPinned(1);
  Device target(device, kWords, first);
  Gate gate(first);
  {
    const Calls calls(Calls::Failing(GENERATE("cudaEventCreateWithFlags", "cudaEventRecord"), cudaErrorUnknown));
    CopyAsync(target, pinned, first);
    CHECK(ErrorOf([&] { return pinned.Write(); }) == cudaErrorUnknown);
  }
  CHECK(pinned.WriteWouldBlock());
}

TEST_CASE_METHOD(Bench, "a failed query or wait never means finished", "[buffers]") {
  Pinned pinned = NewPinned(1);
  Device target(device, kWords, first);
  const Gate gate(first);
  CopyAsync(target, pinned, first);
  {
    const Calls calls(Calls::Failing("cudaEventQuery", cudaErrorUnknown));
    CHECK(ErrorOf([&] { return pinned.WriteWouldBlock(); }) == cudaErrorUnknown);
  }
  {
    const Calls calls(Calls::Failing("cudaEventSynchronize", cudaErrorUnknown));
    CHECK(ErrorOf([&] { return pinned.Write(); }) == cudaErrorUnknown);
  }
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(pinned.WriteWouldBlock());
}

TEST_CASE_METHOD(Bench, "a waiting reader does not hold up another thread's query", "[buffers]") {
  Pinned pinned = NewPinned(1);
  const auto source = NewFilled<Device>(2);
  Gate gate(first);
  CopyAsync(pinned, source, first);
  std::future<bool> query;
  bool answered = false;
  const Calls calls(Calls::Once("cudaEventSynchronize", [&] {
    query = std::async(std::launch::async, [&] { return pinned.ReadWouldBlock(); });
    answered = query.wait_for(runtime_test::kPatience) == std::future_status::ready;
    gate.Open();
  }));
  CHECK(Holds(pinned, 2));
  REQUIRE(answered);
  CHECK(query.get());
}

TEST_CASE_METHOD(Bench, "queries and waits spare another thread's capture", "[buffers]") {
  Pinned pinned = NewPinned(1);
  const auto source = NewFilled<Device>(2);
  runtime_test::Capture capture(third);
  CHECK(OnAnotherThread([&] {
    CopyAsync(pinned, source, second);
    static_cast<void>(pinned.ReadWouldBlock());
    CopyAsync(pinned, source, second);
    return Holds(pinned, 2);
  }));
  CHECK(capture.End() == cudaSuccess);
}

}  // namespace
}  // namespace buffer_test
