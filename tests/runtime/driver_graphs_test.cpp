// What the driver does with graphs and user objects. The simulator is held to the same tests.
#include <cstdint>

#include "tests/runtime/fixtures.hpp"

namespace runtime_test {
namespace {

// Hands the graph being captured the only reference to an object. The future is ready once that is destroyed.
std::future<void> AttachUserObject(cudaStream_t capturing) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  REQUIRE_CUDA(cudaStreamGetCaptureInfo(capturing, &status, nullptr, &graph));
  auto promise = std::make_unique<std::promise<void>>();
  std::future<void> destroyed = promise->get_future();
  const auto destroy = [](void* data) {
    std::unique_ptr<std::promise<void>>(static_cast<std::promise<void>*>(data))->set_value();
  };
  cudaUserObject_t object = nullptr;
  REQUIRE_CUDA(cudaUserObjectCreate(&object, promise.release(), destroy, 1, cudaUserObjectNoDestructorSync));
  REQUIRE_CUDA(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  return destroyed;
}

bool HasHappened(const std::future<void>& event, std::chrono::seconds wait = {}) {
  return event.wait_for(wait) == std::future_status::ready;
}

// A release comes some time after its cause. One that is due has had its chance once a later one has come.
void AwaitEarlierReleases(cudaStream_t stream) {
  Capture capture(stream);
  const std::future<void> destroyed = AttachUserObject(stream);
  REQUIRE_CUDA(capture.End());
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  REQUIRE(HasHappened(destroyed, kPatience));
}

}  // namespace

TEST_CASE("Captured work runs at each launch and not before", "[runtime][driver][capture]") {
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(8);
  const auto word = NewPinned<std::uint64_t>();
  const auto report = NewPinned<harness::Mismatch>();
  Capture capture(stream);
  REQUIRE_CUDA(harness::Stamp(stream, memory, 8, 0x0700));
  REQUIRE_CUDA(cudaMemsetAsync(memory, 9, 1, stream));
  REQUIRE_CUDA(cudaMemcpyAsync(word, memory, 8, cudaMemcpyDeviceToHost, stream));
  REQUIRE_CUDA(harness::Check(stream, memory, 8, 0, report));
  REQUIRE_CUDA(capture.End());
  Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), capture.graph, 0));
  stream.Synchronize();
  CHECK(*word == 0);

  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  stream.Synchronize();
  CHECK(*word == 0x0709);
  CHECK(report->count == 2);
}

TEST_CASE("A user object outlives its graph, the executables and their launches", "[runtime][driver][capture]") {
  const test::Stream stream;
  Capture capture(stream);
  REQUIRE_CUDA(harness::Spin(stream, {}));
  const std::future<void> destroyed = AttachUserObject(stream);
  REQUIRE_CUDA(capture.End());
  Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), capture.graph, 0));
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));  // The first launch uploads, which might wait behind a gate.
  stream.Synchronize();
  CHECK_FALSE(HasHappened(destroyed));

  harness::Gate gate(stream);
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  CHECK_FALSE(HasHappened(destroyed));
  gate.Open();
  stream.Synchronize();
  CHECK(HasHappened(destroyed, kPatience));
}

TEST_CASE("A clone and its executable each keep a user object", "[runtime][driver][capture]") {
  const test::Stream stream;
  Capture capture(stream);
  REQUIRE_CUDA(harness::Spin(stream, {}));
  const std::future<void> destroyed = AttachUserObject(stream);
  REQUIRE_CUDA(capture.End());
  Graph clone;
  REQUIRE_CUDA(cudaGraphClone(clone.Out(), capture.graph));
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  AwaitEarlierReleases(stream);
  CHECK_FALSE(HasHappened(destroyed));

  Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), clone, 0));
  REQUIRE_CUDA(cudaGraphDestroy(clone.Release()));
  AwaitEarlierReleases(stream);
  CHECK_FALSE(HasHappened(destroyed));
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  CHECK(HasHappened(destroyed, kPatience));
}

TEST_CASE("Launches of one executable never overlap", "[runtime][driver][capture]") {
  const test::Stream first;
  const test::Stream second;
  Capture capture(first);
  REQUIRE_CUDA(harness::Spin(first, {}));
  REQUIRE_CUDA(capture.End());
  Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), capture.graph, 0));
  for (cudaStream_t stream : {cudaStream_t{first}, cudaStream_t{second}}) {
    REQUIRE_CUDA(cudaGraphLaunch(executable, stream));  // An upload might wait behind a gate.
  }
  second.Synchronize();
  harness::Gate gate(first);
  REQUIRE_CUDA(cudaGraphLaunch(executable, first));
  CHECK(WaitsFor(gate, [&] {
    const cudaError_t error = cudaGraphLaunch(executable, second);
    return error != cudaSuccess ? error : cudaStreamSynchronize(second);
  }));
}

TEST_CASE("A spoilt capture lets go of its user objects", "[runtime][driver][capture]") {
  const test::Stream stream;
  Capture capture(stream);
  const std::future<void> destroyed = AttachUserObject(stream);
  CHECK(cudaStreamSynchronize(stream) == cudaErrorStreamCaptureUnsupported);
  CHECK(capture.End() == cudaErrorStreamCaptureInvalidated);
  CHECK(HasHappened(destroyed, kPatience));
}

}  // namespace runtime_test
