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

TEST_CASE("Graphs whose sizes halve hold little more than the largest", "[graph set]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  std::list<CapturedGraph> graphs;
  for (std::size_t bytes = 64 * kMiB; bytes >= 256 * kKiB; bytes /= 2) graphs.emplace_back(cache, stream, 1, bytes);
  CHECK(cache.Statistics().held_bytes == (64 + 2) * kMiB);
  CHECK(CapturedGraph(cache, stream, 1, 2 * kMiB).temporary == graphs.back().temporary);  // The best fit, of any graph.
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

TEST_CASE("A set shares neither pinned memory nor a block that outlives its capture", "[graph set]") {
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

}  // namespace allocator_test
