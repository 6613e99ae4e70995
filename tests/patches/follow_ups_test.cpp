// Each fault must show without the follow-up patches, and be gone with them.
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>

#include "stress/runtime/work.hpp"
#include "tests/patches/machine.hpp"

namespace patch_tests {
namespace {

/// Allocates with a driver that has no memory, and returns the size that the driver was asked for.
std::size_t SizeAskedOfDriver(Cub& cub, std::size_t bytes) {
  std::size_t asked = 0;
  const BeforeEachCall hook([&](const harness::Call& call) {
    if (call.name != "cudaMalloc") return cudaSuccess;
    asked = call.bytes;
    return cudaErrorMemoryAllocation;
  });
  void* block = nullptr;
  CHECK(cub.Allocate(Cub::kCurrentDevice, &block, bytes, nullptr) == cudaErrorMemoryAllocation);
  return asked;
}

TEST_CASE_METHOD(Machine, "A new stream with a busy stream's old handle does not get its block") {
  Cub cub;
  cudaStream_t old_stream = NewStream();
  void* block = Allocate(cub, old_stream);
  const harness::Gate gate(old_stream);
  REQUIRE(cub.Free(block) == cudaSuccess);
  REQUIRE(cudaStreamDestroy(old_stream) == cudaSuccess);

  cudaStream_t new_stream = NewStream();
  for (int tries = 0; tries < 100 && new_stream != old_stream; ++tries) new_stream = NewStream();
  REQUIRE(new_stream == old_stream);

  CHECK((Allocate(cub, new_stream) != block) == HasFollowUps());
}

TEST_CASE_METHOD(Machine, "A busy per-thread stream keeps its block") {
  Cub cub;
  void* block = Allocate(cub, cudaStreamPerThread);
  const harness::Gate gate(cudaStreamPerThread);

  SECTION("from another thread's per-thread stream") {
    REQUIRE(cub.Free(block) == cudaSuccess);
    CHECK((OnAnotherThread([&] { return Allocate(cub, cudaStreamPerThread); }) != block) == HasFollowUps());
  }
  SECTION("when another thread frees it") {
    REQUIRE(OnAnotherThread([&] { return cub.Free(block); }) == cudaSuccess);
    CHECK((Allocate(cub, NewStream()) != block) == HasFollowUps());
  }
  SECTION("and may itself reuse it at once") {
    REQUIRE(OnAnotherThread([&] { return cub.Free(block); }) == cudaSuccess);
    CHECK(Allocate(cub, cudaStreamPerThread) == block);
  }
}

TEST_CASE_METHOD(Machine, "A cache hit does not invalidate a capture") {
  Cub cub;
  cudaStream_t stream = GENERATE(true, false) ? NewStream() : cudaStreamPerThread;
  void* block = Allocate(cub, stream);
  REQUIRE(cub.Free(block) == cudaSuccess);

  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(Allocate(cub, stream) == block);
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
}

TEST_CASE_METHOD(Machine, "A second free is refused, and the cached block stays allocated") {
  Cub cub;
  void* block = Allocate(cub, nullptr);
  REQUIRE(cub.Free(block) == cudaSuccess);
  const cudaError_t second_free = cub.Free(block);

  CHECK(cub.CachedBlocks() == 1);
  CHECK(harness::OutstandingResources().device_blocks == (HasFollowUps() ? 1 : 0));
  if (HasFollowUps()) {
    CHECK(second_free == cudaErrorInvalidValue);
    CHECK(cub.Free(nullptr) == cudaSuccess);
  }
}

TEST_CASE_METHOD(Machine, "A smallest bin of 4 GiB does not wrap to zero") {
  Cub cub(2, 32, 40);
  CHECK(SizeAskedOfDriver(cub, 1) == (HasFollowUps() ? std::size_t{1} << 32U : 0));
}

TEST_CASE_METHOD(Machine, "Sizes near SIZE_MAX are never rounded down") {
  // Without the follow-ups, rounding 3 << 59 up to a power of 16 never ends.
  const unsigned growth = HasFollowUps() ? GENERATE(2U, 3U, 16U) : 2U;
  const std::size_t bytes = GENERATE(std::size_t{3} << 59U, SIZE_MAX / 2 + 2, SIZE_MAX);
  Cub cub(growth, 1, ~0U);
  CHECK(SizeAskedOfDriver(cub, bytes) >= bytes);
}

}  // namespace
}  // namespace patch_tests
