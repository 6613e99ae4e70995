// With the option `segments`, the driver treats the heap's blocks as parts of plain allocations. MPI, UCX, libfabric,
// IPC handles and graph updates need that, and mapped pages do not give it.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "caching_allocator/device_allocator.hpp"
#include "tests/graphs/handles.hpp"
#include "tests/segments/second_process.hpp"

// By its exported name, which keeps its signature in every driver.
#define DRIVER_FUNCTION(symbol) reinterpret_cast<decltype(&(symbol))>(FindInDriver(#symbol))

namespace segment_test {
namespace {

using PlainMemory = graph_test::Owner<void*, cudaFree>;

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = 1024 * kKiB;
constexpr std::size_t kReservation = 256 * kMiB;
// Small blocks that share a segment, and large ones that would span several mapped pages.
constexpr std::array kSizes{kKiB, kKiB, 300 * kKiB, 5 * kMiB, 70 * kMiB};

void* FindInDriver(const char* symbol) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  REQUIRE(driver != nullptr);
  void* function = dlsym(driver, symbol);
  REQUIRE(function != nullptr);
  return function;
}

PlainMemory NewPlainMemory(std::size_t bytes) {
  void* memory = nullptr;
  REQUIRE_CUDA(cudaMalloc(&memory, bytes));
  return PlainMemory(memory);
}

struct Block {
  void* data = nullptr;
  std::size_t bytes = 0;
  std::uint32_t seed = 0;  // Of the pattern that it is given.

  [[nodiscard]] CUdeviceptr Address() const { return reinterpret_cast<CUdeviceptr>(data); }
};

/// The driver's allocation that holds an address.
struct Range {
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
};

Range RangeAt(CUdeviceptr address) {
  Range range;
  REQUIRE(DRIVER_FUNCTION(cuMemGetAddressRange_v2)(&range.start, &range.bytes, address) == CUDA_SUCCESS);
  return range;
}

caching_allocator::Options SegmentOptions() {
  graph_test::NeedDriver();
  REQUIRE_CUDA(cudaSetDevice(0));  // Makes its context current, as the driver's calls need.
  caching_allocator::Options options = caching_allocator::HeapOptions();
  options.segments = true;
  return options;
}

/// A heap on segments with one live block of each size, which holds its pattern.
class Heap {
 public:
  explicit Heap(bool reserves) {
    if (reserves) REQUIRE_CUDA(allocator_.Reserve(kReservation, Stream()));
    for (const std::size_t bytes : kSizes) {
      Block block{nullptr, bytes, static_cast<std::uint32_t>(blocks_.size() + 1)};
      REQUIRE_CUDA(allocator_.DeviceAllocate(&block.data, bytes, Stream()));
      Write(blocks_.emplace_back(block));
    }
  }
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap() {
    for (const Block& block : blocks_) allocator_.DeviceFree(block.data);
  }

  [[nodiscard]] cudaStream_t Stream() const { return stream_.get(); }
  [[nodiscard]] const std::vector<Block>& Blocks() const { return blocks_; }

  void Write(const Block& block) const {
    const std::vector<Word> words = Pattern(block.seed, block.bytes);
    REQUIRE_CUDA(cudaMemcpyAsync(block.data, words.data(), block.bytes, cudaMemcpyHostToDevice, Stream()));
    REQUIRE_CUDA(cudaStreamSynchronize(Stream()));
  }

  [[nodiscard]] bool Holds(const Block& block, std::uint32_t seed) const {
    std::vector<Word> words(block.bytes / sizeof(Word));
    REQUIRE_CUDA(cudaMemcpyAsync(words.data(), block.data, block.bytes, cudaMemcpyDeviceToHost, Stream()));
    REQUIRE_CUDA(cudaStreamSynchronize(Stream()));
    return words == Pattern(seed, block.bytes);
  }

 private:
  const caching_allocator::Options options_ = SegmentOptions();  // First, since it may skip the test.
  const graph_test::Stream stream_ = graph_test::NewStream();
  caching_allocator::CachingDeviceAllocator allocator_{options_};
  std::vector<Block> blocks_;
};

/// Runs the check on each block of a heap without a reservation, and then of one with.
template <typename Check>
void ForEachBlock(const Check& check) {
  const bool reserves = GENERATE(false, true);
  const Heap heap(reserves);
  for (const Block& block : heap.Blocks()) {
    CAPTURE(reserves, block.bytes, block.seed);
    check(heap, block);
  }
}

void SkipUnlessPlainMemoryHasIpcHandles() {
  cudaIpcMemHandle_t handle{};
  if (cudaIpcGetMemHandle(&handle, NewPlainMemory(kMiB).get()) != cudaSuccess) SKIP("this machine has no IPC handles");
}

struct Copy {
  Block to;
  Block from;
};

graph_test::Graph CaptureCopy(const Heap& heap, const Copy& copy) {
  return graph_test::Capture(heap.Stream(), [&] {
    REQUIRE_CUDA(cudaMemcpyAsync(copy.to.data, copy.from.data, copy.to.bytes, cudaMemcpyDeviceToDevice, heap.Stream()));
  });
}

/// Instantiates one copy, updates it to the other, and checks that a launch then makes that other.
void CheckUpdate(const Heap& heap, const Copy& before, const Copy& after) {
  for (const Block& block : {before.to, before.from, after.to, after.from}) heap.Write(block);
  const graph_test::Executable executable = graph_test::Instantiate(CaptureCopy(heap, before));
  cudaGraphExecUpdateResultInfo result{};
  REQUIRE_CUDA(cudaGraphExecUpdate(executable.get(), CaptureCopy(heap, after).get(), &result));
  REQUIRE_CUDA(cudaGraphLaunch(executable.get(), heap.Stream()));
  CHECK(heap.Holds(after.to, after.from.seed));
}

TEST_CASE("A block takes the attribute SYNC_MEMOPS") {
  ForEachBlock([](const Heap& /*heap*/, const Block& block) {
    const unsigned on = 1;
    CHECK(DRIVER_FUNCTION(cuPointerSetAttribute)(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block.Address()) ==
          CUDA_SUCCESS);
  });
}

TEST_CASE("The driver's range for a block covers all of it") {
  ForEachBlock([](const Heap& /*heap*/, const Block& block) {
    const Range range = RangeAt(block.Address());
    CHECK(range.start <= block.Address());
    CHECK(range.start + range.bytes >= block.Address() + block.bytes);
  });
}

TEST_CASE("A block belongs to the context that it was allocated in") {
  ForEachBlock([](const Heap& /*heap*/, const Block& block) {
    CUcontext current = nullptr;
    CUcontext owner = nullptr;
    REQUIRE(DRIVER_FUNCTION(cuCtxGetCurrent)(&current) == CUDA_SUCCESS);
    REQUIRE(DRIVER_FUNCTION(cuPointerGetAttribute)(static_cast<void*>(&owner), CU_POINTER_ATTRIBUTE_CONTEXT,
                                                   block.Address()) == CUDA_SUCCESS);
    CHECK(owner != nullptr);
    CHECK(owner == current);
  });
}

TEST_CASE("A second process reads a block through its segment's IPC handle") {
  std::size_t furthest = 0;
  ForEachBlock([&](const Heap& /*heap*/, const Block& block) {
    SkipUnlessPlainMemoryHasIpcHandles();
    Loan loan{{}, block.Address() - RangeAt(block.Address()).start, block.bytes, block.seed};
    REQUIRE_CUDA(cudaIpcGetMemHandle(&loan.handle, static_cast<char*>(block.data) - loan.offset));
    const Reading reading = LendToSecondProcess(loan);
    if (reading == Reading::kDeviceIsTaken) SKIP("the GPU serves one process at a time");
    CHECK(reading == Reading::kMatches);
    furthest = std::max(furthest, loan.offset);
  });
  CHECK(furthest > 0);  // Or no offset was put to the test.
}

TEST_CASE("A graph's copy can be updated from plain memory to a block and back") {
  ForEachBlock([](const Heap& heap, const Block& block) {
    const std::array plain{NewPlainMemory(block.bytes), NewPlainMemory(block.bytes)};
    const Copy without{{plain[0].get(), block.bytes, 100}, {plain[1].get(), block.bytes, 101}};
    for (const Copy& with : {Copy{without.to, block}, Copy{block, without.from}}) {
      INFO("the block is the copy's " << (with.to.data == block.data ? "target" : "source"));
      CheckUpdate(heap, without, with);
      CheckUpdate(heap, with, without);
    }
  });
}

TEST_CASE("After Reserve every block lies in one allocation of the driver's") {
  const Heap heap(/*reserves=*/true);
  const Range pool = RangeAt(heap.Blocks().front().Address());
  CHECK(pool.bytes >= kReservation);
  for (const Block& block : heap.Blocks()) {
    CAPTURE(block.bytes);
    CHECK(RangeAt(block.Address()).start == pool.start);
    CHECK(RangeAt(block.Address() + block.bytes - 1).start == pool.start);
  }
}

}  // namespace
}  // namespace segment_test
