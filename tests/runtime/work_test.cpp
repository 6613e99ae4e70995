// Gates, stamps and checks.
#include "stress/runtime/work.hpp"

#include <array>
#include <chrono>
#include <cstdint>
#include <vector>

#include "tests/runtime/fixtures.hpp"

namespace runtime_test {

TEST_CASE("A gate holds its own stream and no other", "[runtime][work]") {
  const test::Stream gated;
  const test::Stream other;
  const auto word = NewPinned<std::uint64_t>();
  harness::Gate gate(gated);
  REQUIRE_CUDA(harness::Stamp(gated, word, 8, 1));
  REQUIRE_CUDA(harness::Stamp(other, word, 8, 2));
  other.Synchronize();
  CHECK(*word == 2);
  CHECK(cudaStreamQuery(gated) == cudaErrorNotReady);

  OnAnotherThread([&] { gate.Open(); });
  gate.Open();
  gated.Synchronize();
  CHECK(*word == 1);
}

TEST_CASE("Gates of one stream open in any order, and when destroyed", "[runtime][work]") {
  const test::Stream stream;
  {
    const harness::Gate first(stream);
    harness::Gate second(stream);
    second.Open();
    CHECK(cudaStreamQuery(stream) == cudaErrorNotReady);
  }
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
}

TEST_CASE("A stamp covers the whole words of its range and nothing else", "[runtime][work]") {
  const test::Stream stream;
  const auto words = NewPinned<std::uint64_t>(5);
  auto* bytes = reinterpret_cast<unsigned char*>(&*words);
  REQUIRE_CUDA(harness::Stamp(stream, bytes + 3, 27, 9));
  REQUIRE_CUDA(harness::Stamp(stream, &words[4], 7, 9));
  stream.Synchronize();
  CHECK(std::vector<std::uint64_t>(&words[0], &words[5]) == std::vector<std::uint64_t>{0, 9, 9, 0, 0});
}

TEST_CASE("A report counts failed checks and describes the first", "[runtime][work]") {
  constexpr std::size_t kWords = 1'000'003;  // More than one pass of the largest grid.
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(kWords * 8);
  auto* words = memory.As<std::uint64_t>();
  const auto report = NewPinned<harness::Mismatch>();
  REQUIRE_CUDA(harness::StampHoldCheck(stream, words, kWords * 8, 4, std::chrono::microseconds(20), report));
  REQUIRE_CUDA(harness::Stamp(stream, words, kWords * 8, 5));
  REQUIRE_CUDA(harness::Check(stream, words, kWords * 8, 5, report));
  stream.Synchronize();
  CHECK(report->count == 0);

  REQUIRE_CUDA(harness::Stamp(stream, words + kWords - 700, std::size_t{700} * 8, 6));
  REQUIRE_CUDA(harness::Check(stream, words, kWords * 8, 5, report));
  REQUIRE_CUDA(harness::Check(stream, words, kWords * 8, 7, report));
  stream.Synchronize();
  CHECK(report->count == 2);
  CHECK(report->address == reinterpret_cast<std::uintptr_t>(words + kWords - 700));
  CHECK(report->expected == 5);
  CHECK(report->found == 6);
  CHECK(harness::Check(stream, words, 8, 5, nullptr) == cudaErrorInvalidValue);
}

TEST_CASE("Work runs on its stream's device, whichever is current", "[runtime][work]") {
  test::SkipUnlessDevices(2);
  REQUIRE_CUDA(cudaSetDevice(1));
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(256);
  REQUIRE_CUDA(cudaSetDevice(0));
  const auto report = NewPinned<harness::Mismatch>();

  harness::Gate gate(stream);
  REQUIRE_CUDA(harness::Stamp(stream, memory, 256, 1));
  REQUIRE_CUDA(harness::Check(stream, memory, 256, 2, report));
  gate.Open();
  stream.Synchronize();
  CHECK(report->found == 1);
  const test::Stream on_device_0(0);
  CHECK(cudaEventRecord(NewEvent(), on_device_0) == cudaSuccess);
}

TEST_CASE("Copies and fills take pageable memory and keep stream order", "[runtime][work]") {
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(4);
  std::array<unsigned char, 4> host = {1, 2, 3, 4};
  REQUIRE_CUDA(cudaMemcpyAsync(memory, host.data(), 4, cudaMemcpyHostToDevice, stream));
  host = {};
  REQUIRE_CUDA(cudaMemsetAsync(memory, 7, 2, stream));
  stream.Synchronize();
  REQUIRE_CUDA(cudaMemcpy(host.data(), memory, 4, cudaMemcpyDeviceToHost));
  CHECK(host == std::array<unsigned char, 4>{7, 7, 3, 4});
}

}  // namespace runtime_test
