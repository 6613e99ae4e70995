// The cache of managed memory.
#include <cstdint>

#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {

TEST_CASE("Managed memory serves the CPU and the GPU, and goes back to the driver", "[managed]") {
  const std::size_t before = DriverBlocks();
  caching_allocator::CachingManagedAllocator allocator(BINS_AND_HEAP);
  const auto report = runtime_test::NewPinned<harness::Mismatch>();
  const Stream stream;
  void* block = nullptr;
  REQUIRE_CUDA(allocator.ManagedAllocate(&block, kMiB, stream));
  CHECK(runtime_test::AttributesOf(block).type == cudaMemoryTypeManaged);
  auto* words = static_cast<std::uint64_t*>(block);
  words[0] = 7;
  REQUIRE_CUDA(harness::Check(stream, block, 8, 7, report));
  REQUIRE_CUDA(harness::Stamp(stream, block, kMiB, 9));
  stream.Synchronize();
  CHECK(report->count == 0);
  CHECK(words[kMiB / 8 - 1] == 9);
  REQUIRE_CUDA(allocator.ManagedFree(block));
  CHECK(allocator.CacheStatus().free == kMiB);
  REQUIRE_CUDA(allocator.FreeAllCached());
  CHECK(DriverBlocks() == before + 1);  // The report.
}

TEST_CASE("The CPU never gets a managed block that even its own stream is using", "[managed]") {
  caching_allocator::CachingManagedAllocator allocator(BINS_AND_HEAP);
  const Stream stream;
  void* busy = nullptr;
  void* idle = nullptr;
  void* in_order = nullptr;
  REQUIRE_CUDA(allocator.ManagedAllocate(&busy, kKiB, stream));
  REQUIRE_CUDA(allocator.ManagedAllocate(&idle, kKiB, stream));
  REQUIRE_CUDA(allocator.ManagedFree(idle));
  stream.Synchronize();
  const Gate gate(stream);
  REQUIRE_CUDA(allocator.ManagedFree(busy));
  for (int round = 0; round < 2; ++round) {
    REQUIRE_CUDA(allocator.ManagedAllocate(&idle, kKiB, stream));
    CHECK(idle != busy);
    REQUIRE_CUDA(allocator.FreeIdle(idle));
  }
  REQUIRE_CUDA(allocator.ManagedAllocateAsync(&in_order, kKiB, stream));
  CHECK(in_order == busy);
  REQUIRE_CUDA(allocator.ManagedFree(in_order));
}

TEST_CASE("Pinned memory's flags are refused for managed memory", "[managed]") {
  Options options;
  options.pinned_flags = cudaHostAllocMapped;
  CHECK(caching_allocator::CachingManagedAllocator(options).ConfigurationError() != nullptr);
}

}  // namespace allocator_test
