// Options::wait_in_stream: a stream takes memory that is still in use, and waits for it on the GPU.
#include "tests/allocator/heap_fixtures.hpp"

namespace allocator_test {
namespace {

Options WaitingInStream(bool heap) {
  Options options = heap ? HeapOptions() : UncappedOptions();
  options.wait_in_stream = true;
  return options;
}

}  // namespace

TEST_CASE("A block that passes through several streams keeps the first one's work ahead of them all", "[in-stream]") {
  const Cache cache(Kind::kDevice, WaitingInStream(GENERATE(false, true)));
  const auto report = runtime_test::NewPinned<harness::Mismatch>();
  const std::array<Stream, 4> streams;
  if (GENERATE(false, true)) {
    for (const Stream& stream : streams) REQUIRE_CUDA(cache->AttachStream(stream));
  }
  void* block = cache.Allocate(2 * kMiB, streams[0]);
  REQUIRE_CUDA(harness::Stamp(streams[0], block, 2 * kMiB, 1));
  Gate gate(streams[0]);
  REQUIRE_CUDA(harness::Check(streams[0], block, 2 * kMiB, 1, report));
  cache.Free(block);

  REQUIRE(cache.Allocate(2 * kMiB, streams[1]) == block);
  // With FreeAsync, the stream that frees it has waited for nothing.
  REQUIRE_CUDA(GENERATE(false, true) ? cache->FreeAsync(block, streams[2]) : cache.TryFree(block));
  REQUIRE(cache.Allocate(2 * kMiB, streams[3]) == block);
  REQUIRE_CUDA(harness::Stamp(streams[3], block, 2 * kMiB, 2));
  CHECK(runtime_test::WaitsFor(gate, [&] { return cudaStreamSynchronize(streams[3]); }));
  CHECK(report->count == 0);
  CHECK(cache.Statistics().peak_reserved_bytes == 2 * kMiB);
  cache.Free(block);
}

TEST_CASE("The heap merges and splits another stream's pending blocks for a stream that will wait", "[in-stream]") {
  const Cache cache(Kind::kDevice, WaitingInStream(true));
  const Stream first;
  const Stream second;
  const std::vector<void*> blocks = AllocateMany(cache, 4, 2 * kMiB, first);
  Gate gate(first);
  FreeAll(cache, blocks);
  void* block = cache.Allocate(GENERATE(kMiB, 7 * kMiB), second);
  CHECK(cache.Statistics().peak_reserved_bytes == 8 * kMiB);
  CHECK(runtime_test::WaitsFor(gate, [&] { return cudaStreamSynchronize(second); }));
  cache.Free(block);
}

TEST_CASE("Pending memory is not taken for the CPU, for a capture, or when the wait cannot be queued", "[in-stream]") {
  enum class Why { kCpu, kCapture, kFailure };
  const Why why = GENERATE(Why::kCpu, Why::kCapture, Why::kFailure);
  const Cache cache(why == Why::kCpu ? Kind::kPinned : Kind::kDevice, WaitingInStream(GENERATE(false, true)));
  const Stream first;
  const Stream second;
  void* busy = cache.Allocate(2 * kMiB, first);
  Gate gate(first);
  cache.Free(busy);
  const Calls calls(why == Why::kFailure ? Calls::Failing("cudaStreamWaitEvent", cudaErrorUnknown) : Calls::Hook{});
  std::optional<runtime_test::Capture> capture;
  if (why == Why::kCapture) capture.emplace(second);
  void* block = cache.Allocate(2 * kMiB, second);
  CHECK(block != busy);
  CHECK(cudaGetLastError() == cudaSuccess);
  capture.reset();
  gate.Open();
  cache.Free(block);
  CHECK(BecomesEmpty(*cache));
}

// A reset of the second device would end its fence, which stands for the first one's work.
TEST_CASE("A stream does not take memory that is pending in another context", "[in-stream]") {
  test::SkipUnlessDevices(2);
  const Cache cache(Kind::kPinned, WaitingInStream(GENERATE(false, true)));
  const Stream first(0);
  const Stream second(1);
  const bool is_recorded = GENERATE(false, true);
  void* block = cache.Allocate(2 * kMiB, is_recorded ? second : first);
  Gate gate(first);
  if (is_recorded) REQUIRE_CUDA(cache->RecordStream(block, first));
  cache.Free(block);
  CHECK(cache.CycleInOrder(2 * kMiB, second) != block);
  CHECK(cache.Statistics().held_bytes == 0);
}

}  // namespace allocator_test
