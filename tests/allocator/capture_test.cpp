// Allocating and freeing while streams are captured into graphs.
#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {

TEST_CASE("A block that a graph uses stays the graph's until its last executable is gone", "[capture]") {
  enum class Tie { kAllocateAndFree, kAllocate, kFree, kFreeAsync, kRecord };
  const Tie tie = GENERATE(Tie::kAllocateAndFree, Tie::kAllocate, Tie::kFree, Tie::kFreeAsync, Tie::kRecord);
  const Cache cache(EACH_KIND);
  const auto report = runtime_test::NewPinned<harness::Mismatch>();
  const Stream created;
  const Stream other;
  cudaStream_t stream = GENERATE(false, true) ? cudaStreamPerThread : cudaStream_t{created};
  void* block = nullptr;
  if (tie > Tie::kAllocate) block = cache.Allocate(256, tie == Tie::kFree ? stream : cudaStream_t{other});

  Capture capture(stream);
  if (block == nullptr) block = cache.Allocate(256, stream);
  REQUIRE_CUDA(harness::StampHoldCheck(stream, block, 256, 7, {}, report));
  if (tie == Tie::kAllocateAndFree || tie == Tie::kFree) cache.Free(block);
  if (tie == Tie::kFreeAsync) REQUIRE_CUDA(cache->FreeAsync(block, stream));
  if (tie == Tie::kRecord) REQUIRE_CUDA(cache->RecordStream(block, stream));
  REQUIRE_CUDA(capture.End());
  if (tie == Tie::kAllocate || tie == Tie::kRecord) cache.Free(block);

  runtime_test::Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), capture.graph, 0));
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(cache.Cycle(256, stream) != block);
  CHECK(cache.Statistics().held_bytes == 256);
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  CHECK(report->count == 0);
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  CHECK(BecomesEmpty(*cache));
}

TEST_CASE("A release waits for a device that was only ever named by a capturing default stream", "[capture]") {
  test::SkipUnlessDevices(2);
  const Cache cache(Kind::kPinned);
  const Stream home(0);
  void* block = cache.Allocate(256, home);
  const OnDevice user(1);
  Capture capture(cudaStreamPerThread);
  REQUIRE_CUDA(cache->RecordStream(block, cudaStreamPerThread));
  REQUIRE_CUDA(capture.End());
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  Gate gate(cudaStreamPerThread);
  bool waited = false;
  const Calls calls([&](const harness::Call& call) {
    if (call.pointer == nullptr || (call.name != "cudaFree" && call.name != "cudaFreeHost")) return cudaSuccess;
    waited = waited || CurrentDevice() == 1;
    gate.Open();
    return cudaSuccess;
  });
  const OnDevice freeing(0);
  cache.Free(block);
  CHECK(BecomesEmpty(*cache));
  CHECK(waited);
}

TEST_CASE("A capturing stream gets only finished blocks, since its graph may run on any stream", "[capture]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  void* pending = cache.Allocate(256, stream);
  void* finished = cache.Cycle(512, stream);
  stream.Synchronize();
  Gate gate(stream);
  cache.Free(pending);
  {
    Capture capture(stream);
    CHECK(cache.CycleInOrder(256, stream) != pending);
    CHECK(cache.CycleInOrder(512, stream) == finished);
    REQUIRE_CUDA(capture.End());
  }
  gate.Open();
  CHECK(BecomesEmpty(*cache));
}

TEST_CASE("Another thread's capture survives everything that the allocator does", "[capture]") {
  const Kind kind = EACH_KIND;
  const Stream captured = GENERATE(false, true) ? Stream::Blocking() : Stream();
  const Stream first;
  const Stream second;
  Capture capture(captured);
  REQUIRE_CUDA(harness::Spin(captured, {}));
  const auto errors = OnAnotherThread([&] {
    std::vector<cudaError_t> results;
    Options options = UncappedOptions();
    options.max_cached_fraction = 0.5;
    const Cache cache(kind, options);
    for (const Stream* stream : {&first, &first, &second}) {
      void* block = nullptr;
      results.push_back(cache.TryAllocate(&block, 256, *stream));
      results.push_back(cache.TryFree(block));
    }
    static_cast<void>(cache.Statistics());
    results.push_back(cache->FreeAllCached());
    return results;
  });
  CHECK(errors == std::vector<cudaError_t>(7, cudaSuccess));
  REQUIRE_CUDA(capture.End());
}

TEST_CASE("A capture survives a deferred block's release when no memory at all is left", "[capture]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  REQUIRE_CUDA(cache->AttachStream(stream));
  void* block = cache.Allocate(256, stream);
  REQUIRE_CUDA(cache->DetachStream(stream));
  cache.Free(block);
  const MemoryLimit limit(0);
  Capture capture(stream);
  REQUIRE_CUDA(OnAnotherThread([&] { return cache->FreeAllCached(); }));
  REQUIRE_CUDA(capture.End());
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("Where the driver lacks a stream query's entry point, the runtime answers", "[capture]") {
  const Cache cache(EACH_KIND);
  const Stream stream = Stream::Blocking();
  const Calls calls(
      Calls::Failing(GENERATE("cuStreamIsCapturing", "cuStreamGetId", "cuThreadExchangeStreamCaptureMode"),
                     cudaErrorCallRequiresNewerDriver));
  void* block = cache.Cycle(256, stream);
  stream.Synchronize();
  CHECK(cache.Cycle(256, stream) == block);
  Capture capture(stream);
  cache.Cycle(512, stream);
  cache.Cycle(1024, cudaStreamLegacy);
  CHECK(cudaGetLastError() == cudaSuccess);
  REQUIRE_CUDA(capture.End());
}

TEST_CASE("The legacy stream is left alone while a blocking stream captures", "[capture]") {
  const Cache cache(EACH_KIND);
  const Stream captured = Stream::Blocking();
  void* before = cache.Allocate(256, nullptr);
  Capture capture(captured);
  cache.Cycle(256, nullptr);
  cache.Free(before);
  CHECK(cudaGetLastError() == cudaSuccess);
  REQUIRE_CUDA(capture.End());
  CHECK(cache->cached_blocks.empty());
  CHECK(BecomesEmpty(*cache));
}

}  // namespace allocator_test
