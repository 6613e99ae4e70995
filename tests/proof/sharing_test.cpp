// When frees may share a fence, and how much they can leave under one. sharing_cases.cpp has the faults and races.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_container_properties.hpp>
#include <thread>

#include "tests/proof/scripts.hpp"
#include "tests/support/runtime.hpp"

namespace proof {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20U;

Options SharingOptions() {
  Options options = FixtureOptions();
  RoomToShare(options);
  return options;
}

std::vector<Variant> SharingVariants() { return Joined({BinVariants(Suits::kSharing), HeapVariants(Suits::kSharing)}); }

TEST_CASE("A shared fence has at most 64 blocks and 1 MiB, and no block above 512 KiB", "[sharing]") {
  test::SkipUnlessSimulated();
  struct Bound {
    std::size_t block_bytes;
    std::size_t most_blocks;
  };
  const Bound bound = GENERATE(Bound{kSmall, 64}, Bound{kMiB / 8, 8}, Bound{kMiB, 0});
  Options options = SharingOptions();
  options.max_cached_bytes = 128 * kMiB;
  options.max_total_bytes = 256 * kMiB;
  Fixture f({Memory::kDevice}, options);
  std::vector<void*> blocks(100);
  std::size_t longest_run = 0;
  for (int round = 0; round < 3; ++round) {
    for (void*& block : blocks) block = f.Allocate(f.a, bound.block_bytes);
    std::size_t run = 0;
    for (void* const block : blocks) {
      const std::size_t records = f.Records();
      f.Free(block);
      run = f.Records() == records ? run + 1 : 0;
      longest_run = std::max(longest_run, run);
    }
  }
  CHECK(longest_run == bound.most_blocks);
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

// FreeIdle makes no CUDA call, so the allocation is the stream's last chance to record the fence.
TEST_CASE("A carved block that overfills a shared fence has that fence recorded", "[sharing]") {
  test::SkipUnlessSimulated();
  Options options = SharingOptions();
  options.shared_event_bytes = 2 * kMiB;  // By default, a block that can be carved is too large to share a fence.
  options.max_cached_bytes *= 2;
  options.max_total_bytes *= 2;
  Fixture f({Memory::kDevice, false, GENERATE(Source::kPages, Source::kSegments)}, options);
  REQUIRE(f.Reserve(f.a, 4 * kMiB));
  REQUIRE(f.Warm(f.a, kMiB));
  const std::size_t requests = f.DriverRequests();
  f.FreeIdle(f.Allocate(f.a, 4 * kMiB));
  REQUIRE(f.DriverRequests() == requests);
  CHECK(f.PendingBytes() == 0);
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

TEST_CASE("Each limit bounds the streams that share fences, and a forgotten stream gives up its place", "[sharing]") {
  test::SkipUnlessSimulated();
  Options options = SharingOptions();
  (GENERATE(false, true) ? options.max_cached_bytes : options.max_total_bytes) *= 8;
  Fixture f({Memory::kDevice}, options);
  CHECK(f.Warm(f.a));
  CHECK_FALSE(f.Warm(f.b));
  f.DestroyStream(f.a);
  Flush(f);
  for (int miss = 0; miss < 80; ++miss) f.Allocate(f.b, kLarge);
  CHECK(f.Warm(f.b));
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

TEST_CASE("No new fence is shared once the cap is too low for one", "[sharing]") {
  test::SkipUnlessSimulated();
  Fixture f({Memory::kDevice}, SharingOptions());
  REQUIRE(f.Warm(f.a));
  f.SetCap(kMiB);
  Flush(f);
  CHECK_FALSE(f.Warm(f.a));
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

TEST_CASE("A wanted fence is recorded by its stream's next allocation, or by its thread's exit", "[sharing]") {
  test::SkipUnlessSimulated();
  const Variant variant = GENERATE(from_range(SharingVariants()));
  INFO(variant.Name());
  Fixture f(variant, SharingOptions());
  if (variant.IsHeap() && GENERATE(false, true)) {
    OnAnotherThread(f, [](Fixture& g) { g.Require(g.Warm(cudaStreamPerThread), "frees that share a fence"); });
  } else {
    REQUIRE(f.Warm(f.a));
    CHECK(f.PendingBytes() == kSmall * variant.unit);
    f.AllocateAsync(f.a, kLarge);
  }
  CHECK(f.PendingBytes() == 0);
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

TEST_CASE("Another thread's free of a per-thread block makes the shared fence an owed one", "[sharing]") {
  test::SkipUnlessSimulated();
  Fixture f(OneHeapVariant(Suits::kSharing, 0), SharingOptions());
  REQUIRE(f.Warm(cudaStreamPerThread));
  f.x = f.Allocate(cudaStreamPerThread);
  OnAnotherThread(f, FreeXInContext);
  const std::size_t records = f.Records();
  f.Allocate(cudaStreamPerThread);
  CHECK(f.Records() == records + 1);
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

// It is made before its first allocation, and so ends after the allocator has seen the thread's exit.
struct FreesXLast {
  // NOLINTNEXTLINE(bugprone-exception-escape): a throw ends the program, which fails the test.
  ~FreesXLast() { FreeX(*fixture); }
  Fixture* fixture;
};

TEST_CASE("A thread shares no fence once it has begun to exit", "[sharing]") {
  test::SkipUnlessSimulated();
  Fixture f(OneHeapVariant(Suits::kSharing, 0), SharingOptions());
  std::thread([&f] {
    f.GetStatistics();  // Makes the checker's thread-local objects, which must outlive the owner.
    thread_local const FreesXLast owner{&f};
    f.Require(f.Warm(cudaStreamPerThread), "frees that share a fence");
    f.x = f.Allocate(cudaStreamPerThread);
  }).join();
  CHECK(f.PendingBytes() == 0);
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

TEST_CASE("The legacy stream shares a fence only on the heap", "[sharing]") {
  test::SkipUnlessSimulated();
  const Variant variant = GENERATE(from_range(SharingVariants()));
  INFO(variant.Name());
  Fixture f(variant, SharingOptions());
  CHECK(f.Warm(cudaStreamLegacy) == variant.IsHeap());
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

// The caller may then have used the block on that context's default stream too.
TEST_CASE("A free shares no fence while another context is current", "[sharing]") {
  test::SkipUnlessSimulated();
  Fixture f({Memory::kDevice}, SharingOptions());
  REQUIRE(f.Warm(f.a));
  f.x = f.Allocate(f.a);
  const std::size_t records = f.Records();
  OnAnotherThread(f, FreeX);
  CHECK(f.Records() == records + 1);
  CHECK_THAT(f.Conclude(), Catch::Matchers::IsEmpty());
}

}  // namespace
}  // namespace proof
