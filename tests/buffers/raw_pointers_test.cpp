// Work that the program queues itself, on the pointer of a device buffer or of a pinned one.
#include <utility>

#include "tests/buffers/fixtures.hpp"
#include "tests/runtime/context_fixtures.hpp"

namespace buffer_test {
namespace {

TEST_CASE_METHOD(Bench, "data() follows a write on another stream", "[buffers]") {
  auto buffer = NewFilled<Device>(1);
  const auto seen = runtime_test::NewPinned<Word>();
  Gate gate(second);
  Stamp(buffer, 2, second);
  const Word* words = GENERATE(false, true) ? buffer.data() : std::as_const(buffer).data();
  REQUIRE_CUDA(cudaMemcpyAsync(seen, words, sizeof(Word), cudaMemcpyDefault, first));
  CHECK(IsBusy(first));
  gate.Open();
  first.Synchronize();
  CHECK(*seen == 2);
}

TEST_CASE_METHOD(Bench, "data() follows a read on another stream, unless it is const", "[buffers]") {
  Device buffer(device, kWords, first);
  const Gate gate(second);
  static_cast<void>(buffer.Read(second));
  Calls calls;
  static_cast<void>(std::as_const(buffer).data());
  CHECK(calls.counts["cudaStreamWaitEvent"] == 0);
  static_cast<void>(buffer.data());
  CHECK(IsBusy(first));
}

TEST_CASE_METHOD(Bench, "data() follows each access once", "[buffers]") {
  Device buffer(device, kWords, first);
  for (int round = 0; round < 2; ++round) {
    Stamp(buffer, 1, second);
    Calls calls;
    for (int use = 0; use < 3; ++use) static_cast<void>(buffer.data());
    CHECK(calls.counts["cudaStreamWaitEvent"] == 1);
  }
}

TEST_CASE_METHOD(Bench, "a look at data() does not hide work that is yet to be queued", "[buffers]") {
  auto buffer = NewFilled<Device>(1);
  Word* const words = buffer.Write(second);
  REQUIRE(words == buffer.data());
  const Gate gate(second);
  REQUIRE_CUDA(harness::Stamp(second, words, kBytes, 2));
  static_cast<void>(buffer.Read(third));
  CHECK(IsBusy(third));
}

TEST_CASE_METHOD(Bench, "data() orders the default stream of the buffer's own device", "[buffers]") {
  test::SkipUnlessSimulated();
  REQUIRE_CUDA(cudaDeviceReset());
  for (Stream* stream : {&first, &second, &third}) stream->Release();
  const allocator_test::OnDevice there(1);
  const Stream writer;
  Device buffer(device, kWords, nullptr);
  const Gate gate(writer);
  Stamp(buffer, 1, writer);
  CHECK(OnAnotherThread([&] { return buffer.data() != nullptr && harness::CurrentContext() == nullptr; }));
  CHECK(IsBusy(cudaStreamLegacy));
  CHECK_FALSE(harness::IsDeviceStarted(0));
}

TEST_CASE_METHOD(Bench, "data() of a per-thread buffer orders the calling thread's stream", "[buffers]") {
  Device buffer(device, kWords, cudaStreamPerThread);
  const Gate gate(cudaStreamPerThread);
  CHECK(OnAnotherThread([&] { return buffer.data() != nullptr && IsBusy(cudaStreamPerThread); }));
}

TEST_CASE_METHOD(Bench, "data() in a capture waits for the other stream's write, and spares the capture", "[buffers]") {
  cudaStream_t home = GENERATE(false, true) ? cudaStream_t{first} : cudaStreamPerThread;
  Device buffer(device, kWords, home);
  Device untouched(device, kWords, home);
  Gate gate(second);
  Stamp(buffer, 1, second);
  runtime_test::Capture capture(home);
  {
    const Calls calls(OpenAtWait(gate));
    CHECK(untouched.data() != nullptr);
    CHECK(buffer.data() != nullptr);
  }
  REQUIRE_CUDA(capture.End());
  CHECK_FALSE(IsBusy(second));
}

TEST_CASE_METHOD(Bench, "data() throws if it cannot order the stream, and does so when called again", "[buffers]") {
  Device buffer(device, kWords, first);
  const Gate gate(second);
  Stamp(buffer, 1, second);
  {
    const Calls calls(Calls::Failing(GENERATE("cudaEventRecord", "cudaStreamWaitEvent"), cudaErrorUnknown));
    CHECK(ErrorOf([&] { return buffer.data(); }) == cudaErrorUnknown);
  }
  static_cast<void>(buffer.data());
  CHECK(IsBusy(first));
}

TEST_CASE_METHOD(Bench, "the CPU waits for a kernel that writes a pinned buffer", "[buffers]") {
  Pinned pinned = NewPinned(1);
  Gate gate(GENERATE(false, true) ? first : second);
  Stamp(pinned, 2, first);
  Stamp(pinned, 3, second);
  CHECK(pinned.ReadWouldBlock());
  const Calls calls(OpenAtWait(gate));
  CHECK(Holds(pinned, 3));
}

TEST_CASE_METHOD(Bench, "the CPU does not refill a pinned buffer under a raw copy", "[buffers]") {
  Pinned pinned = NewPinned(1);
  Device target(device, kWords, second);
  Gate gate(second);
  REQUIRE_CUDA(cudaMemcpyAsync(target.data(), pinned.Read(second), kBytes, cudaMemcpyDefault, second));
  CHECK_FALSE(pinned.ReadWouldBlock());
  CHECK(pinned.WriteWouldBlock());
  const Calls calls(OpenAtWait(gate));
  Fill(pinned, 2);
  gate.Open();
  CHECK(DeviceHolds(target, 1));
}

TEST_CASE_METHOD(Bench, "a pinned buffer may be dropped under a raw copy on any stream", "[buffers]") {
  cudaStream_t stream = GENERATE(false, true) ? first : second;
  Device target(device, kWords, stream);
  Gate gate(stream);
  REQUIRE_CUDA(cudaMemcpyAsync(target.data(), NewPinned(1).Read(stream), kBytes, cudaMemcpyDefault, stream));
  const Pinned next = NewPinned(2);
  gate.Open();
  CHECK(DeviceHolds(target, 1));
}

TEST_CASE_METHOD(Bench, "a stream's read of a pinned buffer follows a copy into it", "[buffers]") {
  Pinned pinned = NewPinned(1);
  const auto source = NewFilled<Device>(2);
  const Gate gate(second);
  CopyAsync(pinned, source, second);
  static_cast<void>(pinned.Read(third));
  CHECK(IsBusy(third));
}

}  // namespace
}  // namespace buffer_test
