#include "caching_allocator/compat/notcub.hpp"

#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstddef>
#include <map>
#include <stdexcept>

#include "tests/support/runtime.hpp"

namespace notcub_test {

using Catch::Matchers::ContainsSubstring;

// In another order than ours, so that only conversion by name passes.
struct ClientBytes {
  std::size_t liveRequested = 0;  // NOLINT(readability-identifier-naming)
  std::size_t live = 0;
  std::size_t free = 0;
};
using ClientMap = std::map<int, ClientBytes>;

TEST_CASE("CacheStatus converts to the client's own map", "[notcub]") {
  notcub::CachingDeviceAllocator allocator{2, 8, 30, std::size_t{1} << 20U, false, false};
  void* live = nullptr;
  void* freed = nullptr;
  REQUIRE_CUDA(allocator.DeviceAllocate(0, &live, 300, nullptr));
  REQUIRE_CUDA(allocator.DeviceAllocate(&freed, 1000));
  REQUIRE_CUDA(allocator.DeviceFree(0, freed));
  ClientMap status = allocator.CacheStatus();
  CHECK(status.at(0).liveRequested == 300);
  CHECK(status.at(0).live == 512);
  CHECK(status.at(0).free == 1024);
  REQUIRE_CUDA(allocator.DeviceFree(live));
  status = allocator.CacheStatus();
  CHECK(status.at(0).free == 1536);
  CHECK(allocator.CacheStatus().at(0).live == 0);
}

TEST_CASE("CMS's spellings throw from allocations and never from frees", "[notcub]") {
  notcub::CachingDeviceAllocator device;
  notcub::CachingHostAllocator host{2, 8, 30, std::size_t{1} << 20U, false, false};
  void* block = nullptr;
  REQUIRE_CUDA(host.HostAllocate(&block, 1));
  REQUIRE_CUDA(host.HostFree(block));
  CHECK(host.HostFree(block) == cudaErrorInvalidValue);
  CHECK(device.DeviceFree(0, block) == cudaErrorInvalidValue);
  STATIC_CHECK(noexcept(host.HostFree(block)) && noexcept(device.DeviceFree(0, block)));

  harness::LimitMemory(0, 0);
  CHECK_THROWS_AS(device.DeviceAllocate(&block, 4096), std::runtime_error);
  CHECK_THROWS_AS(host.HostAllocate(&block, 4096), std::runtime_error);
  harness::LimitMemory(SIZE_MAX, SIZE_MAX);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK_THROWS_WITH(notcub::CachingHostAllocator(1U).HostAllocate(&block, 1), ContainsSubstring("bin_growth"));
}

}  // namespace notcub_test
