// When the heap gives pages back: for a trim, the cap and the hard limit, out of memory, and after a context's end.
#include <array>
#include <future>
#include <optional>
#include <random>

#include "stress/runtime/contexts.hpp"
#include "tests/allocator/heap_fixtures.hpp"

namespace allocator_test {
namespace {

std::size_t DriverBytes() {
  const harness::Resources held = harness::OutstandingResources();
  return held.device_bytes + held.pinned_bytes;
}

Options HeapWith(std::size_t Options::* limit, std::size_t bytes) {
  Options options = HeapOptions();
  options.*limit = bytes;
  return options;
}

}  // namespace

TEST_CASE("Giving pages back waits for their own events, and for no other work", "[heap]") {
  const bool by_cap = GENERATE(false, true);
  const Cache cache(EACH_KIND, by_cap ? HeapWith(&Options::max_cached_bytes, 0) : HeapOptions());
  const Stream owner;
  const Stream unrelated;
  void* block = cache.Allocate(4 * kMiB, owner);
  const auto give_back = [&] {
    const cudaError_t error = cache.TryFree(block);
    return error != cudaSuccess || by_cap ? error : cache->Trim(0);
  };
  if (GENERATE(false, true)) {
    Gate gate(owner);
    CHECK(runtime_test::WaitsFor(gate, give_back));
  } else {
    Gate gate(unrelated);
    CHECK(runtime_test::SucceedsBehind(gate, give_back));
  }
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("A range that no event covers is unmapped only after a wait for its device", "[heap]") {
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream stream;
  void* block = cache.Allocate(4 * kMiB, stream);
  Gate gate(stream);
  {
    const Calls calls(Calls::Failing("cudaEventRecord", cudaErrorUnknown));
    REQUIRE(cache.TryFree(block) == cudaErrorUnknown);
    static_cast<void>(cudaGetLastError());
  }
  std::optional<MemoryLimit> no_byte_for_a_drain;
  if (GENERATE(false, true)) no_byte_for_a_drain.emplace(0);
  CHECK(runtime_test::WaitsFor(gate, [&] { return cache->Trim(0); }));
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("A trim keeps what it is asked to, and the pages of live blocks", "[heap]") {
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream stream;
  void* live = cache.Allocate(kKiB, stream);
  FreeAll(cache, AllocateMany(cache, 4, 16 * kMiB, stream));
  REQUIRE_CUDA(cache->Trim(40 * kMiB));
  CHECK(cache.Statistics().reserved_bytes == (2 + 32) * kMiB);
  CHECK(cache.Statistics().idle_page_bytes == 32 * kMiB);
  REQUIRE_CUDA(cache->FreeAllCached());
  const caching_allocator::MemoryStatistics statistics = cache.Statistics();
  CHECK(statistics.reserved_bytes == 2 * kMiB);
  CHECK(statistics.heap_free_bytes == 2 * kMiB - kKiB);
  CHECK(statistics.largest_free_range == 2 * kMiB - kKiB);
  CHECK_THAT(ToString(cache->GetStatistics()),
             Catch::Matchers::ContainsSubstring("free 1.999 MiB (in idle pages 0 B)"));
  cache.Free(live);
}

TEST_CASE("The cap bounds cached blocks and idle pages together, and a free within it does not wait", "[heap]") {
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream stream;
  const Stream other;
  void* live = cache.Allocate(16 * kMiB, stream);
  FreeAll(cache, AllocateMany(cache, 4, 16 * kMiB, other));
  other.Synchronize();
  REQUIRE_CUDA(cache->SetMaxCachedBytes(16 * kMiB));
  CHECK(cache.Statistics().reserved_bytes == 32 * kMiB);
  Gate gate(stream);
  CHECK(runtime_test::SucceedsBehind(gate, [&] { return cache.TryFree(live); }));
  CHECK(cache.Statistics().reserved_bytes == 16 * kMiB);
}

TEST_CASE("The hard limit is what the driver is asked for, and nearly all of it can be used", "[heap]") {
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const Cache cache(Kind::kDevice, HeapWith(&Options::max_total_bytes, 512 * kMiB));
  const std::size_t before = DriverBytes();
  std::vector<void*> blocks;
  for (void* block = nullptr; cache.TryAllocate(&block, kMiB + 1, nullptr) == cudaSuccess;) blocks.push_back(block);
  CHECK(DriverBytes() - before <= 512 * kMiB);
  CHECK(blocks.size() >= (mapping.Works() ? 510U : 420U));
  CHECK(cudaGetLastError() == cudaSuccess);
  FreeAll(cache, blocks);
  CHECK(CachingDeviceAllocator(HeapWith(&Options::max_total_bytes, kMiB)).ConfigurationError() != nullptr);
}

TEST_CASE("Before it is out of memory, the heap has used every idle page and every cached block", "[heap]") {
  constexpr std::size_t kAll = 128 * kMiB;
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const bool by_driver = GENERATE(false, true);
  const Cache cache(EACH_KIND, by_driver ? HeapOptions() : HeapWith(&Options::max_total_bytes, kAll));
  const Stream stream;
  const Stream other;
  std::optional<MemoryLimit> limit;
  if (by_driver) limit.emplace(kAll);
  std::vector<void*> live;
  std::vector<void*> freed;
  for (int pair = 0; pair < 4; ++pair) {
    live.push_back(cache.Allocate(kAll / 8, stream));
    freed.push_back(cache.Allocate(kAll / 8, other));
  }
  Gate gate(other);
  FreeAll(cache, freed);
  CHECK(runtime_test::WaitsFor(gate, [&] { return cache.TryAllocate(&live.emplace_back(), kAll / 2, stream); }));
  void* refused = nullptr;
  CHECK(cache.TryAllocate(&refused, 1, stream) == cudaErrorMemoryAllocation);
  static_cast<void>(cudaGetLastError());
  FreeAll(cache, live);
}

TEST_CASE("Idle pages on both sides of a gap pay for the page that fills it", "[heap]") {
  const Cache cache(Kind::kDevice, HeapWith(&Options::max_total_bytes, 128 * kMiB));
  std::vector<void*> large = AllocateMany(cache, 64, 2 * kMiB, nullptr);
  std::sort(large.begin(), large.end());
  cache.Free(std::exchange(large[32], nullptr));
  REQUIRE_CUDA(cache->FreeAllCached());
  void* small = cache.Allocate(kKiB, nullptr);
  FreeAll(cache, large);
  cache.Cycle(80 * kMiB, nullptr);
  cache.Free(small);
}

TEST_CASE("A far smaller block is not cut from a huge pinned page, which it would keep", "[heap]") {
  const Cache cache(Kind::kPinned, HeapOptions());
  const Stream stream;
  std::optional<Gate> gate;
  if (GENERATE(false, true)) gate.emplace(stream);
  cache.Cycle(80 * kMiB, stream);
  if (!gate) stream.Synchronize();
  void* block = nullptr;
  REQUIRE_CUDA(dynamic_cast<CachingHostAllocator&>(*cache).HostAllocateAsync(&block, GENERATE(kKiB, kMiB), stream));
  gate.reset();
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(cache.Statistics().reserved_bytes <= 16 * kMiB);
  cache.Free(block);
}

TEST_CASE("Under a cap, cached blocks do not keep a heap that is otherwise empty", "[heap]") {
  const Cache cache(Kind::kDevice, HeapWith(&Options::max_cached_bytes, 8 * kMiB));
  const Stream stream;
  std::vector<void*> blocks = AllocateMany(cache, 1024, 256 * kKiB, stream);
  std::shuffle(blocks.begin(), blocks.end(), std::mt19937(GENERATE(1U, 2U)));
  for (void* block : blocks) {
    stream.Synchronize();
    cache.Free(block);
  }
  CHECK(cache.Statistics().reserved_bytes <= 32 * kMiB);
}

TEST_CASE("In a heap that is mostly free, racing frees within the cap never wait", "[heap]") {
  const Cache cache(Kind::kDevice, HeapWith(&Options::max_cached_bytes, 8 * kMiB));
  const std::array<Stream, 4> streams;
  std::vector<void*> survivors = AllocateMany(cache, 256, 256 * kKiB, streams[0]);
  for (std::size_t index = 0; index < survivors.size(); ++index) {
    if (index % 8 != 0) cache.Free(std::exchange(survivors[index], nullptr));
  }
  REQUIRE_CUDA(cache->FreeAllCached());
  const auto count_waits = [&cache](cudaStream_t stream) {
    std::vector<void*> blocks(2000);
    for (void*& block : blocks) static_cast<void>(cache.TryAllocate(&block, 512, stream));
    Gate gate(stream);
    Calls opener(Calls::Once("cudaEventSynchronize", [&gate] { gate.Open(); }));
    for (void* block : blocks) static_cast<void>(cache.TryFree(block));
    return opener.counts.count("cudaEventSynchronize");
  };
  std::vector<std::future<std::size_t>> waits;
  waits.reserve(streams.size());
  for (const Stream& stream : streams)
    waits.push_back(std::async(std::launch::async, count_waits, cudaStream_t{stream}));
  for (std::future<std::size_t>& count : waits) CHECK(count.get() == 0);
  FreeAll(cache, survivors);
}

TEST_CASE("A heap that has both pages and a large segment serves a small request", "[heap]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  void* segment = nullptr;
  {
    const Calls calls(Calls::Failing("cuMemCreate", cudaErrorMemoryAllocation));
    segment = cache.Allocate(80 * kMiB, nullptr);
  }
  FreeAll(cache, {segment, cache.Allocate(100 * kMiB, nullptr)});
  REQUIRE_CUDA(cudaDeviceSynchronize());
  const std::size_t reserved = cache.Statistics().reserved_bytes;
  cache.Cycle(kMiB, nullptr);
  CHECK(cache.Statistics().reserved_bytes == reserved);
}

TEST_CASE("A request that can never fit leaves the heap alone, and maps nothing", "[heap]") {
  const bool by_limit = GENERATE(false, true);
  const Cache cache(Kind::kDevice, by_limit ? HeapWith(&Options::max_total_bytes, 512 * kMiB) : HeapOptions());
  FreeAll(cache, AllocateMany(cache, 64, 512 * kKiB, nullptr));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  REQUIRE_CUDA(cache->Trim(caching_allocator::kNoLimit));
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  Calls calls;
  void* block = nullptr;
  CHECK(cache.TryAllocate(&block, by_limit ? 600 * kMiB : total + kMiB, nullptr) == cudaErrorMemoryAllocation);
  CHECK(calls.counts["cuMemCreate"] + calls.counts["cuMemUnmap"] == 0);
}

TEST_CASE("A request for more than is free does not take the rest of the GPU on its way to failing", "[heap]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  void* live = cache.Allocate(64 * kMiB, nullptr);
  std::optional<MemoryLimit> limit;
  if (GENERATE(false, true)) limit.emplace(200 * kMiB);  // The request is then only a few pages.
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  Calls calls;
  void* block = nullptr;
  CHECK(cache.TryAllocate(&block, total - 32 * kMiB, nullptr) == cudaErrorMemoryAllocation);
  CHECK(calls.counts["cuMemCreate"] == 0);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  cache.Free(live);
}

TEST_CASE("A segment's headroom gives way to the hard limit, so a request that fits does not wait", "[heap]") {
  const Mapping mapping(harness::MappingSupport::kNone);
  const Cache cache(Kind::kDevice, HeapWith(&Options::max_total_bytes, 128 * kMiB));
  const Stream stream;
  const Stream unrelated;
  cache.Cycle(40 * kMiB, stream);
  stream.Synchronize();
  Gate gate(unrelated);
  void* block = nullptr;
  CHECK(runtime_test::SucceedsBehind(gate, [&] { return cache.TryAllocate(&block, 66 * kMiB, stream); }));
  cache.Free(block);
}

TEST_CASE("Mapped pages are released when their context ends", "[heap]") {
  const bool is_created = GENERATE(false, true);
  if (is_created && !harness::SupportsContexts(harness::ContextKind::kCreated)) SKIP("no created contexts here");
  const Cache cache(EACH_KIND, HeapOptions());
  const harness::Resources before = harness::OutstandingResources();
  const auto use = [&] {
    cache.Allocate(kKiB, nullptr);
    cache.Cycle(4 * kMiB, nullptr);
    REQUIRE(harness::OutstandingResources().mappings > before.mappings);
  };
  if (is_created) {
    const harness::OwnedContext context(harness::ContextKind::kCreated);
    const harness::ScopedContext current(context);
    use();
  } else {
    use();
    REQUIRE_CUDA(cudaDeviceReset());
  }
  CHECK(cache.Statistics().reserved_bytes == 0);
  CHECK(harness::OutstandingResources().mappings == before.mappings);
  CHECK(harness::OutstandingResources().reservations == before.reservations);
  void* fresh = cache.Allocate(kKiB, nullptr);
  REQUIRE_CUDA(cudaMemsetAsync(fresh, 0, kKiB, nullptr));
  cache.Free(fresh);
}

TEST_CASE("A reset unmaps no page that another GPU is still using", "[heap]") {
  test::SkipUnlessSimulated();  // On one GPU, a reset waits for the other contexts' gates.
  const Cache cache(Kind::kPinned, HeapOptions());
  const Stream user(0);
  void* block = nullptr;
  {
    const OnDevice home(1);
    block = cache.Allocate(kMiB, nullptr);
  }
  Gate gate(user);
  REQUIRE_CUDA(harness::Stamp(user, block, kMiB, 7));
  REQUIRE_CUDA(cache->RecordStream(block, user));
  if (GENERATE(false, true)) cache.Free(block);
  {
    const OnDevice home(1);
    REQUIRE_CUDA(cudaDeviceReset());
  }
  CHECK(cache.Statistics().held_bytes == kMiB);
  CHECK(runtime_test::WaitsFor(gate, [&] { return cache->Trim(0); }));
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("The destructor gives back pages and addresses", "[heap]") {
  const harness::Resources before = harness::OutstandingResources();
  const Stream stream;
  {
    const Cache cache(EACH_KIND, HeapOptions());
    if (GENERATE(false, true)) REQUIRE_CUDA(cache->AttachStream(stream));
    cache.Cycle(40 * kMiB, stream);
  }
  CHECK(harness::OutstandingResources().mappings == before.mappings);
  CHECK(harness::OutstandingResources().reservations == before.reservations);
}

}  // namespace allocator_test
