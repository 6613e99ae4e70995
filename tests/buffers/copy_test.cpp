// Copies, and device buffers on other streams.
#include <limits>
#include <numeric>
#include <vector>

#include "tests/buffers/fixtures.hpp"
#include "tests/buffers/null_streams.hpp"

namespace buffer_test {
namespace {

TEST_CASE_METHOD(Bench, "a range is copied, and nothing beside it", "[buffers]") {
  Pinned pinned(host, 6, first);
  std::iota(pinned.Write().begin(), pinned.Write().end(), Word{0});
  Device buffer(device, 6, first);
  CopyAsync(buffer, pinned, first);
  CopyAsync(buffer, 0, buffer, 4, 2, second);
  CopyAsync(pinned, 3, buffer, 0, 3, third);
  CHECK(std::vector<Word>(pinned.Read().begin(), pinned.Read().end()) == std::vector<Word>{0, 1, 2, 4, 5, 2});
}

TEST_CASE_METHOD(Bench, "a bad copy is refused before any CUDA call", "[buffers]") {
  constexpr std::size_t kHuge = std::numeric_limits<std::size_t>::max();
  Pinned pinned = NewPinned(1);
  Device shorter(device, kWords - 1, first);
  const Calls calls;
  CHECK_THROWS_AS(CopyAsync(shorter, pinned, first), std::invalid_argument);
  CHECK_THROWS_AS(CopyAsync(pinned, shorter, first), std::invalid_argument);
  CHECK_THROWS_AS(CopyAsync(shorter, 0, pinned, 0, kWords, first), std::out_of_range);
  CHECK_THROWS_AS(CopyAsync(shorter, 0, pinned, kWords, 1, first), std::out_of_range);
  CHECK_THROWS_AS(CopyAsync(shorter, kHuge, pinned, 0, 2, first), std::out_of_range);
  CHECK_THROWS_AS(CopyAsync(shorter, 2, pinned, 2, kHuge, first), std::out_of_range);
  CHECK_THROWS_AS(CopyAsync(shorter, 1, shorter, 0, 2, first), std::invalid_argument);
  CHECK_THROWS_AS(CopyAsync(shorter, 0, shorter, 1, 2, first), std::invalid_argument);
  CHECK(calls.counts.empty());
}

TEST_CASE_METHOD(Bench, "a copy on another stream follows the block's previous owner", "[buffers]") {
  const Pinned pinned = NewPinned(2);
  Gate gate(first);
  const Word* previous = NewFilled<Device>(1).data();
  Device buffer(device, kWords, first);
  REQUIRE(buffer.data() == previous);
  CopyAsync(buffer, pinned, second);
  CHECK(IsBusy(second));
  gate.Open();
  CHECK(DeviceHolds(buffer, 2));
}

TEST_CASE_METHOD(Bench, "a device buffer may be dropped with a copy queued on another stream", "[buffers]") {
  Pinned pinned = NewPinned(0);
  Gate gate(second);
  CopyAsync(pinned, NewFilled<Device>(1), second);
  const auto next = NewFilled<Device>(2);
  first.Synchronize();
  gate.Open();
  CHECK(Holds(pinned, 1));
}

TEST_CASE_METHOD(Bench, "streams wait for each other only where one writes", "[buffers]") {
  const bool first_writes = GENERATE(false, true);
  const bool next_writes = GENERATE(false, true);
  const cudaStream_t next = GENERATE(false, true) ? first : third;
  Device buffer(device, kWords, first);
  const Gate gate(second);
  static_cast<void>(first_writes ? buffer.Write(second) : buffer.Read(second));
  Calls calls;
  static_cast<void>(next_writes ? buffer.Write(next) : buffer.Read(next));
  if (first_writes || next_writes) {
    CHECK(IsBusy(next));
  } else {
    CHECK(calls.counts["cudaStreamWaitEvent"] == (next == first ? 0 : 1));  // For the buffer's own stream.
  }
}

TEST_CASE_METHOD(Bench, "copies through one pinned buffer keep their order across streams", "[buffers]") {
  Pinned relay = NewPinned(0);
  const auto one = NewFilled<Device>(1);
  const auto two = NewFilled<Device>(2);
  Device target(device, kWords, third);
  Gate gate(GENERATE(false, true) ? second : third);
  CopyAsync(relay, one, second);
  CopyAsync(target, relay, third);
  CopyAsync(relay, two, first);
  CHECK(IsBusy(first));
  gate.Open();
  CHECK(Holds(relay, 2));
  CHECK(DeviceHolds(target, 1));
}

TEST_CASE_METHOD(Bench, "a buffer's per-thread stream is followed from another thread", "[buffers]") {
  std::optional<Gate> gate;
  const Device buffer = OnAnotherThread([&] { return Device(device, kWords, cudaStreamPerThread); });
  const Device own(device, kWords, cudaStreamPerThread);
  gate.emplace(cudaStreamPerThread);
  CHECK(OnAnotherThread([&] { return own.Read(second) != nullptr && IsBusy(second); }));
  CHECK(OnAnotherThread([&] { return own.Read(cudaStreamPerThread) != nullptr && IsBusy(cudaStreamPerThread); }));
  CHECK(buffer.Read(third) != nullptr);  // Its thread has ended.
  gate->Open();
}

TEST_CASE_METHOD(Bench, "a buffer's default stream stays that of its device", "[buffers]") {
  test::SkipUnlessDevices(2);
  const Device buffer(device, kWords, nullptr);
  CHECK(buffer.stream() == cudaStreamLegacy);
  Gate gate(cudaStreamLegacy);
  const allocator_test::OnDevice there(1);
  static_cast<void>(buffer.Read(nullptr));
  CHECK(IsBusy(cudaStreamLegacy));
  CHECK(runtime_test::CurrentDevice() == 1);
}

TEST_CASE_METHOD(Bench, "a capture takes device buffers on their own stream, and survives the rest", "[buffers]") {
  Pinned pinned = NewPinned(1);
  auto shared = NewFilled<Shared>(1);
  auto source = NewFilled<Device>(3);
  Device target(device, kWords, first);
  runtime_test::Capture capture(first);
  {
    Device scratch(device, kWords, first);
    CopyAsync(scratch, source, first);
    CopyAsync(target, scratch, first);
    CHECK(ErrorOf([&] { CopyAsync(scratch, pinned, first); }) == cudaErrorStreamCaptureUnsupported);
    CHECK(ErrorOf([&] { return shared.Read(first); }) == cudaErrorStreamCaptureUnsupported);
    CHECK(ErrorOf([&] { return shared.Read(second); }) == cudaErrorStreamCaptureUnsupported);
  }
  REQUIRE_CUDA(capture.End());
  runtime_test::Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), capture.graph, 0));
  REQUIRE_CUDA(cudaGraphLaunch(executable, first));
  CHECK(DeviceHolds(target, 3));
}

}  // namespace

// What a translation unit without per-thread default streams makes of the null stream.
std::vector<cudaStream_t> NullStreamsOfLegacyBuild(Bench& bench) { return NullStreamsSeen(bench); }

}  // namespace buffer_test
