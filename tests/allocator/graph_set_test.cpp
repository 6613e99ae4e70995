// Graphs that never run at the same time, and so share their temporaries.
#include <list>

#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {
namespace {

constexpr std::size_t kTemporary = 4 * kMiB;

struct CapturedGraph {
  CapturedGraph(const Cache& cache, cudaStream_t stream, std::optional<std::uint64_t> set,
                std::size_t bytes = kTemporary) {
    Capture capture(stream);
    if (set) REQUIRE_CUDA(cache->JoinGraphSet(stream, *set));
    temporary = UseTemporary(cache, bytes, stream);
    executable.emplace(Instantiate(capture));
  }

  void* temporary = nullptr;
  std::optional<runtime_test::Executable> executable;
};

// A graph whose block is still live when its capture ends.
struct GraphWithResult {
  GraphWithResult(const Cache& cache, cudaStream_t stream, std::uint64_t set) {
    Capture capture(stream);
    REQUIRE_CUDA(cache->JoinGraphSet(stream, set));
    result = cache.Allocate(kTemporary, stream);
    REQUIRE_CUDA(harness::Stamp(stream, result, 8, 1));
    executable.emplace(Instantiate(capture));
  }

  void* result = nullptr;
  std::optional<runtime_test::Executable> executable;
};

// Destroys a graph, and returns once the allocator has heard of that. Its own temporary is the sign.
void EndGraph(const Cache& cache, std::optional<runtime_test::Executable>& executable, cudaStream_t stream) {
  const std::size_t held = cache.Statistics().held_bytes;
  std::optional<CapturedGraph> sign(std::in_place, cache, stream, std::nullopt, kKiB);
  executable.reset();
  sign.reset();
  REQUIRE(Eventually([&] { return cache.Statistics().held_bytes <= held; }));
}

}  // namespace

TEST_CASE("The graphs of a set share one temporary, until the last of them has ended", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  std::list<CapturedGraph> graphs;
  while (graphs.size() < 40) graphs.emplace_back(cache, stream, 7);
  void* const temporary = graphs.front().temporary;
  CHECK(graphs.back().temporary == temporary);
  CHECK(cache.Statistics().held_bytes == kTemporary);

  const bool oldest_first = GENERATE(false, true);
  while (graphs.size() > 1) oldest_first ? graphs.pop_front() : graphs.pop_back();
  CHECK(CapturedGraph(cache, stream, 7).temporary == temporary);
  CHECK_FALSE(OffersPartOf(cache, {temporary, kTemporary}, kTemporary, stream));
  graphs.clear();
  CHECK(GraphsLetGo(cache));
}

TEST_CASE("Graphs whose sizes fall hold at most half as much again as the largest", "[graph set]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream stream;
  std::list<CapturedGraph> graphs;
  for (std::size_t bytes = 64 * kMiB; bytes >= kMiB; bytes -= kMiB) graphs.emplace_back(cache, stream, 1, bytes);
  CHECK(cache.Statistics().held_bytes <= 96 * kMiB);
  CHECK(CapturedGraph(cache, stream, 1, kMiB).temporary == graphs.back().temporary);  // The best fit, of any graph.
}

TEST_CASE("Small results do not take a set's large temporaries", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  std::list<CapturedGraph> graphs;
  std::list<GraphWithResult> results;
  while (graphs.size() < 20) {
    graphs.emplace_back(cache, stream, 1, 4 * kTemporary);
    results.emplace_back(cache, stream, 1);
  }
  CHECK(cache.Statistics().live_bytes == 20 * kTemporary);
  CHECK(cache.Statistics().held_bytes == 4 * kTemporary);
  for (const GraphWithResult& graph : results) cache.Free(graph.result);
}

TEST_CASE("Graphs of different sets, or of none, share nothing", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const CapturedGraph first(cache, stream, 0);
  const CapturedGraph second(cache, stream, 1);
  const CapturedGraph third(cache, stream, std::nullopt);
  const CapturedGraph fourth(cache, stream, std::nullopt);
  CHECK(cache.Statistics().held_bytes == 4 * kTemporary);
}

TEST_CASE("A set shares neither pinned memory nor a block that is still live", "[graph set]") {
  const Kind kind = EACH_KIND;
  const Cache cache(kind, BINS_AND_HEAP);
  const Stream stream;
  Capture capture(stream);
  REQUIRE_CUDA(cache->JoinGraphSet(stream, 1));
  void* block = cache.Allocate(kTemporary, stream);
  REQUIRE_CUDA(harness::Stamp(stream, block, 8, 1));
  if (kind == Kind::kPinned) cache.Free(block);
  const runtime_test::Executable executable = Instantiate(capture);
  CHECK(CapturedGraph(cache, stream, 1).temporary != block);
  if (kind == Kind::kDevice) cache.Free(block);
}

TEST_CASE("A result that is freed after its capture serves the set, once the work on it has ended", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const Stream other;
  const GraphWithResult first(cache, stream, 1);
  harness::Gate reader(stream);
  cache.Free(first.result);
  GraphWithResult second(cache, other, 1);
  CHECK(second.result != first.result);
  reader.Open();
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  CHECK(CapturedGraph(cache, other, 2).temporary != first.result);
  CHECK(CapturedGraph(cache, other, 1).temporary == first.result);
  cache.Free(second.result);
}

TEST_CASE("A result whose free has no fence does not serve the set", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const GraphWithResult first(cache, stream, 1);
  {
    const Calls calls(Calls::Failing("cudaEventRecord", cudaErrorUnknown));
    REQUIRE(cache.TryFree(first.result) == cudaErrorUnknown);
  }
  static_cast<void>(cudaGetLastError());
  CHECK(CapturedGraph(cache, stream, 1).temporary != first.result);
}

TEST_CASE("A result that is given to FreeIdle serves the next capture", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const GraphWithResult first(cache, stream, 1);
  REQUIRE_CUDA(cache->FreeIdle(first.result));
  CHECK(CapturedGraph(cache, stream, 1).temporary == first.result);
}

TEST_CASE("An allocation asks after only a few of a set's pending blocks", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const Stream other;
  Capture first(stream);
  REQUIRE_CUDA(cache->JoinGraphSet(stream, 1));
  const std::vector<void*> results = AllocateMany(cache, 200, kKiB, stream);
  const runtime_test::Executable executable = Instantiate(first);
  const harness::Gate reader(stream);
  FreeAll(cache, results);
  int queries = 0;
  const Calls calls([&queries](const harness::Call& call) {
    queries += call.name == "cudaEventQuery" ? 1 : 0;
    return cudaSuccess;
  });
  const CapturedGraph second(cache, other, 1, kKiB);
  CHECK(queries <= 16);
}

TEST_CASE("Poison leaves alone a block that another graph of the set may be using", "[graph set]") {
  Options options = BINS_AND_HEAP;
  options.poison = true;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  const CapturedGraph first(cache, stream, 1);
  REQUIRE_CUDA(cudaMemsetAsync(first.temporary, 7, 1, stream));  // As its launch would.
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  REQUIRE(CapturedGraph(cache, stream, 1).temporary == first.temporary);
  char byte = 0;
  REQUIRE_CUDA(cudaMemcpy(&byte, first.temporary, 1, cudaMemcpyDefault));
  CHECK(byte == 7);
}

TEST_CASE("A set goes on sharing on one device after a reset of another", "[graph set][reset]") {
  test::SkipUnlessSimulated();
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const CapturedGraph first(cache, stream, 1);
  REQUIRE_CUDA(cudaSetDevice(1));
  static_cast<void>(CapturedGraph(cache, Stream(1), 1));
  REQUIRE_CUDA(cudaDeviceReset());
  REQUIRE_CUDA(cudaSetDevice(0));
  CHECK(cache.Statistics().held_bytes == kTemporary);
  CHECK(CapturedGraph(cache, stream, 1).temporary == first.temporary);
}

TEST_CASE("A result that is freed during another capture on another stream does not serve that one", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const Stream other;
  const GraphWithResult first(cache, stream, 1);
  Capture capture(other, cudaStreamCaptureModeRelaxed);
  REQUIRE_CUDA(cache->JoinGraphSet(other, 1));
  cache.Free(first.result);
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  CHECK(UseTemporary(cache, kTemporary, other) != first.result);
  Discard(capture);
}

TEST_CASE("A result that a later capture frees serves what follows there, and later captures", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream trunk;
  const Stream branch;
  const GraphWithResult forward(cache, trunk, 1);
  Capture backward(trunk);
  REQUIRE_CUDA(cache->JoinGraphSet(trunk, 1));
  Follow(branch, trunk);
  REQUIRE_CUDA(harness::Stamp(trunk, forward.result, 8, 2));
  cache.Free(forward.result);
  void* beside = cache.Allocate(kTemporary, branch);
  CHECK(beside != forward.result);
  CHECK(UseTemporary(cache, kTemporary, trunk) == forward.result);
  Follow(trunk, branch);
  Discard(backward);
  CHECK(CapturedGraph(cache, trunk, 1).temporary == forward.result);
  cache.Free(beside);
}

TEST_CASE("Work from between two captures is waited for when their set has ended", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const Stream other;
  std::optional<GraphWithResult> first(std::in_place, cache, stream, 1);
  void* const result = first->result;
  harness::Gate reader(stream);
  Capture capture(stream);
  REQUIRE_CUDA(cache->JoinGraphSet(stream, 1));
  cache.Free(result);  // No event can be put after the reader now.
  Discard(capture);
  REQUIRE(CapturedGraph(cache, other, 1).temporary == result);
  EndGraph(cache, first->executable, other);
  CHECK_FALSE(OffersPartOf(cache, {result, kTemporary}, kTemporary, other));
  reader.Open();
  CHECK(Eventually([&] { return cache->FreeAllCached() == cudaSuccess && cache.Statistics().reserved_bytes == 0; }));
}

TEST_CASE("A set keeps a block whose own graph has ended, since its other graphs may use that", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  GraphWithResult first(cache, stream, 1);
  std::optional<CapturedGraph> second(std::in_place, cache, stream, 1, kKiB);
  EndGraph(cache, first.executable, stream);
  cache.Free(first.result);
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  CHECK_FALSE(OffersPartOf(cache, {first.result, kTemporary}, kTemporary, stream));
  second.reset();
  CHECK(GraphsLetGo(cache));
}

TEST_CASE("A set lends no block that a graph outside it has too, and does not keep an older block", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const GraphWithResult member(cache, stream, 1);
  void* older = cache.Allocate(2 * kTemporary, stream);
  const auto capture_use = [&](void* block, std::uint64_t set) {
    Capture capture(stream);
    REQUIRE_CUDA(cache->JoinGraphSet(stream, set));
    REQUIRE_CUDA(cache->RecordStream(block, stream));
    return Instantiate(capture);
  };
  std::optional<runtime_test::Executable> user_of_older(capture_use(older, 1));
  const runtime_test::Executable outsider = capture_use(member.result, 2);
  FreeAll(cache, {older, member.result});
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  void* const temporary = CapturedGraph(cache, stream, 1).temporary;
  CHECK(temporary != older);
  CHECK(temporary != member.result);
  user_of_older.reset();
  CHECK(Eventually([&] { return cache.Statistics().held_bytes == 2 * kTemporary; }));
}

TEST_CASE("A set whose graphs keep being replaced reaches a bounded footprint", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  std::list<CapturedGraph> graphs;
  for (std::size_t step = 1; step <= 1000; ++step) {
    graphs.emplace_back(cache, stream, 1, step * 16 * kKiB);
    if (graphs.size() > 2) graphs.pop_front();
  }
  CHECK(cache.Statistics().held_bytes <= 7 * 16 * kMiB);
}

TEST_CASE("A block that a set has lent is still not shared by parallel branches of one graph", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream trunk;
  const Stream branch;
  const Stream other;
  Capture capture(trunk);
  REQUIRE_CUDA(cache->JoinGraphSet(trunk, 1));
  Follow(branch, trunk);
  void* first = UseTemporary(cache, kTemporary, trunk);
  {
    // This graph borrows the block, and may or may not end before the branch asks.
    Capture borrower(other, cudaStreamCaptureModeRelaxed);
    REQUIRE_CUDA(cache->JoinGraphSet(other, 1));
    REQUIRE(cache.Cycle(kTemporary, other) == first);
    if (GENERATE(false, true)) {
      REQUIRE_CUDA(borrower.End());
      REQUIRE_CUDA(cudaGraphDestroy(borrower.graph.Release()));
      static_cast<void>(cache.Statistics());
    }
    CHECK(UseTemporary(cache, kTemporary, branch) != first);
  }
  Follow(trunk, branch);
  Discard(capture);
}

TEST_CASE("JoinGraphSet needs a capture, which has one set", "[graph set]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  CHECK(cache->JoinGraphSet(stream, 1) == cudaErrorInvalidValue);
  CHECK(cache->JoinGraphSet(cudaStreamLegacy, 1) == cudaErrorInvalidValue);
  Capture capture(stream);
  CHECK(cache->JoinGraphSet(stream, 1) == cudaSuccess);
  CHECK(cache->JoinGraphSet(stream, 1) == cudaSuccess);
  CHECK(cache->JoinGraphSet(stream, 2) == cudaErrorInvalidValue);
  Discard(capture);
}

TEST_CASE("A capture that has allocated is too late to join a set", "[graph set]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  Capture capture(stream);
  UseTemporary(cache, kKiB, stream);
  CHECK(cache->JoinGraphSet(stream, 1) == cudaErrorInvalidValue);
  Discard(capture);
}

}  // namespace allocator_test
