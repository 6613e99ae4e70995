// Attached streams, whose events are recorded only when someone needs them.
#include <optional>

#include "tests/allocator/fixtures.hpp"

namespace allocator_test {

using caching_allocator::StreamAttachment;

TEST_CASE("A warm allocate and free on an attached stream make no CUDA call", "[attach]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const StreamAttachment attachment(*cache, stream);
  REQUIRE_CUDA(attachment.Status());
  void* block = cache.CycleInOrder(256, stream);
  const Calls calls;
  for (int round = 0; round < 3; ++round) CHECK(cache.CycleInOrder(256, stream) == block);
  CHECK(calls.counts.empty());
}

TEST_CASE("One record and one query clear a whole batch", "[attach]") {
  const Kind kind = EACH_KIND;
  const Cache cache(kind);
  const Stream stream;
  const Stream other;
  const StreamAttachment attachment(*cache, stream);
  std::vector<void*> blocks(8);
  for (void*& block : blocks) block = cache.Allocate(256, stream);
  Gate gate(stream);
  for (void* block : blocks) cache.Free(block);
  cudaStream_t taker = kind == Kind::kDevice ? other : stream;
  Calls calls;
  void* fresh = cache.Allocate(256, taker);
  CHECK(std::count(blocks.begin(), blocks.end(), fresh) == 0);
  gate.Open();
  stream.Synchronize();
  for (void*& block : blocks) CHECK(cache.Allocate(256, taker) == block);
  CHECK(calls.counts["cudaEventRecord"] == 1);
  CHECK(calls.counts["cudaEventQuery"] == 2);  // One while the stream was busy.
  cache.Free(fresh);
  for (void* block : blocks) cache.Free(block);
}

TEST_CASE("A block freed after the batch's event is not covered by it", "[attach]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const Stream other;
  const StreamAttachment attachment(*cache, stream);
  void* late = cache.Allocate(256, stream);
  void* early = cache.Cycle(256, stream);
  CHECK(cache.Statistics().cached_blocks == 1);  // Records the batch's event.
  stream.Synchronize();
  const Gate gate(stream);
  cache.Free(late);
  CHECK(cache.Cycle(256, other) == early);
  CHECK_FALSE(cache.Offers(late, 256, other));
}

TEST_CASE("A flush reaches the blocks of an attached stream", "[attach]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const StreamAttachment attachment(*cache, stream);
  const std::size_t before = DriverBlocks();
  cache.Cycle(256, stream);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(DriverBlocks() == before);
}

TEST_CASE("After a detach the stream may be destroyed, with blocks cached and live", "[attach]") {
  const Cache cache(EACH_KIND);
  Stream stream;
  const Stream other;
  void* live = cache.Allocate(256, stream);
  REQUIRE_CUDA(cache->AttachStream(stream));
  Gate gate(stream);
  void* cached = cache.Cycle(256, stream);
  REQUIRE_CUDA(cache->DetachStream(stream));
  stream.Destroy();
  cache.Free(live);
  CHECK_FALSE(cache.Offers(cached, 256, other));
  CHECK_FALSE(cache.Offers(live, 256, other));
  CHECK(cache.Statistics().held_bytes == 256);
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Offers(cached, 256, other));
  REQUIRE_CUDA(cache->Trim(kMiB));
  CHECK(cache.Statistics().held_bytes == 0);
}

TEST_CASE("Attachments nest, and the last detach brings back a record at each free", "[attach]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  std::vector<StreamAttachment> attachments;
  attachments.emplace_back(*cache, stream);
  attachments.emplace_back(*cache, stream);
  for (const int records : {0, 1}) {
    attachments.pop_back();
    Calls calls;
    cache.Cycle(256, stream);
    CHECK(calls.counts["cudaEventRecord"] == records);
  }
  CHECK(cache->DetachStream(stream) == cudaErrorInvalidValue);
}

TEST_CASE("Default and capturing streams cannot be attached", "[attach]") {
  const Cache cache(EACH_KIND);
  for (cudaStream_t handle : {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
    CHECK(cache->AttachStream(handle) == cudaErrorInvalidValue);
    CHECK(cache->DetachStream(handle) == cudaErrorInvalidValue);
  }
  const Stream stream;
  runtime_test::Capture capture(stream);
  CHECK(cache->AttachStream(stream) == cudaErrorStreamCaptureUnsupported);
  REQUIRE_CUDA(capture.End());
}

TEST_CASE("An attached stream allocates on its own device unless told otherwise", "[attach]") {
  test::SkipUnlessDevices(2);
  CachingDeviceAllocator allocator;
  const Stream stream(1);
  const StreamAttachment attachment(allocator, stream);
  void* own = nullptr;
  void* told = nullptr;
  REQUIRE_CUDA(allocator.DeviceAllocate(&own, 1, stream));
  REQUIRE_CUDA(allocator.DeviceAllocate(0, &told, 1, stream));
  REQUIRE_CUDA(allocator.DeviceFree(1, own));
  REQUIRE_CUDA(allocator.DeviceFree(0, told));
}

TEST_CASE("An attachment may outlive its allocator", "[attach]") {
  const Stream stream;
  // The successor takes the first allocator's place in memory, and must not lose its own attachment.
  std::optional<CachingDeviceAllocator> allocator(std::in_place);
  std::optional<StreamAttachment> attachment(std::in_place, *allocator, stream);
  allocator.emplace();
  REQUIRE_CUDA(allocator->AttachStream(stream));
  {
    const Calls calls;
    attachment.reset();
    CHECK(calls.counts.empty());
  }
  REQUIRE_CUDA(allocator->DetachStream(stream));
}

TEST_CASE("The destructor does not touch a stream that was left attached", "[attach]") {
  const std::size_t before = DriverBlocks();
  {
    const Cache cache(EACH_KIND);
    const Stream stream(GENERATE(false, true) ? harness::CurrentRuntime().devices - 1 : 0);
    void* recorded = cache.Allocate(512, nullptr);
    REQUIRE_CUDA(cache->AttachStream(stream));
    cache.Cycle(256, stream);
    REQUIRE_CUDA(cache->RecordStream(recorded, stream));
    cache.Free(recorded);
  }
  CHECK(DriverBlocks() == before);
}

}  // namespace allocator_test
