// What the driver says of a capture's nodes and edges. The simulator is held to the same tests.
#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <set>
#include <vector>

#include "tests/runtime/context_fixtures.hpp"

namespace runtime_test {
namespace {

using NodeSet = std::set<CUgraphNode>;

struct Answer {
  CUresult result = CUDA_SUCCESS;
  NodeSet nodes;
  bool has_default_edges = true;
};

// Asks in the forms with edge data, or in the older ones. It asserts nothing, so any thread may use it.
class NodeReader {
 public:
  explicit NodeReader(bool with_edges) : with_edges_(with_edges) {}

  Answer Present(cudaStream_t stream) const {
    CUstreamCaptureStatus status{};
    cuuint64_t id = 0;
    CUgraph graph = nullptr;
    const CUgraphNode* nodes = nullptr;
    const harness::EdgeData* edges = nullptr;
    std::size_t count = 0;
    const CUresult result = with_edges_ ? cu_.capture_edges(stream, &status, &id, &graph, &nodes, &edges, &count)
                                        : cu_.capture_nodes(stream, &status, &id, &graph, &nodes, &count);
    return MakeAnswer(result, nodes, edges, status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? count : 0);
  }

  Answer Before(CUgraphNode node) const {
    std::array<CUgraphNode, 4> nodes{};
    std::array<harness::EdgeData, 4> edges{};
    std::size_t count = nodes.size();
    const CUresult result = with_edges_ ? cu_.node_edges(node, nodes.data(), edges.data(), &count)
                                        : cu_.node_dependencies(node, nodes.data(), &count);
    return MakeAnswer(result, nodes.data(), edges.data(), count);
  }

 private:
  static Answer MakeAnswer(CUresult result, const CUgraphNode* nodes, const harness::EdgeData* edges,
                           std::size_t count) {
    if (result != CUDA_SUCCESS) return {result, {}};
    return {result, {nodes, nodes + count}, edges == nullptr || std::all_of(edges, edges + count, harness::IsDefault)};
  }

  const DriverFunctions& cu_ = Cu();
  bool with_edges_;
};

void SkipUnlessEdgeData() {
  if (Cu().capture_edges == nullptr) SKIP("the driver has no edge data");
}

NodeReader EitherReader() {
  const bool with_edges = GENERATE(false, true);
  if (with_edges) SkipUnlessEdgeData();
  return NodeReader(with_edges);
}

NodeSet NodesOf(const Answer& answer) {
  REQUIRE(answer.result == CUDA_SUCCESS);
  CHECK(answer.has_default_edges);
  return answer.nodes;
}

CUgraphNode OnlyNodeOf(cudaStream_t stream) {
  const NodeSet nodes = NodesOf(NodeReader(/*with_edges=*/false).Present(stream));
  REQUIRE(nodes.size() == 1);
  return *nodes.begin();
}

CUgraphNode CaptureKernel(cudaStream_t stream) {
  REQUIRE_CUDA(harness::Spin(stream, {}));
  return OnlyNodeOf(stream);
}

cudaError_t UpdateDependencies(cudaStream_t stream, std::vector<cudaGraphNode_t> nodes, unsigned flags) {
#if CUDART_VERSION >= 13000
  return cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(), flags);
#else
  return cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nodes.size(), flags);
#endif
}

}  // namespace

TEST_CASE("Each piece of captured work is a node that follows the last", "[runtime][driver][capture]") {
  const NodeReader reader = EitherReader();
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(8);
  const auto pinned = NewPinned<char>(8);
  const std::array<std::function<cudaError_t()>, 4> works = {
      [&] { return harness::Spin(stream, {}); }, [&] { return cudaMemsetAsync(memory, 0, 8, stream); },
      [&] { return cudaMemcpyAsync(pinned, memory, 8, cudaMemcpyDeviceToHost, stream); },
      [&] { return cudaLaunchHostFunc(stream, [](void* /*data*/) {}, nullptr); }};
  Capture capture(stream);
  NodeSet previous = NodesOf(reader.Present(stream));
  CHECK(previous.empty());
  for (const auto& work : works) {
    REQUIRE_CUDA(work());
    const NodeSet present = NodesOf(reader.Present(stream));
    REQUIRE(present.size() == 1);
    CHECK(present != previous);
    CHECK(NodesOf(reader.Before(*present.begin())) == previous);
    previous = present;
  }
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("A fork copies a stream's nodes, and a join adds to them", "[runtime][driver][capture]") {
  const NodeReader reader = EitherReader();
  const test::Stream origin;
  const test::Stream branch;
  Capture capture(origin);
  CUgraphNode root = CaptureKernel(origin);
  Order(branch, origin);
  CHECK(NodesOf(reader.Present(origin)) == NodeSet{root});
  CHECK(NodesOf(reader.Present(branch)) == NodeSet{root});

  CUgraphNode left = CaptureKernel(origin);
  CUgraphNode right = CaptureKernel(branch);
  CHECK(NodesOf(reader.Before(left)) == NodeSet{root});
  CHECK(NodesOf(reader.Before(right)) == NodeSet{root});

  Order(origin, branch);
  CHECK(NodesOf(reader.Present(origin)) == NodeSet{left, right});
  CHECK(NodesOf(reader.Present(branch)) == NodeSet{right});
  CUgraphNode joined = CaptureKernel(origin);
  CHECK(NodesOf(reader.Before(joined)) == NodeSet{left, right});
  std::size_t count = 0;
  CHECK(Cu().node_dependencies(joined, nullptr, &count) == CUDA_SUCCESS);
  CHECK(count == 2);
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("A stream's next node need not follow its last", "[runtime][driver][capture]") {
  const NodeReader reader = EitherReader();
  const test::Stream stream;
  CHECK(UpdateDependencies(stream, {}, cudaStreamSetCaptureDependencies) != cudaSuccess);
  Capture capture(stream);
  CUgraphNode root = CaptureKernel(stream);
  CUgraphNode left = CaptureKernel(stream);
  REQUIRE_CUDA(UpdateDependencies(stream, {root}, cudaStreamSetCaptureDependencies));
  CUgraphNode right = CaptureKernel(stream);
  CHECK(NodesOf(reader.Before(right)) == NodeSet{root});
  REQUIRE_CUDA(UpdateDependencies(stream, {left}, cudaStreamAddCaptureDependencies));
  CHECK(NodesOf(reader.Present(stream)) == NodeSet{left, right});
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("The newer calls describe an edge that has data", "[runtime][driver][capture]") {
  SkipUnlessEdgeData();
  const auto check_edge = [](CUgraphNode from, const std::function<Answer(const NodeReader&)>& ask) {
    // CUDA does not say what the older forms do here. The simulator refuses, as the newer do if given no room for data.
    if (test::IsSimulated())
      CHECK(harness::AsRuntimeError(ask(NodeReader(/*with_edges=*/false)).result) == harness::kLossyQuery);
    const Answer answer = ask(NodeReader(/*with_edges=*/true));
    CHECK(answer.nodes == NodeSet{from});
    CHECK_FALSE(answer.has_default_edges);
  };
  const test::Stream stream;
  Capture capture(stream);
  CUgraphNode first = CaptureKernel(stream);
  REQUIRE_CUDA(harness::LetNextKernelStartEarly(stream));
  check_edge(first, [&](const NodeReader& reader) { return reader.Present(stream); });
  CUgraphNode second = CaptureKernel(stream);
  check_edge(first, [&](const NodeReader& reader) { return reader.Before(second); });
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("Questions about nodes spare every capture, whichever thread asks", "[runtime][driver][capture]") {
  const NodeReader reader = EitherReader();
  CUcontext primary = UsePrimary();
  const test::Stream asked;
  const test::Stream bystander;
  const test::Stream idle;
  Capture capture(asked);
  Capture other(bystander);
  CUgraphNode first = CaptureKernel(asked);
  CUgraphNode second = CaptureKernel(asked);
  const auto answers = OnAnotherThread([&] {
    const ScopedContext scope(primary);
    return std::array{reader.Present(asked), reader.Before(second), reader.Present(idle)};
  });
  CHECK(NodesOf(answers[0]) == NodeSet{second});
  CHECK(NodesOf(answers[1]) == NodeSet{first});
  CHECK(NodesOf(answers[2]).empty());
  CHECK(other.End() == cudaSuccess);
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("A capture's streams share its id and graph, and no later capture has that id",
          "[runtime][driver][capture]") {
  const auto identify = [](cudaStream_t stream) {
    CUstreamCaptureStatus status{};
    std::pair<cuuint64_t, CUgraph> identity;
    REQUIRE(Cu().capture_nodes(stream, &status, &identity.first, &identity.second, nullptr, nullptr) == CUDA_SUCCESS);
    REQUIRE(status == CU_STREAM_CAPTURE_STATUS_ACTIVE);
    return identity;
  };
  const test::Stream origin;
  const test::Stream branch;
  Capture first(origin);
  const auto identity = identify(origin);
  Order(branch, origin);
  CHECK(identify(branch) == identity);
  Order(origin, branch);
  REQUIRE_CUDA(first.End());
  CHECK(first.graph == identity.second);
  const Capture second(origin);
  CHECK(identify(origin).first != identity.first);
}

}  // namespace runtime_test
