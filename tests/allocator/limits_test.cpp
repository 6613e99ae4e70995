// The cap, the hard limit, running out of memory, and the options that reduce waste.
#include "tests/allocator/fixtures.hpp"

namespace allocator_test {
namespace {

Options Capped(std::size_t bytes) {
  Options options = UncappedOptions();
  options.max_cached_bytes = bytes;
  return options;
}

std::size_t BlockBytesFor(const Cache& cache, std::size_t requested) {
  void* block = cache.Allocate(requested, nullptr);
  const std::size_t bytes = cache.Bytes().live;
  cache.Free(block);
  return bytes;
}

}  // namespace

TEST_CASE("The cap is exact, however the blocks are spread over streams", "[limits]") {
  const Cache cache(EACH_KIND, Capped(1024));
  const Stream first;
  const Stream second;
  // The first stream's list now holds a lease on the whole cap, and no block.
  cache.Cycle(1024, first);
  first.Synchronize();
  void* large = cache.Allocate(1024, first);
  for (void* block : {cache.Allocate(512, second), cache.Allocate(512, second)}) cache.Free(block);
  CHECK(cache.Bytes().free == 1024);
  cache.Free(large);
  CHECK(cache.Bytes().free == 1024);
  CHECK(cache->cached_blocks.size() == 2);
}

TEST_CASE("Each device has a cap of its own", "[limits]") {
  test::SkipUnlessDevices(2);
  const Cache cache(Kind::kDevice, Capped(256));
  cache.Cycle(256, nullptr);
  const OnDevice other(1);
  cache.Cycle(256, nullptr);
  CHECK(cache->cached_blocks.size() == 2);
}

TEST_CASE("Trimming, or lowering the cap, releases the oldest blocks", "[limits]") {
  const Cache cache(EACH_KIND);
  const Stream first;
  const Stream second;
  const std::size_t before = DriverBlocks();
  cache.Cycle(512, first);
  cache.Cycle(1024, second);
  cache.Cycle(256, first);
  const bool lower_cap = GENERATE(false, true);
  REQUIRE_CUDA(lower_cap ? cache->SetMaxCachedBytes(1300) : cache->Trim(1300));
  CHECK(cache.Bytes().free == 1280);
  CHECK(DriverBlocks() == before + 2);
  CHECK((cache->max_cached_bytes == 1300) == lower_cap);
  cache.Cycle(512, first);
  CHECK(cache.Bytes().free == (lower_cap ? 1280 : 1792));
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(DriverBlocks() == before);
}

TEST_CASE("With evict_oldest a changed workload stops missing", "[limits]") {
  Options options = Capped(1024);
  options.evict_oldest = GENERATE(false, true);
  const Cache cache(EACH_KIND, options);
  const Stream stream;
  cache.Cycle(1024, stream);
  for (int round = 0; round < 5; ++round) cache.CycleInOrder(256, stream);
  CHECK(cache.Statistics().misses == (options.evict_oldest ? 2 : 6));
  cache.Cycle(2048, stream);
  CHECK(cache.Bytes().free == (options.evict_oldest ? 256 : 1024));
}

TEST_CASE("With evict_oldest the block idle longest makes room, however busy its stream once was", "[limits]") {
  Options options = Capped(1024 + 512);
  options.evict_oldest = true;
  const Cache cache(EACH_KIND, options);
  const Stream once_busy;
  const Stream later;
  void* idle_longest = cache.Allocate(1024, once_busy);
  void* recent = cache.Allocate(512, later);
  void* newcomer = cache.Allocate(256, later);
  cache.Free(idle_longest);
  for (int round = 0; round < 10; ++round) cache.CycleInOrder(1024, once_busy);
  cache.Free(recent);
  cache.Free(newcomer);
  CHECK(cache.Bytes().free == 512 + 256);
}

TEST_CASE("A cap can be a share of the device's memory", "[limits]") {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
  Options options = UncappedOptions();
  options.max_cached_fraction = 1500.0 / static_cast<double>(total_bytes);
  const Cache cache(EACH_KIND, options);
  for (const std::size_t bytes : {1024U, 512U, 256U}) cache.Cycle(bytes, nullptr);
  CHECK(cache.Bytes().free == 1280);
}

TEST_CASE("Out of memory, the cache is released and no error is left", "[limits]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const Stream other;
  const MemoryLimit limit(4096);
  Gate gate(stream);
  for (const std::size_t bytes : {2048U, 1024U, 512U}) cache.Cycle(bytes, stream);
  Calls calls(Calls::Once("cudaEventSynchronize", [&] { gate.Open(); }));
  void* whole = cache.Allocate(4096, other);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(cache.Bytes().free == 0);

  void* refused = &gate;
  CHECK(cache.TryAllocate(&refused, 256, other) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(refused == nullptr);
  CHECK(cache.Bytes().live == 4096);
  CHECK(cache.Statistics().reserved_bytes == 4096);
  CHECK(cache.Statistics().out_of_memory_retries == 2);
  cache.Free(whole);
}

TEST_CASE("A request that fits the memory is served although its bin does not", "[limits]") {
  const Cache cache(EACH_KIND);
  // The bin of 4096 B exceeds all the memory, or only what the live block leaves of it.
  const MemoryLimit limit(GENERATE(std::size_t{3000}, std::size_t{4200}));
  void* live = cache.Allocate(256, nullptr);
  cache.Cycle(1024, nullptr);
  void* block = cache.Allocate(2100, nullptr);
  CHECK(cudaGetLastError() == cudaSuccess);
  for (void* pointer : {block, live}) cache.Free(pointer);
}

TEST_CASE("A request that exceeds the memory is refused, and leaves the cache alone", "[limits]") {
  Options options = UncappedOptions();
  options.max_bin = GENERATE(30U, 47U);
  const Cache cache(EACH_KIND, options);
  cache.Cycle(256, nullptr);
  const MemoryLimit limit(kMiB);  // A driver may take long over pinning what cannot fit.
  void* refused = nullptr;
  CHECK(cache.TryAllocate(&refused, (std::size_t{1} << 46U) + 1, nullptr) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cache.Bytes().free == 256);
}

TEST_CASE("A request that no flush can serve flushes once, whatever other threads ask the driver for", "[limits]") {
  Options options = UncappedOptions();
  const bool has_hard_limit = GENERATE(false, true);
  if (has_hard_limit) options.max_total_bytes = 64 * kMiB;
  const Cache cache(Kind::kDevice, options);
  if (GENERATE(false, true)) REQUIRE_CUDA(cache->AddObserver(std::make_shared<caching_allocator::Observer>()));
  const Stream other;
  const MemoryLimit limit(kMiB);
  void* live = cache.Allocate(kMiB / 2, nullptr);
  const auto refill = [&] {
    void* block = nullptr;
    static_cast<void>(cache.TryAllocate(&block, 512 * kMiB, other));  // Refused by the hard limit, or else the driver.
    return cache.TryAllocate(&block, 256, other) == cudaSuccess ? cache.TryFree(block) : cudaSuccess;
  };
  const Calls calls(
      [&](const harness::Call& call) { return call.name == "cudaMalloc" ? OnAnotherThread(refill) : cudaSuccess; });
  void* refused = nullptr;
  CHECK(cache.TryAllocate(&refused, kMiB, nullptr) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cache.Statistics().out_of_memory_retries == 1);
  cache.Free(live);
}

TEST_CASE("A block that no fence covers is idle before it goes back, even on a full device", "[limits]") {
  enum class Cause { kDetach, kFailedRecord };
  const Cause cause = GENERATE(Cause::kDetach, Cause::kFailedRecord);
  const Kind kind = EACH_KIND;
  const Cache cache(kind);
  const Stream stream;
  if (cause == Cause::kDetach) REQUIRE_CUDA(cache->AttachStream(stream));
  void* block = cache.Allocate(256, stream);
  if (cause == Cause::kDetach) REQUIRE_CUDA(cache->DetachStream(stream));
  Gate gate(stream);
  {
    const Calls calls(cause == Cause::kFailedRecord ? Calls::Failing("cudaEventRecord", cudaErrorUnknown) : nullptr);
    CHECK((cache.TryFree(block) == cudaSuccess) == (cause != Cause::kFailedRecord));
    static_cast<void>(cudaGetLastError());
  }
  const bool full = GENERATE(false, true);
  std::vector<bool> idle_at_release;
  const Calls calls([&](const harness::Call& call) {
    if (full && call.name == "cudaMalloc") return cudaErrorMemoryAllocation;
    if (call.pointer == nullptr || (call.name != "cudaFree" && call.name != "cudaFreeHost")) return cudaSuccess;
    if (call.pointer == block) idle_at_release.push_back(cudaStreamQuery(stream) == cudaSuccess);
    gate.Open();
    return cudaSuccess;
  });
  CHECK(BecomesEmpty(*cache));
  CHECK(idle_at_release == std::vector<bool>{true});
}

TEST_CASE("Out of memory, an allocation waits for what another thread is evicting", "[limits]") {
  Options options = Capped(2048);
  options.evict_oldest = true;
  options.max_total_bytes = 2048 + 256;
  const Cache cache(Kind::kPinned, options);
  const Stream stream;
  void* small = cache.Allocate(256, stream);
  cache.Cycle(2048, stream);
  void* block = nullptr;
  std::future<cudaError_t> allocated;
  const Calls calls(Calls::Once("cudaFreeHost", [&] {
    allocated = std::async(std::launch::async, [&] { return cache.TryAllocate(&block, 1024, stream); });
    // Only gives a wrong allocator the time to fail. A right one passes however long this takes.
    allocated.wait_for(std::chrono::milliseconds(100));
  }));
  cache.Free(small);
  REQUIRE_CUDA(allocated.get());
  cache.Free(block);
}

TEST_CASE("The hard limit counts live blocks, and releases no more than it must", "[limits]") {
  Options options = UncappedOptions();
  options.max_total_bytes = 4096;
  const Cache cache(EACH_KIND, options);
  for (const std::size_t bytes : {2048U, 512U, 256U}) cache.Cycle(bytes, nullptr);
  void* first = cache.Allocate(1024, nullptr);
  void* second = cache.Allocate(1024, nullptr);
  CHECK(cache.Bytes().free == 768);
  void* refused = nullptr;
  CHECK(cache.TryAllocate(&refused, 4096, nullptr) == cudaErrorMemoryAllocation);
  CHECK(cache.Statistics().peak_reserved_bytes <= 4096);
  cache.Free(first);
  cache.Free(second);
}

TEST_CASE("A request whose block exceeds the hard limit leaves the cache alone", "[limits]") {
  Options options = UncappedOptions();
  options.max_total_bytes = 3000;
  const Cache cache(EACH_KIND, options);
  cache.Cycle(256, nullptr);
  void* refused = nullptr;
  CHECK(cache.TryAllocate(&refused, GENERATE(2049U, 3001U), nullptr) == cudaErrorMemoryAllocation);
  CHECK(cache.Bytes().free == 256);
}

TEST_CASE("Pinned blocks are portable, and have the flags that were asked for", "[limits]") {
  Options options;
  options.pinned_flags = GENERATE(as<unsigned>{}, 0, cudaHostAllocMapped, cudaHostAllocWriteCombined);
  const Cache cache(Kind::kPinned, options);
  std::vector<unsigned> flags;
  const Calls calls([&flags](const harness::Call& call) {
    if (call.name == "cudaHostAlloc") flags.push_back(call.flags);
    return cudaSuccess;
  });
  cache.Cycle(256, nullptr);
  CHECK(flags == std::vector{options.pinned_flags | cudaHostAllocPortable});
}

TEST_CASE("A block is released only after its stream's work, on any device", "[limits]") {
  Options options = UncappedOptions();
  options.max_cached_bytes = GENERATE(std::size_t{0}, kMiB);
  const Cache cache(Kind::kPinned, options);
  const Stream home(0);
  const Stream user(harness::CurrentRuntime().devices - 1);
  void* block = cache.Allocate(256, home);
  Gate gate(user);
  REQUIRE_CUDA(cache->RecordStream(block, user));
  std::vector<bool> idle_at_release;
  const Calls calls([&](const harness::Call& call) {
    if (call.name == "cudaFreeHost") idle_at_release.push_back(cudaStreamQuery(user) == cudaSuccess);
    if (call.name == "cudaFreeHost" || call.name == "cudaEventSynchronize") gate.Open();
    return cudaSuccess;
  });
  cache.Free(block);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(idle_at_release == std::vector<bool>{true});
}

TEST_CASE("Fine classes waste at most an eighth", "[limits]") {
  Options options = UncappedOptions();
  options.fine_classes = true;
  options.bin_growth = GENERATE(2U, 3U);
  options.min_bin = 5;
  options.max_bin = 14;
  const Cache cache(Kind::kDevice, options);
  CHECK(BlockBytesFor(cache, 1) == cache->min_bin_bytes);
  for (std::size_t requested = cache->min_bin_bytes; requested < cache->max_bin_bytes; requested += requested / 17) {
    const std::size_t bytes = BlockBytesFor(cache, requested);
    REQUIRE((bytes >= requested && bytes - requested <= requested / 8 && bytes <= cache->max_bin_bytes));
  }
  CHECK(cache.Statistics().same_stream_hits > 0);
}

TEST_CASE("Exact blocks are cached, and serve requests that nearly fill them", "[limits]") {
  Options options = UncappedOptions();
  options.exact_above = 5000;
  options.max_bin = 20;
  const Cache cache(Kind::kDevice, options);
  CHECK(BlockBytesFor(cache, 5000) == 8192);
  CHECK(BlockBytesFor(cache, 9000) == 9000);
  CHECK(BlockBytesFor(cache, 9001) == 9001);
  REQUIRE_CUDA(cache->Trim(9001));
  CHECK(BlockBytesFor(cache, 8001) == 9001);
  CHECK(BlockBytesFor(cache, 7999) == 7999);
  CHECK(BlockBytesFor(cache, kMiB + 1) == kMiB + 1);
  CHECK(cache.Bytes().free == 9001 + 7999);
}

}  // namespace allocator_test
