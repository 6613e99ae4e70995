// How the heap splits, merges and places blocks, and that no stream gets a range that another may be using.
#include <array>
#include <cstddef>
#include <optional>

#include "stress/runtime/contexts.hpp"
#include "tests/allocator/heap_fixtures.hpp"

namespace allocator_test {
namespace {

// Leaves the heap with one idle range of that size.
Bytes Prime(const Cache& cache, std::size_t bytes, const Stream& stream) {
  const Bytes range{cache.Cycle(bytes, stream), bytes};
  stream.Synchronize();
  return range;
}

}  // namespace

TEST_CASE("Freed memory serves smaller sizes, and merges again for larger ones", "[heap]") {
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream first;
  const Stream second;
  const Bytes range = Prime(cache, 16 * kMiB, first);
  const std::size_t bytes = 2 * kMiB;
  const std::vector<void*> parts = AllocateMany(cache, range.count / bytes, bytes, second);
  CHECK(std::all_of(parts.begin(), parts.end(), [&](void* part) { return range.Contains({part, bytes}); }));
  FreeAll(cache, parts);
  second.Synchronize();
  CHECK(cache.Cycle(range.count, first) == range.start);
  CHECK(cache.Statistics().peak_reserved_bytes == range.count);
  CHECK(cache.Statistics().mapped_bytes == (mapping.Works() ? range.count : 0));
}

TEST_CASE("Memory passes from large blocks to small ones and back", "[heap]") {
  constexpr std::size_t kAll = 64 * kMiB;
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream stream;
  for (const std::size_t bytes : {16 * kMiB, 256 * kKiB, 8 * kMiB, 64 * kKiB}) {
    FreeAll(cache, AllocateMany(cache, kAll / bytes, bytes, stream));
    stream.Synchronize();
  }
  CHECK(cache.Statistics().peak_reserved_bytes <= kAll + kAll / 4);
}

TEST_CASE("The heap's blocks are aligned, disjoint, and work with copies and fills", "[heap]") {
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const Kind kind = EACH_KIND;
  const Cache cache(kind, HeapOptions());
  const Stream stream;
  std::map<void*, std::size_t> blocks;
  for (std::size_t bytes = 1; bytes < 24 * kMiB; bytes = bytes * 2 + 1) blocks[cache.Allocate(bytes, stream)] = bytes;
  const auto fill_of = [](std::size_t bytes) { return static_cast<unsigned char>(bytes % 251); };
  for (const auto& [block, bytes] : blocks) REQUIRE_CUDA(cudaMemsetAsync(block, fill_of(bytes), bytes, stream));
  stream.Synchronize();
  for (const auto& [block, bytes] : blocks) {
    CHECK(Bytes{block}.First() % (kind == Kind::kDevice ? 512 : 256) == 0);
    std::vector<unsigned char> copy(bytes);
    REQUIRE_CUDA(cudaMemcpy(copy.data(), block, bytes, cudaMemcpyDefault));
    CHECK((copy == std::vector<unsigned char>(bytes, fill_of(bytes))));
    cache.Free(block);
  }
}

TEST_CASE("A busy range goes to no other stream, and to the CPU not even on its own", "[heap]") {
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const Kind kind = EACH_KIND;
  const Cache cache(kind, HeapOptions());
  const Stream owner;
  const Stream other;
  const Stream third;
  if (GENERATE(false, true)) REQUIRE_CUDA(cache->AttachStream(owner));
  Prime(cache, 8 * kMiB, third);  // So that the busy range has free neighbours.
  const std::size_t bytes = GENERATE(128 * kKiB, kMiB);
  const int route = GENERATE(0, 1, 2);
  void* block = cache.Allocate(bytes, route == 0 ? owner : other);
  Gate gate(owner);
  if (route == 1) REQUIRE_CUDA(cache->RecordStream(static_cast<char*>(block) + bytes - 1, owner));
  REQUIRE_CUDA(route == 2 ? cache->FreeAsync(block, owner) : cache.TryFree(block));
  CHECK_FALSE(OffersPartOf(cache, {block, bytes}, bytes, other));
  if (kind == Kind::kPinned) CHECK_FALSE(OffersPartOf(cache, {block, bytes}, bytes, owner));
  gate.Open();
  owner.Synchronize();
  other.Synchronize();
  CHECK(OffersPartOf(cache, {block, bytes}, bytes, third));
}

TEST_CASE("A stream splits and merges its own pending blocks, and what it makes of them stays busy", "[heap]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream owner;
  const Stream other;
  if (GENERATE(false, true)) REQUIRE_CUDA(cache->AttachStream(owner));
  const Bytes range = Prime(cache, 12 * kMiB, other);
  // The middle third stays idle, and only the last block to be freed is behind the second gate.
  const std::vector<void*> thirds = AllocateMany(cache, 3, 4 * kMiB, owner);
  REQUIRE_CUDA(cache->FreeAsync(thirds[1], other));
  other.Synchronize();
  REQUIRE_CUDA(cache->Trim(caching_allocator::kNoLimit));
  Gate first(owner);
  cache.Free(thirds[0]);
  const runtime_test::Event first_has_ended = runtime_test::RecordedOn(owner);
  Gate second(owner);
  cache.Free(thirds[2]);

  void* merged = cache.Allocate(10 * kMiB, owner);
  void* split = cache.Allocate(kMiB, owner);
  CHECK(range.Contains({merged, 10 * kMiB}));
  CHECK(range.Contains({split, kMiB}));
  CHECK(cache.Statistics().reserved_bytes == range.count);

  first.Open();
  REQUIRE_CUDA(cudaEventSynchronize(first_has_ended));
  for (void* block : {merged, split}) REQUIRE_CUDA(cache->FreeAsync(block, other));
  other.Synchronize();
  CHECK_FALSE(OffersPartOf(cache, {thirds[2], 4 * kMiB}, kMiB, other));
}

TEST_CASE("A buffer that keeps growing needs little more than its last two sizes", "[heap]") {
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream stream;
  std::optional<Gate> gate;
  if (GENERATE(false, true)) gate.emplace(stream);
  void* buffer = nullptr;
  for (std::size_t bytes = 64 * kMiB; bytes <= 256 * kMiB; bytes += kMiB) {
    cache.Free(std::exchange(buffer, cache.Allocate(bytes, stream)));
    if (!gate) stream.Synchronize();
  }
  CHECK(cache.Statistics().peak_reserved_bytes <= (mapping.Works() ? 560 : 1024) * kMiB);
  cache.Free(buffer);
}

TEST_CASE("A pinned buffer that keeps growing behind a busy stream needs only a few pages", "[heap]") {
  caching_allocator::CachingHostAllocator allocator(HeapOptions());
  const Stream stream;
  const Gate gate(stream);
  void* buffer = nullptr;
  for (std::size_t bytes = 16 * kMiB; bytes <= 64 * kMiB; bytes += kMiB) {
    void* larger = nullptr;
    REQUIRE_CUDA(allocator.HostAllocateAsync(&larger, bytes, stream));
    REQUIRE_CUDA(allocator.HostFree(std::exchange(buffer, larger)));
  }
  CHECK(allocator.GetStatistics().devices.begin()->second.peak_reserved_bytes <= 256 * kMiB);
  REQUIRE_CUDA(allocator.HostFree(buffer));
}

TEST_CASE("A page's room for rising sizes does not use up the hard limit", "[heap]") {
  Options options = HeapOptions();
  options.max_total_bytes = 125 * kMiB;
  caching_allocator::CachingHostAllocator allocator(options);
  const Stream stream;
  void* first = nullptr;
  void* second = nullptr;
  {
    const Gate gate(stream);
    REQUIRE_CUDA(allocator.HostAllocateAsync(&first, 24 * kMiB, stream));
    REQUIRE_CUDA(allocator.HostFree(first));
    REQUIRE_CUDA(allocator.HostAllocateAsync(&first, 34 * kMiB, stream));
  }
  stream.Synchronize();
  CHECK(allocator.HostAllocateAsync(&second, 64 * kMiB, stream) == cudaSuccess);
  for (void* block : {first, second}) REQUIRE_CUDA(allocator.HostFree(block));
}

TEST_CASE("Idle pages between live blocks move to where they are needed", "[heap]") {
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream stream;
  std::vector<void*> survivors;
  std::vector<void*> others;
  for (int pair = 0; pair < 4; ++pair) {
    others.push_back(cache.Allocate(16 * kMiB, stream));
    survivors.push_back(cache.Allocate(16 * kMiB, stream));
  }
  FreeAll(cache, others);
  stream.Synchronize();
  const std::size_t before = cache.Statistics().reserved_bytes;
  cache.Cycle(64 * kMiB, stream);
  CHECK(cache.Statistics().peak_reserved_bytes <= before + before / 8);
  FreeAll(cache, survivors);
}

TEST_CASE("A workload that repeats stops calling the driver, and then stops missing", "[heap]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream stream;
  const auto round = [&] {
    for (const std::size_t bytes : {300 * kKiB, 500 * kKiB, kMiB, 3 * kMiB / 2}) {
      cache.Cycle(bytes, stream);
      stream.Synchronize();
    }
  };
  for (int turn = 0; turn < 1000; ++turn) round();
  const caching_allocator::MemoryStatistics warm = cache.Statistics();
  for (int turn = 0; turn < 10; ++turn) round();
  CHECK(cache.Statistics().same_stream_hits == warm.same_stream_hits + 40);
  CHECK(cache.Statistics().peak_reserved_bytes <= 6 * kMiB);
}

TEST_CASE("The heap refuses a second free, an interior pointer and a merged block's address", "[heap]") {
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream stream;
  Prime(cache, 4 * kMiB, stream);
  std::vector<void*> halves = AllocateMany(cache, 2, 2 * kMiB, stream);
  std::sort(halves.begin(), halves.end());
  CHECK(cache.TryFree(static_cast<char*>(halves[0]) + 512) == cudaErrorInvalidValue);
  FreeAll(cache, halves);
  CHECK(cache.TryFree(halves[0]) == cudaErrorInvalidValue);
  stream.Synchronize();
  REQUIRE(cache.Allocate(4 * kMiB, stream) == halves[0]);
  CHECK(cache.TryFree(halves[1]) == cudaErrorInvalidValue);
  CHECK(cache->RecordStream(halves[1], stream) == cudaSuccess);
  cache.Free(halves[0]);
}

TEST_CASE("An interior pointer finds a block that was carved, whenever the first one is looked up", "[heap]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream stream;
  auto* whole = static_cast<char*>(cache.Allocate(4 * kMiB, stream));
  if (GENERATE(false, true)) REQUIRE_CUDA(cache->RecordStream(whole + 1, stream));
  const Gate gate(stream);
  cache.Free(whole);
  const std::vector<void*> halves = AllocateMany(cache, 2, 2 * kMiB, stream);
  CHECK(cache->RecordStream(whole + 1, stream) == cudaSuccess);
  CHECK(cache->RecordStream(whole + 4 * kMiB - 1, stream) == cudaSuccess);
  FreeAll(cache, halves);
  REQUIRE(cache.Allocate(4 * kMiB, stream) == whole);
  CHECK(cache->RecordStream(whole + 4 * kMiB - 1, stream) == cudaSuccess);
  CHECK(cache->RecordStream(whole + 4 * kMiB, stream) == cudaErrorInvalidValue);
  cache.Free(whole);
}

TEST_CASE("A range that a graph uses stays out of the heap until the graph is gone", "[heap]") {
  const Mapping mapping(WITH_AND_WITHOUT_MAPPING);
  const Cache cache(EACH_KIND, HeapOptions());
  const auto report = runtime_test::NewPinned<harness::Mismatch>();
  const Stream stream;
  runtime_test::Capture capture(stream);
  void* block = cache.Allocate(kMiB, stream);  // The heap opens and grows during the capture.
  REQUIRE_CUDA(harness::StampHoldCheck(stream, block, kMiB, 7, {}, report));
  cache.Free(block);
  REQUIRE_CUDA(capture.End());
  runtime_test::Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), capture.graph, 0));
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK_FALSE(OffersPartOf(cache, {block, kMiB}, kMiB, stream));
  REQUIRE_CUDA(cudaGraphLaunch(executable, stream));
  stream.Synchronize();
  CHECK(report->count == 0);
  REQUIRE_CUDA(cudaGraphExecDestroy(executable.Release()));
  CHECK(BecomesEmpty(*cache));
}

TEST_CASE("Poison finds a write after free in whichever block the range becomes part of", "[heap]") {
  std::vector<std::string> lines;
  Options options = HeapOptions();
  options.poison = true;
  options.log = [&lines](const char* line) { lines.emplace_back(line); };
  const Cache cache(EACH_KIND, options);
  const Stream stream;
  const Bytes range = Prime(cache, 4 * kMiB, stream);
  const std::vector<void*> quarters = AllocateMany(cache, 4, kMiB, stream);
  FreeAll(cache, quarters);
  stream.Synchronize();
  REQUIRE_CUDA(cache->Trim(caching_allocator::kNoLimit));  // Back into the heap, where no block remembers them.
  REQUIRE_CUDA(
      cudaMemsetAsync(static_cast<char*>(*std::max_element(quarters.begin(), quarters.end())) + 5, 0, 1, stream));
  stream.Synchronize();
  REQUIRE(lines.empty());
  REQUIRE(cache.Cycle(range.count, stream) == range.start);
  REQUIRE(lines.size() == 1);
  CHECK_THAT(lines[0], Catch::Matchers::ContainsSubstring("changed at offset 3145733"));
  // New pages at the same addresses were never filled.
  REQUIRE_CUDA(cache->FreeAllCached());
  cache.Cycle(range.count, stream);
  CHECK(lines.size() == 1);
}

TEST_CASE("The no-cache switch bypasses the heap", "[heap]") {
  Options options = HeapOptions();
  options.no_cache = true;
  const Cache cache(EACH_KIND, options);
  void* block = cache.Allocate(300, nullptr);
  CHECK(cache.Statistics().reserved_bytes == 300);
  cache.Free(block);
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("Pinned memory falls back to segments with an old driver, and for write-combining", "[heap]") {
  const bool is_old = GENERATE(false, true);
  const Mapping mapping(is_old ? harness::MappingSupport::kDeviceOnly : harness::MappingSupport::kFull);
  Options options = HeapOptions();
  options.pinned_flags = is_old ? cudaHostAllocDefault : cudaHostAllocWriteCombined;
  const Cache cache(Kind::kPinned, options);
  FreeAll(cache, AllocateMany(cache, 8, kKiB, nullptr));
  CHECK(cache.Statistics().reserved_bytes == 2 * kMiB);
  CHECK(cache.Statistics().mapped_bytes == 0);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A page is open to every device, a pinned one even without peer access", "[heap]") {
  test::SkipUnlessSimulated();
  const Kind kind = EACH_KIND;
  harness::SimulatePeerAccess(2, 1, kind == Kind::kDevice);
  const Cache cache(kind, HeapOptions());
  const OnDevice owner(1);
  const harness::MappedPage page = harness::SimulatedPageAt(cache.Cycle(kKiB, nullptr)).value();
  CHECK(page.devices == std::vector{0, 1, 2, 3});
  CHECK(page.host_access == (kind == Kind::kPinned));
}

TEST_CASE("Pinned memory comes from the GPU's own NUMA node, and from another only when memory runs out", "[heap]") {
  test::SkipUnlessSimulated();  // Devices 0 and 2 are on node 0, and device 1 is on node 1.
  Options options = HeapOptions();
  options.max_total_bytes = 4 * kMiB;
  const Cache cache(Kind::kPinned, options);
  const std::array streams{Stream(0), Stream(1), Stream(2)};
  std::vector<void*> blocks;
  const auto node_of_next = [&](std::size_t device, std::size_t bytes) {
    return harness::SimulatedPageAt(blocks.emplace_back(cache.Allocate(bytes, streams.at(device)))).value().location;
  };
  CHECK(node_of_next(0, kKiB) == 0);
  CHECK(node_of_next(2, kKiB) == 0);
  CHECK(cache.Statistics().reserved_bytes == 2 * kMiB);
  CHECK(node_of_next(1, kMiB) == 1);
  CHECK(node_of_next(1, kMiB) == 1);
  CHECK(node_of_next(1, kMiB) == 0);
  FreeAll(cache, blocks);
}

TEST_CASE("A thread that is stuck making a page holds up no other allocation", "[heap]") {
  const Cache cache(EACH_KIND, HeapOptions());
  const Stream stream;
  const Stream other;
  cache.Cycle(kKiB, stream);
  void* beside = nullptr;
  const Calls calls(Calls::Once("cuMemCreate", [&] {
    CHECK(OnAnotherThread([&] { return cache.TryAllocate(&beside, 4 * kMiB, other); }) == cudaSuccess);
  }));
  const Bytes own{cache.Cycle(8 * kMiB, stream), 8 * kMiB};
  REQUIRE(beside != nullptr);
  CHECK_FALSE(own.Overlaps({beside, 4 * kMiB}));
  cache.Free(beside);
}

TEST_CASE("With wait_for_pending, the heap takes an idle block that an allowance keeps before it waits", "[heap]") {
  Options options = HeapOptions();
  options.wait_for_pending = true;
  const Cache cache(Kind::kPinned, options);
  const Stream busy;
  const Stream idle;
  std::vector<void*> blocks = AllocateMany(cache, 31, 64 * kKiB, busy);
  cache.Cycle(64 * kKiB, idle);
  idle.Synchronize();
  // The page is full, so the idle stream loses its block, and earns room to keep it this time.
  REQUIRE_CUDA(cache->FreeAsync(cache.Allocate(64 * kKiB, busy), idle));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  Gate gate(busy);
  cache.Free(blocks.back());
  CHECK(runtime_test::SucceedsBehind(gate, [&] { return cache.TryAllocate(&blocks.back(), 64 * kKiB, busy); }));
  FreeAll(cache, blocks);
}

TEST_CASE("If the driver will not say whether another GPU's pinned pages live, they are passed over", "[heap]") {
  test::SkipUnlessSimulated();  // Devices 0 and 2 share a node.
  const Cache cache(Kind::kPinned, HeapOptions());
  const Stream own(0);
  const Stream other(2);
  Prime(cache, kKiB, other);
  REQUIRE_CUDA(cache->Trim(caching_allocator::kNoLimit));
  const void* doubtful = [] {
    const OnDevice device(2);
    return harness::CurrentContext();
  }();
  const Calls calls([doubtful](const harness::Call& call) {
    return call.name == "cuCtxGetId" && call.pointer == doubtful ? cudaErrorUnknown : cudaSuccess;
  });
  cache.Cycle(kKiB, own);
  CHECK(cache.Statistics().driver_allocations == 2);
  CHECK(cache.Statistics().held_bytes == 0);
}

TEST_CASE("One new size does not cost a stream the large blocks that it keeps asking for", "[heap]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream stream;
  cache.Cycle(32 * kMiB, stream);
  stream.Synchronize();
  for (int round = 0; round < 2; ++round) FreeAll(cache, AllocateMany(cache, 6, 2 * kMiB, stream));
  stream.Synchronize();
  cache.Cycle(kMiB, stream);
  CHECK(cache->cached_blocks.size() == 7);
}

}  // namespace allocator_test
