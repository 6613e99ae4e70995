// Drivers and machines that differ from the usual one.
#include <optional>

#include "caching_allocator/managed_allocator.hpp"
#include "stress/runtime/contexts.hpp"
#include "tests/allocator/graph_fixtures.hpp"
#include "tests/allocator/older_driver.hpp"

namespace allocator_test {

TEST_CASE("The oldest driver serves both kinds of memory, in any context that it has", "[machines]") {
  const OlderDriver driver(harness::kOldestDriver);
  const Kind kind = EACH_KIND;
  const Options options = BINS_AND_HEAP;
  const bool is_created = GENERATE(false, true);
  if (is_created && !harness::SupportsContexts(harness::ContextKind::kCreated)) SKIP("needs cuCtxCreate");
  std::optional<harness::OwnedContext> context;
  std::optional<harness::ScopedContext> scope;
  if (is_created) scope.emplace(context.emplace(harness::ContextKind::kCreated));
  const Cache cache(kind, options);
  const Stream stream;
  const Stream taker;
  Gate gate(stream);
  void* block = UseTemporary(cache, kMiB, stream);
  CHECK_FALSE(OffersPartOf(cache, {block, kMiB}, kMiB, taker));
  CHECK((cache.Statistics().mapped_bytes != 0) == (options.heap && kind == Kind::kDevice));
  gate.Open();
  CHECK(BecomesEmpty(*cache));
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("The heap's blocks can be copied between devices that are not peers", "[machines][heap]") {
  test::SkipUnlessSimulated();
  harness::SimulatePeerAccess(0, 1, false);
  harness::SimulatePeerAccess(1, 0, false);
  const Cache cache(Kind::kDevice, HeapOptions());
  const auto report = runtime_test::NewPinned<harness::Mismatch>();
  const Stream near;
  void* to = cache.Allocate(kMiB, near);
  const OnDevice other(1);
  const Stream far;
  void* from = cache.Allocate(kMiB, far);
  REQUIRE_CUDA(harness::Stamp(far, from, kMiB, 7));
  REQUIRE_CUDA(cudaMemcpyAsync(to, from, kMiB, cudaMemcpyDeviceToDevice, far));
  far.Synchronize();
  REQUIRE_CUDA(harness::Check(near, to, kMiB, 7, report));
  near.Synchronize();
  CHECK(report->count == 0);
  FreeAll(cache, {to, from});
}

TEST_CASE("A heap that is not permitted to make pages uses segments", "[machines][heap]") {
  const Cache cache(EACH_KIND, HeapOptions());
  Calls calls(Calls::Failing("cuMemCreate", cudaErrorNotPermitted));
  cache.Cycle(64 * kMiB, nullptr);
  cache.Cycle(128 * kMiB, nullptr);
  CHECK(cache.Statistics().mapped_bytes == 0);
  CHECK(calls.counts["cuMemCreate"] == 1);
}

TEST_CASE("A thread with no context gets the device that the runtime would give it", "[machines][contexts]") {
  test::SkipUnlessSimulated();
  harness::SimulateTakenDevice(0);
  harness::SimulateTakenDevice(1);
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  harness::ClearCurrentContext();
  void* block = cache.Allocate(256, GENERATE(cudaStreamLegacy, cudaStreamPerThread));
  CHECK(harness::CurrentContext() == nullptr);
  CHECK(cudaGetLastError() == cudaSuccess);
  REQUIRE_CUDA(cudaMemsetAsync(block, 0, 256, cudaStreamLegacy));
  CHECK(CurrentDevice() == 2);
  cache.Free(block);
}

TEST_CASE("Poison spares managed memory that the CPU may not touch beside a kernel", "[machines][debugging]") {
  test::SkipUnlessSimulated();
  const bool is_concurrent = GENERATE(false, true);
  if (!is_concurrent) harness::SimulateNoConcurrentManagedAccess(1);
  std::vector<std::string> messages;
  Options options = UncappedOptions();
  options.poison = true;
  options.log = [&messages](const char* line) { messages.emplace_back(line); };
  caching_allocator::CachingManagedAllocator allocator(options);
  const Stream stream;
  void* block = nullptr;
  REQUIRE_CUDA(allocator.ManagedAllocate(&block, 256, stream));
  *static_cast<unsigned char*>(block) = 1;
  REQUIRE_CUDA(GENERATE(false, true) ? allocator.FreeIdle(block) : allocator.ManagedFree(block));
  REQUIRE_CUDA(allocator.ManagedAllocate(&block, 256, stream));
  CHECK(*static_cast<unsigned char*>(block) == (is_concurrent ? caching_allocator::kFreshByte : 1));
  CHECK(messages.size() == (is_concurrent ? 0 : 1));
  REQUIRE_CUDA(allocator.ManagedFree(block));
}

}  // namespace allocator_test
