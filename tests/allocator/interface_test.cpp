// CUB's interface and values, and what bad input gets.
#include <atomic>
#include <cstdint>
#include <future>
#include <limits>
#include <type_traits>

#include "tests/allocator/fixtures.hpp"

namespace allocator_test {

TEST_CASE("The default constructors have CUB's settings and make no CUDA call", "[interface]") {
  const Calls calls;
  const auto check = [](const caching_allocator::AllocatorBase& allocator) {
    CHECK(allocator.bin_growth == 8);
    CHECK(allocator.min_bin == 3);
    CHECK(allocator.max_bin == 7);
    CHECK(allocator.min_bin_bytes == 512);
    CHECK(allocator.max_bin_bytes == 2 * kMiB);
    CHECK(allocator.max_cached_bytes == 6 * kMiB - 1);
    CHECK_FALSE(allocator.skip_cleanup);
    CHECK_FALSE(allocator.debug);
    CHECK(allocator.ConfigurationError() == nullptr);
  };
  check(CachingDeviceAllocator());
  check(CachingHostAllocator());
  CHECK(calls.counts.empty());
  STATIC_CHECK(std::has_virtual_destructor_v<CachingDeviceAllocator>);
}

TEST_CASE("The helpers give CUB's values", "[interface]") {
  CHECK(CachingDeviceAllocator::IntPow(2, 30) == 1U << 30U);
  CHECK(CachingDeviceAllocator::IntPow(2, 32) == 0);
  CHECK(CachingHostAllocator::IntPow(3, 0) == 1);
  CHECK(CachingDeviceAllocator(2U).max_bin_bytes == 0);
  unsigned power = 0;
  std::size_t rounded = 0;
  CachingDeviceAllocator::NearestPowerOf(power, rounded, 8, 768);
  CHECK((power == 4 && rounded == 4096));
  CachingDeviceAllocator::NearestPowerOf(power, rounded, 8, 0);
  CHECK((power == 0 && rounded == 1));
  CachingDeviceAllocator::NearestPowerOf(power, rounded, GENERATE(0U, 1U, 2U), SIZE_MAX - 1);
  CHECK((power == 64 && rounded == SIZE_MAX));
}

TEST_CASE("Requests are rounded to CUB's bins, and those above the top bin are exact and not cached", "[interface]") {
  const Cache cache(EACH_KIND, Options{});
  const auto [requested, bytes] = GENERATE(table<std::size_t, std::size_t>(
      {{0, 512}, {512, 512}, {513, 4096}, {2 * kMiB, 2 * kMiB}, {2 * kMiB + 1, 2 * kMiB + 1}}));
  void* block = cache.Allocate(requested, nullptr);
  CHECK(cache.Bytes().live == bytes);
  CHECK(cache.Bytes().liveRequested == requested);
  CHECK(cache->live_blocks.size() == 1);
  cache.Free(block);
  CHECK(cache.Bytes().live == 0);
  CHECK(cache.Bytes().liveRequested == 0);
  CHECK(cache.Bytes().free == (bytes <= 2 * kMiB ? bytes : 0));
}

TEST_CASE("The views of the byte counts are per device, and one for pinned memory", "[interface]") {
  test::SkipUnlessDevices(2);
  CachingDeviceAllocator device;
  CachingHostAllocator host;
  void* block = nullptr;
  REQUIRE_CUDA(device.DeviceAllocate(1, &block, 600));
  CHECK(device.cached_bytes[0].live == 0);
  CHECK(device.cached_bytes[1].live == 4096);
  CHECK(device.CacheStatus().at(1).liveRequested == 600);
  CHECK(device.DeviceFree(0, block) == cudaErrorInvalidDevice);
  REQUIRE_CUDA(device.DeviceFree(block));
  CHECK(device.cached_bytes[1].free == 4096);
  CHECK(CurrentDevice() == 0);
  REQUIRE_CUDA(host.HostAllocate(&block, 1));
  CHECK(host.cached_bytes.live == 512U);
  const auto copied = host.cached_bytes;
  REQUIRE_CUDA(host.HostFree(block));
  CHECK(host.cached_bytes.free == 512U);
  CHECK(copied.live - host.cached_bytes.live == 512U);
}

TEST_CASE("A second free is refused and changes nothing", "[interface]") {
  const Cache cache(EACH_KIND);
  void* block = cache.Cycle(256, nullptr);
  CHECK(cache.TryFree(block) == cudaErrorInvalidValue);
  CHECK(cache->FreeAsync(block, nullptr) == cudaErrorInvalidValue);
  CHECK(cache->RecordStream(block, nullptr) == cudaErrorInvalidValue);
  CHECK(cache->cached_blocks.size() == 1);
  REQUIRE_CUDA(cudaStreamSynchronize(nullptr));
  void* first = cache.Allocate(256, nullptr);
  CHECK(first == block);
  CHECK(cache.Cycle(256, nullptr) != block);
  cache.Free(first);
}

TEST_CASE("Foreign and interior pointers are refused untouched, and null succeeds", "[interface]") {
  const Kind kind = EACH_KIND;
  const Cache cache(kind);
  const Cache other(kind);
  const runtime_test::DeviceMemory foreign = runtime_test::NewDeviceMemory(256);
  void* ours = cache.Allocate(256, nullptr);
  void* theirs = other.Allocate(256, nullptr);
  {
    const Calls calls;
    CHECK(cache.TryFree(foreign) == cudaErrorInvalidValue);
    CHECK(cache.TryFree(theirs) == cudaErrorInvalidValue);
    CHECK(cache.TryFree(static_cast<char*>(ours) + 1) == cudaErrorInvalidValue);
    CHECK(cache.TryFree(nullptr) == cudaSuccess);
    CHECK(calls.counts.empty());
  }
  cache.Free(ours);
  other.Free(theirs);
}

TEST_CASE("A bad configuration says why, and fails every allocation", "[interface]") {
  using Spoil = void (*)(Options&);
  const auto [spoil, word] = GENERATE(table<Spoil, const char*>({
      {[](Options& options) { options.bin_growth = 0; }, "bin_growth"},
      {[](Options& options) { options.bin_growth = 1; }, "bin_growth"},
      {[](Options& options) { options.min_bin = 8; }, "max_bin"},
      {[](Options& options) { options.min_bin = options.max_bin = 40; }, "smallest bin"},
      {[](Options& options) { options.max_cached_fraction = 1.5; }, "fraction"},
      {[](Options& options) { options.max_cached_fraction = std::numeric_limits<double>::quiet_NaN(); }, "fraction"},
      {[](Options& options) { options.pinned_flags = 0x100; }, "pinned_flags"},
  }));
  Options options;
  spoil(options);
  const Cache cache(EACH_KIND, options);
  REQUIRE(cache->ConfigurationError() != nullptr);
  CHECK(std::string(cache->ConfigurationError()).find(word) != std::string::npos);
  void* block = &options;
  CHECK(cache.TryAllocate(&block, 1, nullptr) == cudaErrorInvalidValue);
  CHECK(block == nullptr);
}

TEST_CASE("A null out-pointer or a bad device is an error", "[interface]") {
  CHECK(Cache(EACH_KIND).TryAllocate(nullptr, 1, nullptr) == cudaErrorInvalidValue);
  CachingDeviceAllocator allocator;
  const Stream stream;
  for (cudaStream_t handle : {cudaStream_t{}, cudaStream_t{stream}}) {
    for (const int device : {-2, 1000}) {
      void* block = &allocator;
      CHECK(allocator.DeviceAllocate(device, &block, 1, handle) == cudaErrorInvalidDevice);
      CHECK(block == nullptr);
    }
  }
  static_cast<void>(cudaGetLastError());
  CHECK(allocator.live_blocks.empty());
  CHECK(CurrentDevice() == 0);
}

TEST_CASE("A free that names the wrong device never hides the block from other threads", "[interface]") {
  CachingDeviceAllocator allocator;
  const Stream stream;
  void* block = nullptr;
  REQUIRE_CUDA(allocator.DeviceAllocate(0, &block, 256, stream));
  const auto is_refused = [&] { return allocator.DeviceFree(1, block) == cudaErrorInvalidDevice; };
  std::atomic<bool> running{true};
  auto rival = std::async(std::launch::async, [&] {
    bool refused = true;
    for (int round = 0; round < 1'000'000 && refused; ++round) refused = is_refused();
    running = false;
    return refused;
  });
  bool refused = true;
  while (running && refused) refused = is_refused();
  CHECK((rival.get() && refused));
  REQUIRE_CUDA(allocator.DeviceFree(0, block));
}

TEST_CASE("An impossible size fails at once and leaves the cache alone", "[interface]") {
  Options options = UncappedOptions();
  options.max_bin = GENERATE(30U, caching_allocator::kNoBin);
  const Cache cache(EACH_KIND, options);
  cache.Cycle(256, nullptr);
  for (const std::size_t bytes : {SIZE_MAX, SIZE_MAX - 255, SIZE_MAX / 2 + 2}) {
    void* block = &options;
    CHECK(cache.TryAllocate(&block, bytes, nullptr) == cudaErrorMemoryAllocation);
    CHECK(block == nullptr);
  }
  CHECK(cache.Bytes().free == 256);
}

TEST_CASE("Bins of 2^32 bytes and more are as large as they say", "[interface]") {
  static constexpr std::size_t kFourGiB = std::size_t{1} << 32U;
  Options options = UncappedOptions();
  options.min_bin = 32;
  options.max_bin = 33;
  const Kind kind = EACH_KIND;
  const Cache cache(kind, options);
  CHECK(cache->min_bin_bytes == kFourGiB);
  CHECK(cache->max_bin_bytes == 2 * kFourGiB);
  const auto [requested, bytes] =
      GENERATE(table<std::size_t, std::size_t>({{1, kFourGiB}, {kFourGiB + 1, 2 * kFourGiB}}));
  if (kind == Kind::kPinned && bytes > kFourGiB) test::SkipUnlessSimulated();  // Too much to pin on a small machine.
  const harness::Resources before = harness::OutstandingResources();
  cache.Cycle(requested, nullptr);
  const harness::Resources after = harness::OutstandingResources();
  CHECK((after.device_bytes - before.device_bytes) + (after.pinned_bytes - before.pinned_bytes) == bytes);
}

TEST_CASE("The caller's pending error survives a miss, a hit, a steal and a flush", "[interface]") {
  const Cache cache(EACH_KIND);
  const Stream first;
  const Stream second;
  REQUIRE(cudaSetDevice(1000) == cudaErrorInvalidDevice);
  cache.Cycle(256, first);
  cache.Cycle(256, first);
  cache.Cycle(256, second);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
}

TEST_CASE("The destructor gives everything back, unless told to skip that", "[interface]") {
  const harness::Resources before = harness::OutstandingResources();
  const Stream stream;
  Options options = UncappedOptions();
  options.skip_cleanup = GENERATE(false, true);
  auto cache = std::make_unique<Cache>(Kind::kDevice, options);
  void* block = cache->Cycle(256, stream);
  const Calls calls;
  cache.reset();
  CHECK(calls.counts.empty() == options.skip_cleanup);
  if (options.skip_cleanup) {
    REQUIRE_CUDA(cudaFree(block));
  } else {
    CHECK(harness::OutstandingResources().events == before.events);
  }
  CHECK(harness::OutstandingResources().device_blocks == before.device_blocks);
}

}  // namespace allocator_test
