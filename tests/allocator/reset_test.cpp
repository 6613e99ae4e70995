// cudaDeviceReset destroys memory, events and streams behind the allocator's back.
#include <future>

#include "stress/runtime/contexts.hpp"
#include "tests/allocator/fixtures.hpp"

namespace allocator_test {
namespace {

void RequireWritable(void* block, cudaStream_t stream) {
  REQUIRE_CUDA(cudaMemsetAsync(block, 0, 256, stream));
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
}

void UseAndResetSecondDevice(const Cache& cache) {
  const OnDevice victim(1);
  cache.Cycle(256, nullptr);
  REQUIRE_CUDA(cudaDeviceReset());
}

}  // namespace

TEST_CASE("After a reset, allocations get fresh memory and the counters start again", "[reset]") {
  const Cache cache(EACH_KIND);
  Stream stream;
  cache.Cycle(256, nullptr);
  cache.Allocate(512, nullptr);
  cache.Cycle(1024, stream);
  REQUIRE_CUDA(cudaDeviceReset());
  stream.Release();
  void* block = cache.Allocate(256, nullptr);
  RequireWritable(block, nullptr);
  CHECK(cache.Bytes().free == 0);
  CHECK(cache.Bytes().live == 256);
  CHECK(cache.Statistics().misses == 4);
  CHECK(cache.Statistics().reserved_bytes == 256);
  cache.Free(block);
}

TEST_CASE("After a reset, a free, a flush or the destructor touches nothing dead", "[reset]") {
  const Kind kind = EACH_KIND;
  const int operation = GENERATE(0, 1, 2);
  auto cache = std::make_unique<Cache>(kind);
  void* live = cache->Allocate(256, nullptr);
  cache->Cycle(256, nullptr);
  REQUIRE_CUDA(cudaDeviceReset());
  // Very likely at the address of one of the dead blocks.
  const runtime_test::DeviceMemory newcomer = runtime_test::NewDeviceMemory(256);
  if (operation == 0) cache->Free(live);
  if (operation == 1) REQUIRE_CUDA((*cache)->FreeAllCached());
  if (operation < 2) CHECK(cache->Bytes().free + cache->Bytes().live == 0);
  cache.reset();
  RequireWritable(newcomer, nullptr);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A reset inside an attachment's scope is harmless", "[reset]") {
  Options options = UncappedOptions();
  options.poison = GENERATE(false, true);
  const Cache cache(EACH_KIND, options);
  Stream stream;
  REQUIRE_CUDA(cache->AttachStream(stream));
  void* live = cache.Allocate(256, stream);
  cache.Cycle(256, stream);
  REQUIRE_CUDA(cudaDeviceReset());
  cache.Free(live);
  REQUIRE_CUDA(cache->DetachStream(stream.Release()));
}

TEST_CASE("A stream that gets the handle of one that died attached is attached afresh", "[reset]") {
  const Cache cache(EACH_KIND);
  Stream old;
  REQUIRE_CUDA(cache->AttachStream(old));
  cache.CycleInOrder(256, old);
  REQUIRE_CUDA(cudaDeviceReset());
  const cudaStream_t handle = old.Release();
  // The driver reuses the handle only some of the time, the simulator always.
  const std::vector<Stream> fresh(8);
  const auto reused = std::find(fresh.begin(), fresh.end(), handle);
  if (test::IsSimulated()) REQUIRE(reused != fresh.end());
  const Stream& stream = reused != fresh.end() ? *reused : fresh.front();
  REQUIRE_CUDA(cache->AttachStream(stream));
  RequireWritable(cache.CycleInOrder(256, stream), stream);
  CHECK(cache.Statistics().misses == 2);
  // Each attachment still has its detach.
  REQUIRE_CUDA(cache->DetachStream(stream));
  REQUIRE_CUDA(cache->DetachStream(handle));
  CHECK(cache->DetachStream(stream) == cudaErrorInvalidValue);
}

TEST_CASE("Once a reset has been noticed, a dead stream's handle no longer counts as attached", "[reset]") {
  const Cache cache(EACH_KIND);
  Stream old;
  REQUIRE_CUDA(cache->AttachStream(old));
  cache.CycleInOrder(256, old);
  REQUIRE_CUDA(cudaDeviceReset());
  const cudaStream_t handle = old.Release();
  cache.Cycle(512, nullptr);
  const Stream stream;
  {
    const Stream other;
    const Gate gate(stream);
    CHECK_FALSE(cache.Offers(cache.CycleInOrder(256, stream), 256, other));
    CHECK(cache.Statistics().pending_bytes >= 256);
  }
  REQUIRE_CUDA(cache->DetachStream(handle));
}

TEST_CASE("Live blocks that died in a reset no longer count towards the hard limit", "[reset]") {
  test::SkipUnlessDevices(2);
  Options options = UncappedOptions();
  options.max_total_bytes = 4096;
  const Cache cache(Kind::kPinned, options);
  const Stream survivor(1);
  cache.Allocate(4096, nullptr);
  REQUIRE_CUDA(cudaDeviceReset());
  cache.Cycle(256, survivor);
  CHECK(cache.Statistics().reserved_bytes == 256);
}

TEST_CASE("The thread that notices a reset does not wait for another device's flush", "[reset]") {
  test::SkipUnlessDevices(2);
  const Cache cache(Kind::kDevice);
  const Stream busy;
  cache.Cycle(256, busy);
  UseAndResetSecondDevice(cache);
  Gate gate(busy);
  cache.Cycle(256, busy);
  std::future<caching_allocator::Statistics> statistics;
  bool finished_meanwhile = false;
  const Calls calls(Calls::Once("cudaEventSynchronize", [&] {
    statistics = std::async(std::launch::async, [&] { return cache->GetStatistics(); });
    finished_meanwhile = statistics.wait_for(runtime_test::kPatience) == std::future_status::ready;
    gate.Open();
  }));
  REQUIRE_CUDA(cache->FreeAllCached());
  REQUIRE(finished_meanwhile);
  CHECK(statistics.get().devices.at(1).reserved_bytes == 0);
}

TEST_CASE("A held block that died is forgotten, even if an eviction was under way at the time", "[reset]") {
  test::SkipUnlessDevices(2);
  Options options = UncappedOptions();
  options.evict_oldest = true;
  options.max_cached_bytes = 256;
  const Cache cache(Kind::kPinned, options);
  const Stream busy;
  void* evicted = cache.Allocate(256, busy);
  void* evicting = cache.Allocate(256, busy);
  {
    const OnDevice victim(1);
    Stream stream;
    REQUIRE_CUDA(cache->AttachStream(stream));
    void* held = cache.Allocate(4096, stream);
    REQUIRE_CUDA(cache->DetachStream(stream));
    cache.Free(held);
    stream.Destroy();
    REQUIRE_CUDA(cudaDeviceReset());
  }
  Gate gate(busy);
  cache.Free(evicted);
  const Calls calls(Calls::Once("cudaEventSynchronize", [&] {
    OnAnotherThread([&] { return cache->GetStatistics(); });
    gate.Open();
  }));
  cache.Free(evicting);
  CHECK(cache.Statistics().reserved_bytes == 256);
}

TEST_CASE("Running out of device memory does not restart another device that was reset", "[reset]") {
  test::SkipUnlessDevices(2);
  Options options = UncappedOptions();
  options.max_total_bytes = 256;
  const Cache cache(Kind::kDevice, options);
  void* block = cache.Allocate(256, nullptr);
  UseAndResetSecondDevice(cache);
  Calls calls;
  void* refused = nullptr;
  CHECK(cache.TryAllocate(&refused, 256, nullptr) == cudaErrorMemoryAllocation);
  CHECK(calls.counts["cudaSetDevice"] == 0);
  CHECK_FALSE(harness::IsDeviceStarted(1));
  cache.Free(block);
}

TEST_CASE("A pinned block dies with the device that allocated it, wherever it is cached", "[reset]") {
  test::SkipUnlessDevices(2);
  const Cache cache(Kind::kPinned);
  const Stream survivor(1);
  void* block = cache.Cycle(256, nullptr);
  REQUIRE_CUDA(cudaDeviceSynchronize());
  REQUIRE(cache.Cycle(256, survivor) == block);
  survivor.Synchronize();
  REQUIRE_CUDA(cudaDeviceReset());
  void* fresh = cache.Allocate(256, survivor);
  CHECK(cache.Statistics().misses == 2);
  CHECK(cache.Statistics().reserved_bytes == 256);
  cache.Free(fresh);
}

}  // namespace allocator_test
