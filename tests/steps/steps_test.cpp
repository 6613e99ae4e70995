// The engine's own work for one call does not grow with the blocks and pages that exist. A step is one basic block of
// its code, so the counts are the same on any machine. They leave out CUDA and the C++ library's compiled parts.
#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "caching_allocator/device_allocator.hpp"
#include "stress/runtime/mapping.hpp"
#include "stress/runtime/thread_state.hpp"
#include "stress/runtime/work.hpp"
#include "tests/support/runtime.hpp"

namespace {

std::uint64_t steps = 0;

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the compiler's name.
extern "C" void __sanitizer_cov_trace_pc() { steps += harness::layer_thread.inside ? 0 : 1; }

namespace steps_test {

using caching_allocator::HeapOptions;
using caching_allocator::Options;
using test::Stream;

constexpr std::size_t kMiB = std::size_t{1} << 20U;

// An allocator that counts the steps of each call.
class Counted {
 public:
  explicit Counted(const Options& options) : allocator_(options) {}

  void* Allocate(std::size_t bytes, cudaStream_t stream) {
    void* block = nullptr;
    Count([&] { return allocator_.DeviceAllocate(&block, bytes, stream); });
    return block;
  }

  void Free(void* block) {
    Count([&] { return allocator_.DeviceFree(block); });
  }

  std::vector<void*> AllocateMany(std::size_t count, std::size_t bytes, cudaStream_t stream) {
    std::vector<void*> blocks(count);
    for (void*& block : blocks) block = Allocate(bytes, stream);
    return blocks;
  }

  void CycleMany(std::size_t count, std::size_t bytes, cudaStream_t stream) {
    for (void* block : AllocateMany(count, bytes, stream)) Free(block);
  }

  void StartOver() { calls_ = total_ = longest_ = 0; }
  [[nodiscard]] std::uint64_t Mean() const { return total_ / calls_; }
  [[nodiscard]] std::uint64_t Longest() const { return longest_; }
  caching_allocator::CachingDeviceAllocator* operator->() { return &allocator_; }

 private:
  template <typename Call>
  void Count(Call call) {
    const std::uint64_t before = steps;
    const cudaError_t error = call();
    const std::uint64_t taken = steps - before;
    if (error != cudaSuccess) FAIL(cudaGetErrorName(error));
    ++calls_;
    total_ += taken;
    longest_ = std::max(longest_, taken);
  }

  caching_allocator::CachingDeviceAllocator allocator_;
  std::uint64_t calls_ = 0;
  std::uint64_t total_ = 0;
  std::uint64_t longest_ = 0;
};

// At ten and a hundred times the usual size, the cost may be twice as high. That allows for searches in trees.
template <typename Cost>
void CheckFlat(std::size_t usual, Cost cost_at) {
  const std::uint64_t usual_cost = cost_at(usual);
  REQUIRE(usual_cost > 0);
  for (const std::size_t factor : {10U, 100U}) {
    CAPTURE(usual * factor);
    CHECK(cost_at(usual * factor) <= 2 * usual_cost);
  }
}

TEST_CASE("An observer that does not watch blocks adds nothing to a warm call", "[steps]") {
  struct OfTheDriver : caching_allocator::Observer {
    [[nodiscard]] bool WatchesBlocks() const noexcept override { return false; }
  };
  const Stream stream;
  const auto cost = [&stream](bool is_observed) {
    Counted allocator(Options{});
    if (is_observed) REQUIRE_CUDA(allocator->AddObserver(std::make_shared<OfTheDriver>()));
    allocator.CycleMany(2, 512, stream);
    allocator.StartOver();
    allocator.CycleMany(2, 512, stream);
    return allocator.Mean();
  };
  CHECK(cost(true) <= cost(false) + 5);  // Lookups depend a little on the addresses.
}

TEST_CASE("A hit costs the same however many blocks of another size are cached", "[steps]") {
  Options options = HeapOptions();
  options.heap = GENERATE(true, false);
  options.max_bin = 10;
  options.exact_above = 4096;
  const Stream stream;
  const std::size_t bytes = options.heap ? kMiB : 8192;
  CheckFlat(100, [&](std::size_t count) {
    Counted allocator(options);
    for (int round = 0; round < 3; ++round) {
      allocator.StartOver();
      std::vector<void*> blocks = allocator.AllocateMany(count, bytes, stream);
      for (void* block : allocator.AllocateMany(count, 2 * bytes, stream)) blocks.push_back(block);
      for (void* block : blocks) allocator.Free(block);
    }
    CHECK(allocator->GetStatistics().devices[0].same_stream_hits == 4 * count);
    return allocator.Mean();
  });
}

TEST_CASE("Under a cap, a miss costs the same however many pages are idle", "[steps]") {
  harness::LimitMapping(GENERATE(harness::MappingSupport::kFull, harness::MappingSupport::kNone));
  Options options = HeapOptions();
  options.max_cached_bytes = std::size_t{1} << 40U;
  const Stream stream;
  CheckFlat(10, [&](std::size_t pages) {
    Counted allocator(options);
    allocator.CycleMany(pages, 32 * kMiB, stream);
    for (std::size_t size = 40; size < 50; ++size) allocator.CycleMany(1, size * kMiB / 8, stream);
    allocator.StartOver();
    allocator.AllocateMany(20, 3 * kMiB, stream);
    return allocator.Mean();
  });
}

TEST_CASE("Under a small cap, a pair costs the same however sparse the heap is", "[steps]") {
  Options options = HeapOptions();
  options.max_cached_bytes = 64 * kMiB;
  const Stream stream;
  CheckFlat(40, [&](std::size_t islands) {
    Counted allocator(options);
    std::vector<void*> between;
    for (std::size_t island = 0; island < islands; ++island) {
      allocator.Allocate(kMiB, stream);
      between.push_back(allocator.Allocate(7 * kMiB, stream));
    }
    for (void* block : between) allocator.Free(block);
    allocator.StartOver();
    // The sizes vary, or every pair would be a hit.
    for (std::size_t pair = 0; pair < 50; ++pair) allocator.CycleMany(1, kMiB + (pair * 37 % 50 * kMiB / 10), stream);
    return allocator.Mean();
  });
}

TEST_CASE("No miss works through all the blocks that another stream has cached", "[steps]") {
  Options options = HeapOptions();
  options.heap = GENERATE(true, false);
  const std::size_t bytes = GENERATE(std::size_t{4096}, 64 * kMiB);
  const Stream resting;
  const Stream busy;
  // A miss may move up to a fixed number of blocks, so the measure is a flush of under a third of them.
  Counted flushed(options);
  flushed.CycleMany(30'000, 512, resting);
  const std::uint64_t before = steps;
  REQUIRE_CUDA(flushed->FreeAllCached());
  const std::uint64_t flush = steps - before;

  Counted allocator(options);
  allocator.CycleMany(100'000, 512, resting);
  allocator.StartOver();
  allocator.AllocateMany(100, bytes, busy);  // Enough misses for the sweeps to find the first stream quiet.
  CHECK(allocator.Longest() <= flush);
}

TEST_CASE("The longest call stays the same while ever more blocks are allocated", "[steps]") {
  const Stream stream;
  CheckFlat(1000, [&](std::size_t count) {
    Counted allocator(HeapOptions());
    allocator.AllocateMany(count, 512, stream);
    return allocator.Longest();
  });
}

TEST_CASE("The first search of a crowded bin costs the same however crowded it is", "[steps]") {
  const Stream stream;
  CheckFlat(100, [&](std::size_t count) {
    Counted allocator(HeapOptions());
    void* wanted = allocator.Allocate(2 * kMiB, stream);
    const std::vector<void*> others = allocator.AllocateMany(count, kMiB, stream);
    allocator.Free(wanted);
    for (void* block : others) allocator.Free(block);
    allocator.StartOver();
    CHECK(allocator.Allocate(2 * kMiB, stream) == wanted);
    return allocator.Longest();
  });
}

TEST_CASE("A miss costs the same however many pending blocks of another size several streams have used", "[steps]") {
  Options options = HeapOptions();
  options.heap = false;
  options.max_bin = 10;
  options.exact_above = 4096;
  const Stream stream;
  const Stream other;
  CheckFlat(100, [&](std::size_t count) {
    Counted allocator(options);
    const harness::Gate gate(stream);
    for (void* block : allocator.AllocateMany(count, 8192, stream)) {
      REQUIRE_CUDA(allocator->RecordStream(block, other));
      allocator.Free(block);
    }
    allocator.StartOver();
    allocator.AllocateMany(10, 16384, other);
    return allocator.Mean();
  });
}

TEST_CASE("A free that finds the cap full does not work through all the cached blocks", "[steps]") {
  const Stream stream;
  const auto longest_at = [&](std::size_t count) {
    Options options = HeapOptions();
    options.max_cached_bytes = count * 512;
    Counted allocator(options);
    const std::vector<void*> blocks = allocator.AllocateMany(count + 1, 512, stream);
    allocator.StartOver();
    for (void* block : blocks) allocator.Free(block);
    return allocator.Longest();
  };
  CHECK(longest_at(100'000) <= 2 * longest_at(10'000));
}

}  // namespace steps_test
