// Which blocks serve a later allocation of the same capture.
#include <climits>
#include <optional>
#include <set>

#include "tests/allocator/graph_fixtures.hpp"
#include "tests/allocator/older_driver.hpp"

namespace allocator_test {

TEST_CASE("One block serves all of a capture's temporaries in turn, at every launch", "[capture]") {
  // The default options never cache this size.
  const Cache cache(Kind::kDevice, GENERATE(UncappedOptions(), HeapOptions(), Options()));
  const auto report = runtime_test::NewPinned<harness::Mismatch>();
  const Stream created;
  cudaStream_t stream = GENERATE(false, true) ? cudaStreamPerThread : cudaStream_t{created};
  const bool async = GENERATE(false, true);
  std::set<void*> blocks;
  Capture capture(stream);
  for (std::uint64_t step = 1; step <= 40; ++step) {
    void* block = *blocks.insert(cache.Allocate(4 * kMiB, stream)).first;
    REQUIRE_CUDA(harness::StampHoldCheck(stream, block, 256, step, {}, report));
    REQUIRE_CUDA(async ? cache->FreeAsync(block, stream) : cache.TryFree(block));
  }
  const runtime_test::Executable executable = Instantiate(capture);
  CHECK(blocks.size() == 1);
  CHECK(cache.Statistics().held_bytes == 4 * kMiB);
  CHECK(cache.Cycle(4 * kMiB, stream) != *blocks.begin());
  for (int launch = 0; launch < 3; ++launch) REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  CHECK(report->count == 0);
}

TEST_CASE("With bins, a capture takes the cached blocks before its own temporaries, as CUB does", "[capture]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  const std::size_t cached = GENERATE(2U, 5U);
  std::optional<Gate> gate;
  if (GENERATE(false, true)) gate.emplace(stream);  // CUB gives a stream its pending blocks too.
  FreeAll(cache, AllocateMany(cache, cached, kKiB, stream));
  if (!gate) stream.Synchronize();

  Capture capture(stream);
  std::set<void*> blocks;
  for (std::size_t step = 0; step < cached; ++step) blocks.insert(UseTemporary(cache, kKiB, stream));
  CHECK(blocks.size() == cached);
  for (int step = 0; step < 100; ++step) blocks.insert(UseTemporary(cache, kKiB, stream));
  CHECK(blocks.size() <= cached + 1);
  Discard(capture);
}

TEST_CASE("A branch gets another's block only once it follows that block's free", "[capture]") {
  const OlderDriver driver(GENERATE(INT_MAX, 12020, harness::kOldestDriver));
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream origin;
  const Stream branch;
  Capture capture(origin);
  void* before_fork = UseTemporary(cache, kKiB, origin);
  Follow(branch, origin);
  CHECK(UseTemporary(cache, kKiB, branch) == before_fork);
  void* beside = cache.Allocate(kKiB, origin);
  CHECK(beside != before_fork);
  Follow(origin, branch);
  CHECK(UseTemporary(cache, kKiB, origin) == before_fork);
  cache.Free(beside);
  Discard(capture);
}

TEST_CASE("A block that is recorded on a branch waits for that branch to join", "[capture]") {
  const Cache cache(Kind::kDevice, BINS_AND_HEAP);
  const Stream origin;
  const Stream branch;
  Capture capture(origin);
  void* shared = cache.Allocate(kKiB, origin);
  Follow(branch, origin);
  REQUIRE_CUDA(cache->RecordStream(shared, branch));
  REQUIRE_CUDA(harness::Stamp(branch, shared, 8, 1));
  cache.Free(shared);
  void* other = cache.Allocate(kKiB, origin);
  CHECK(other != shared);
  Follow(origin, branch);
  CHECK(UseTemporary(cache, kKiB, origin) == shared);
  cache.Free(other);
  Discard(capture);
}

TEST_CASE("A free on another branch does not forget the block's previous user", "[capture]") {
  const Cache cache(Kind::kDevice);
  const Stream origin;
  const Stream branch;
  Capture capture(origin);
  Follow(branch, origin);
  void* block = UseTemporary(cache, kKiB, origin);
  REQUIRE(cache.Allocate(kKiB, origin) == block);
  REQUIRE_CUDA(cache->FreeAsync(block, branch));
  CHECK(UseTemporary(cache, kKiB, branch) != block);
}

TEST_CASE("A stream that is cut off from its earlier work does not get that work's block", "[capture]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  Capture capture(stream);
  void* first = UseTemporary(cache, kKiB, stream);
  if (GENERATE(false, true)) {
    REQUIRE_CUDA(harness::LetNextKernelStartEarly(stream));
  } else {
#if CUDART_VERSION >= 13000
    REQUIRE_CUDA(cudaStreamUpdateCaptureDependencies(stream, nullptr, nullptr, 0, cudaStreamSetCaptureDependencies));
#else
    REQUIRE_CUDA(cudaStreamUpdateCaptureDependencies(stream, nullptr, 0, cudaStreamSetCaptureDependencies));
#endif
  }
  CHECK(UseTemporary(cache, kKiB, stream) != first);
}

TEST_CASE("Reuse goes on after a kernel that starts early", "[capture]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  Capture capture(stream);
  void* first = UseTemporary(cache, kKiB, stream);
  REQUIRE_CUDA(harness::LetNextKernelStartEarly(stream));
  REQUIRE_CUDA(harness::Spin(stream, {}));
  CHECK(UseTemporary(cache, kKiB, stream) == first);
}

TEST_CASE("A capture never reuses a block whose contents may matter at each launch", "[capture]") {
  enum class Origin { kBeforeCapture, kEarlierCapture, kOtherCapture, kPinned, kUsedOutside };
  const Origin origin = GENERATE(Origin::kBeforeCapture, Origin::kEarlierCapture, Origin::kOtherCapture,
                                 Origin::kPinned, Origin::kUsedOutside);
  const Cache cache(origin == Origin::kPinned ? Kind::kPinned : Kind::kDevice, BINS_AND_HEAP);
  const Stream stream;
  const Stream other;
  void* block = origin == Origin::kBeforeCapture ? cache.Allocate(kKiB, stream) : nullptr;
  if (origin == Origin::kEarlierCapture) {
    const Capture earlier(stream);
    block = cache.Allocate(kKiB, stream);
  }
  const Capture capture(stream, cudaStreamCaptureModeRelaxed);
  std::optional<Capture> beside;
  if (block == nullptr) block = cache.Allocate(kKiB, stream);
  if (origin == Origin::kOtherCapture) beside.emplace(other, cudaStreamCaptureModeRelaxed);
  if (beside || origin == Origin::kUsedOutside) REQUIRE_CUDA(cache->RecordStream(block, other));
  cache.Free(block);
  CHECK(cache.CycleInOrder(kKiB, stream) != block);
  if (beside) CHECK(cache.CycleInOrder(kKiB, other) != block);
}

TEST_CASE("Another thread's per-thread branch is not mistaken for one's own", "[capture]") {
  const Cache cache(Kind::kDevice);
  Capture capture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed);
  const runtime_test::Event fork = runtime_test::RecordedOn(cudaStreamPerThread);
  const runtime_test::Event join = runtime_test::NewEvent();
  void* block = cache.Allocate(kKiB, cudaStreamPerThread);
  REQUIRE_CUDA(harness::Stamp(cudaStreamPerThread, block, 8, 1));
  void* next = nullptr;
  REQUIRE(OnAnotherThread([&] {
    return cudaStreamWaitEvent(cudaStreamPerThread, fork, 0) == cudaSuccess && cache.TryFree(block) == cudaSuccess &&
           cache.TryAllocate(&next, kKiB, cudaStreamPerThread) == cudaSuccess && cache.TryFree(next) == cudaSuccess &&
           cudaEventRecord(join, cudaStreamPerThread) == cudaSuccess;
  }));
  CHECK(next != block);
}

TEST_CASE("A temporary that keeps growing within a capture costs a small multiple of its last size", "[capture]") {
  const Cache cache(Kind::kDevice, GENERATE(HeapOptions(), Options()));
  const Stream stream;
  Capture capture(stream);
  std::size_t bytes = 3 * kMiB;
  for (int step = 0; step < 200; ++step) UseTemporary(cache, bytes += bytes / 100, stream);
  CHECK(cache.Statistics().held_bytes < 7 * bytes);
  Discard(capture);
}

TEST_CASE("Out of memory, a capture takes its own block however large that is", "[capture]") {
  Options options = BINS_AND_HEAP;
  options.max_total_bytes = 8 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  const Capture capture(stream);
  void* large = UseTemporary(cache, 8 * kMiB, stream);
  Calls calls;
  CHECK(UseTemporary(cache, kMiB, stream) == large);
  CHECK(calls.counts["cudaFree"] == 0);  // It does not wait for its own graph to end.
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A long capture with many forks asks about each node at most twice", "[capture][cost]") {
  const Cache cache(Kind::kDevice);
  const Stream origin;
  const Stream branch;
  constexpr int kRounds = 2000;
  std::set<void*> blocks;
  Capture capture(origin);
  Calls calls;
  for (int round = 0; round < kRounds; ++round) {
    Follow(branch, origin);
    blocks.insert({UseTemporary(cache, kKiB, origin), UseTemporary(cache, kKiB, branch)});
    Follow(origin, branch);
  }
  CHECK(blocks.size() == 2);
  CHECK(calls.counts["cuGraphNodeGetDependencies"] <= 4 * kRounds);
  CHECK(calls.counts["cudaUserObjectCreate"] == 1);
  Discard(capture);
}

}  // namespace allocator_test
