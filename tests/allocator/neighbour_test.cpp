// What allocators leave for each other and for the rest of the process: memory and addresses.
#include <sys/resource.h>

#include <catch2/generators/catch_generators_range.hpp>
#include <list>
#include <optional>

#include "tests/allocator/callback_fixtures.hpp"

namespace allocator_test {
namespace {

constexpr std::size_t kGiB = 1024 * kMiB;
constexpr std::size_t kWholeMemory = 100 * kMiB;
constexpr std::size_t kMostOfMemory = 64 * kMiB;

}  // namespace

TEST_CASE("An allocator that runs out of memory gets what another has idle", "[neighbours]") {
  const Kind kind = EACH_KIND;
  const Cache hoarder(kind, BINS_AND_HEAP);
  const Cache needy(kind, BINS_AND_HEAP);
  const Cache other_kind(kind == Kind::kDevice ? Kind::kPinned : Kind::kDevice);
  const Stream stream;
  other_kind.Cycle(kMiB, stream);
  const MemoryLimit limit(kWholeMemory);
  hoarder.Cycle(kMostOfMemory, stream);
  needy.Cycle(kMostOfMemory, stream);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(hoarder.Statistics().reserved_bytes == 0);
  CHECK(other_kind.Statistics().reserved_bytes == kMiB);
}

TEST_CASE("Another allocator keeps its reservation, and loses nothing to a hard limit", "[neighbours]") {
  const Cache neighbour(Kind::kDevice, HeapOptions());
  Options options = HeapOptions();
  const bool is_limited = GENERATE(false, true);
  if (is_limited) options.max_total_bytes = kMostOfMemory;
  const Cache needy(Kind::kDevice, options);
  const MemoryLimit limit(is_limited ? kGiB : kWholeMemory);
  if (is_limited) neighbour.Cycle(kMostOfMemory, nullptr);
  if (!is_limited) REQUIRE_CUDA(neighbour->Reserve(kMostOfMemory));
  void* first = needy.Allocate(8 * kMiB, nullptr);
  void* second = nullptr;
  CHECK(needy.TryAllocate(&second, kMostOfMemory, nullptr) == cudaErrorMemoryAllocation);
  static_cast<void>(cudaGetLastError());
  CHECK(neighbour.Statistics().reserved_bytes == kMostOfMemory);
  needy.Free(first);
}

TEST_CASE("An allocator is left alone if its memory is in a context that the needy one has not met", "[neighbours]") {
  test::SkipUnlessDevices(2);
  const Cache neighbour(Kind::kPinned);
  const Cache needy(Kind::kPinned);
  const Stream near(0);
  const Stream far(1);
  const MemoryLimit limit(kWholeMemory);
  neighbour.Cycle(kMostOfMemory, far);
  void* block = nullptr;
  CHECK(needy.TryAllocate(&block, kMostOfMemory, near) == cudaErrorMemoryAllocation);
  static_cast<void>(cudaGetLastError());
  needy.Cycle(kMostOfMemory, far);
}

TEST_CASE("Allocators make room for each other from inside an observer's callback", "[neighbours]") {
  const Cache hoarder(Kind::kDevice, BINS_AND_HEAP);
  const Cache needy(Kind::kDevice, BINS_AND_HEAP);
  const MemoryLimit limit(kWholeMemory);
  hoarder.Cycle(kMostOfMemory, nullptr);
  needy.Cycle(kMiB, nullptr);
  void* block = nullptr;
  cudaError_t error = cudaErrorUnknown;
  const auto allocate = [&] { error = needy.TryAllocate(&block, kMostOfMemory, nullptr); };
  REQUIRE_CUDA(needy->AddObserver(std::make_shared<AtFirstRelease>(allocate)));
  REQUIRE_CUDA(needy->FreeAllCached());
  REQUIRE_CUDA(error);
  needy.Free(block);
}

TEST_CASE("An allocation waits for memory that another allocator's observer is being told of", "[neighbours]") {
  const Cache hoarder(Kind::kDevice, BINS_AND_HEAP);
  const Cache needy(Kind::kDevice);
  const MemoryLimit limit(kWholeMemory);
  hoarder.Cycle(kMostOfMemory, nullptr);
  void* block = nullptr;
  std::future<cudaError_t> allocation;
  REQUIRE_CUDA(hoarder->AddObserver(std::make_shared<AtFirstRelease>(
      [&] { allocation = StartPatiently([&] { return needy.TryAllocate(&block, kMostOfMemory, nullptr); }); })));
  REQUIRE_CUDA(hoarder->FreeAllCached());
  REQUIRE_CUDA(allocation.get());
  needy.Free(block);
}

TEST_CASE("An allocation that has been given room does not wait for the other allocator's observer", "[neighbours]") {
  const Cache hoarder(Kind::kDevice);
  const Cache needy(Kind::kDevice);
  const MemoryLimit limit(kWholeMemory);
  hoarder.Cycle(kKiB, nullptr);  // The oldest block, and so the one that the observer is told of.
  hoarder.Cycle(kMostOfMemory, nullptr);
  void* block = nullptr;
  std::future<cudaError_t> allocation;
  bool has_waited = true;
  REQUIRE_CUDA(hoarder->AddObserver(std::make_shared<AtFirstRelease>([&] {
    allocation = StartPatiently([&] { return needy.TryAllocate(&block, kMostOfMemory, nullptr); });
    has_waited = !HasEnded(allocation);
  })));
  REQUIRE_CUDA(hoarder->FreeAllCached());
  CHECK_FALSE(has_waited);
  REQUIRE_CUDA(allocation.get());
  needy.Free(block);
}

TEST_CASE("An allocator may be destroyed while it makes room for another", "[neighbours]") {
  const std::size_t reservations = harness::OutstandingResources().reservations;
  std::optional<CachingDeviceAllocator> hoarder(std::in_place, BINS_AND_HEAP);
  const Cache needy(Kind::kDevice);
  const MemoryLimit limit(kWholeMemory);
  std::array<void*, 2> blocks{};
  for (void*& block : blocks) REQUIRE_CUDA(hoarder->DeviceAllocate(&block, kMostOfMemory / 2));
  for (void* block : blocks) REQUIRE_CUDA(hoarder->DeviceFree(block));
  const auto destroy = [&hoarder] {
    hoarder.reset();
    return true;
  };
  const bool on_this_thread = GENERATE(false, true);
  REQUIRE_CUDA(hoarder->AddObserver(
      std::make_shared<AtFirstRelease>([&] { on_this_thread ? destroy() : OnAnotherThread(destroy); })));
  needy.Cycle(kMostOfMemory, nullptr);
  CHECK_FALSE(hoarder.has_value());
  CHECK(harness::OutstandingResources().reservations == reservations);
}

TEST_CASE("An allocator's end waits for its observer's call on a thread that it makes room for", "[neighbours]") {
  std::optional<CachingDeviceAllocator> hoarder(std::in_place, UncappedOptions());
  const Cache needy(Kind::kDevice);
  const MemoryLimit limit(kWholeMemory);
  void* block = nullptr;
  REQUIRE_CUDA(hoarder->DeviceAllocate(&block, kMostOfMemory));
  REQUIRE_CUDA(hoarder->DeviceFree(block));
  std::future<void> end;
  bool ended_first = true;
  REQUIRE_CUDA(hoarder->AddObserver(std::make_shared<AtFirstRelease>([&] {
    end = StartPatiently([&hoarder] { hoarder.reset(); });
    ended_first = HasEnded(end);
  })));
  needy.Cycle(kMostOfMemory, nullptr);
  CHECK_FALSE(ended_first);
}

TEST_CASE("Threads whose allocators keep ending and running out of memory are all served in the end", "[neighbours]") {
  const Options options = BINS_AND_HEAP;
  const MemoryLimit limit(kWholeMemory);
  const auto work = [&options] {
    int served = 0;
    for (int life = 0; life < 50; ++life) {
      CachingDeviceAllocator allocator(options);
      for (int pair = 0; pair < 4; ++pair) {
        void* block = nullptr;
        cudaError_t error = cudaErrorMemoryAllocation;
        while (error == cudaErrorMemoryAllocation) error = allocator.DeviceAllocate(&block, kMostOfMemory);
        served += error == cudaSuccess && allocator.DeviceFree(block) == cudaSuccess ? 1 : 0;
      }
    }
    return served;
  };
  std::array<std::future<int>, 3> threads;
  for (std::future<int>& thread : threads) thread = std::async(std::launch::async, work);
  for (std::future<int>& thread : threads) CHECK(thread.get() == 200);
}

TEST_CASE("Hundreds of heaps leave most of the process's addresses", "[addresses]") {
  std::list<Cache> heaps;
  std::size_t asked_for = 0;
  const Calls calls([&asked_for](const harness::Call& call) {
    if (call.name == "cuMemAddressReserve") asked_for += call.bytes;
    return cudaSuccess;
  });
  for (int heap = 0; heap < 300; ++heap) {
    heaps.emplace_back(Kind::kDevice, HeapOptions()).Cycle(kMiB, nullptr);
    REQUIRE(heaps.back().Statistics().mapped_bytes != 0);
  }
  CHECK(asked_for <= 1024 * kGiB);  // Of 128 TiB.
}

TEST_CASE("Under a limit on addresses, a heap asks for a small share of them", "[addresses]") {
  test::SkipUnlessSimulated();
  const Cache cache(Kind::kDevice, HeapOptions());
  rlimit unlimited{};
  REQUIRE(getrlimit(RLIMIT_AS, &unlimited) == 0);
  // The limit holds only until the heap has decided how much to ask for, since the sanitizers need far more.
  const rlimit limited{16 * kGiB, unlimited.rlim_max};
  std::vector<std::size_t> requests;
  requests.reserve(8);
  const Calls calls([&](const harness::Call& call) {
    const bool is_last_before = call.name == "cuMemGetAllocationGranularity";
    setrlimit(RLIMIT_AS, is_last_before ? &limited : &unlimited);
    if (call.name == "cuMemAddressReserve") requests.push_back(call.bytes);
    return cudaSuccess;
  });
  cache.Cycle(kMiB, nullptr);
  CHECK(requests == std::vector{kGiB / 2});
}

TEST_CASE("A heap that outgrows its addresses takes more, and gives them all back", "[addresses]") {
  const std::size_t before = harness::OutstandingResources().reservations;
  {
    const Cache cache(Kind::kDevice, HeapOptions());
    const std::vector<void*> blocks = AllocateMany(cache, 2500, 512 * kKiB, nullptr);
    CHECK(harness::OutstandingResources().reservations == before + 2);
    CHECK(cache.Statistics().mapped_bytes == cache.Statistics().reserved_bytes);
    CHECK(cache.Statistics().reserved_bytes <= (1250 + 16) * kMiB);
    FreeAll(cache, blocks);
  }
  CHECK(harness::OutstandingResources().reservations == before);
}

TEST_CASE("A heap that needs more addresses gives back those that it no longer uses", "[addresses]") {
  test::SkipUnlessSimulated();
  const Cache cache(Kind::kDevice, HeapOptions());
  const std::size_t before = harness::OutstandingResources().reservations;
  cache.Cycle(kMiB, nullptr);
  REQUIRE_CUDA(cache->FreeAllCached());
  const MemoryLimit limit(kMiB);
  void* block = nullptr;
  int requests = 0;
  const Calls calls([&requests](const harness::Call& call) {
    requests += call.name == "cuMemAddressReserve" ? 1 : 0;
    return cudaSuccess;
  });
  CHECK(cache.TryAllocate(&block, 17 * kGiB, nullptr) == cudaErrorMemoryAllocation);
  static_cast<void>(cudaGetLastError());
  CHECK(requests == 1);
  CHECK(harness::OutstandingResources().reservations == before + 1);
}

TEST_CASE("After a reset, the next call that may use CUDA gives the heap's pages back", "[heap][reset]") {
  test::SkipUnlessSimulated();
  const Cache cache(EACH_KIND, HeapOptions());
  void* dead = cache.Allocate(16 * kMiB, nullptr);
  cache.Cycle(16 * kMiB, nullptr);
  REQUIRE_CUDA(cudaDeviceReset());
  const std::size_t mappings = harness::OutstandingResources().mappings;
  const Stream stream;
  const std::vector<std::function<void()>> calls{
      [&] { static_cast<void>(cache.TryFree(dead)); },
      [&] { static_cast<void>(cache->FreeAsync(dead, stream)); },
      [&] { cache.Cycle(kKiB, stream); },
      [&] { static_cast<void>(cache->AttachStream(stream)); },
      [&] { static_cast<void>(cache->GetStatistics()); },
      [&] { static_cast<void>(cache->Trim(caching_allocator::kNoLimit)); },
      [&] { static_cast<void>(cache->Reserve(0)); },
      [&] { static_cast<void>(cache->RecordStream(dead, stream)); },
  };
  const std::size_t index = GENERATE(range(std::size_t{0}, std::size_t{8}));
  CAPTURE(index);
  calls[index]();
  // An allocation maps one page, and the recorded stream may be using one.
  CHECK(harness::OutstandingResources().mappings == mappings - 2 + (index == 2 || index == 7 ? 1 : 0));
}

}  // namespace allocator_test
