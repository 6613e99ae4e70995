// What only the simulator shows of graphs: branches that overlap, and calls that must not.
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <mutex>

#include "tests/runtime/fixtures.hpp"

namespace runtime_test {
namespace {

void LaunchTimes(int times, const Graph& graph, cudaStream_t stream) {
  Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), graph, 0));
  for (int launch = 0; launch < times; ++launch) REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
}

}  // namespace

TEST_CASE("With lag, only a graph's full edges keep its nodes apart", "[runtime][simulator][capture]") {
  test::SkipUnlessSimulated();
  enum class Link { kNone, kProgrammatic, kFull };
  const Link link = GENERATE(Link::kNone, Link::kProgrammatic, Link::kFull);
  CAPTURE(link);
  harness::SimulateLag(1);
  const test::Stream origin;
  const test::Stream branch;
  const DeviceMemory memory = NewDeviceMemory(256);
  const auto report = NewPinned<harness::Mismatch>();
  Capture capture(origin);
  Order(branch, origin);
  REQUIRE_CUDA(harness::StampHoldCheck(origin, memory, 256, 1, std::chrono::microseconds(20), report));
  if (link != Link::kNone) Order(branch, origin);
  if (link == Link::kProgrammatic) REQUIRE_CUDA(harness::LetNextKernelStartEarly(branch));
  REQUIRE_CUDA(harness::StampHoldCheck(branch, memory, 256, 2, std::chrono::microseconds(20), report));
  Order(origin, branch);
  REQUIRE_CUDA(capture.End());
  LaunchTimes(100, capture.graph, origin);
  origin.Synchronize();
  CHECK((link == Link::kFull ? report->count == 0 : report->count > 50));
}

TEST_CASE("A gate in one branch stops the launch's end, but no other branch", "[runtime][simulator][capture]") {
  test::SkipUnlessSimulated();
  const test::Stream origin;
  const test::Stream branch;
  const auto words = NewPinned<std::uint64_t>(2);
  Capture capture(origin);
  Order(branch, origin);
  harness::Gate gate(origin);
  REQUIRE_CUDA(harness::Stamp(branch, words, 8, 1));
  Order(origin, branch);
  REQUIRE_CUDA(harness::Stamp(origin, words + 1, 8, 2));
  REQUIRE_CUDA(capture.End());
  LaunchTimes(1, capture.graph, origin);
  CHECK(words[0] == 1);
  CHECK(words[1] == 0);
  CHECK(cudaStreamQuery(origin) == cudaErrorNotReady);
  gate.Open();
  origin.Synchronize();
  CHECK(words[1] == 2);
}

TEST_CASE("With lag, two calls on one graph that overlap are a violation", "[runtime][simulator][capture]") {
  test::SkipUnlessSimulated();
  const bool serialised = GENERATE(true, false);
  harness::SimulateLag(1);
  const test::Stream stream;
  const Capture capture(stream);
  std::mutex mutex;
  std::atomic<bool> reported{false};
  // Whether two calls meet is up to the system's scheduler, so unserialised ones go on until they have.
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  const auto ask = [&] {
    for (int call = 0; !reported && (serialised ? call < 100 : std::chrono::steady_clock::now() < deadline); ++call) {
      const auto lock = serialised ? std::unique_lock(mutex) : std::unique_lock<std::mutex>();
      cudaStreamCaptureStatus status{};
      cudaGraph_t graph = nullptr;
      static_cast<void>(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
      for (const std::string& violation : harness::TakeViolations()) {
        if (violation.find("cudaStreamGetCaptureInfo overlaps") == 0) reported = true;
      }
    }
  };
  auto other = std::async(std::launch::async, ask);
  ask();
  other.get();
  CHECK(reported == !serialised);
}

}  // namespace runtime_test
