// Blocks of per-thread streams that other threads free. A barrier is an event on the legacy stream.
#include <optional>

#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {
namespace {

// Counts the events that this thread records on the legacy stream.
class Barriers {
 public:
  [[nodiscard]] int Count() const { return count_; }

 private:
  int count_ = 0;
  Calls calls_{[this](const harness::Call& call) {
    if (call.name == "cudaEventRecord" && call.stream == cudaStreamLegacy) ++count_;
    return cudaSuccess;
  }};
};

// As a thread-local object that is made before a thread's first allocation, it acts after that thread's last fence.
struct AtExit {
  ~AtExit() { action(); }
  std::function<void()> action;
};

// Gives the number of barriers that it took.
int FreeOnAnotherThread(const Cache& cache, void* block) {
  return OnAnotherThread([&] {
    const Barriers barriers;
    return cache.TryFree(block) == cudaSuccess ? barriers.Count() : -1;
  });
}

}  // namespace

TEST_CASE("A free covers the freeing thread's per-thread stream as well as the owner's", "[reuse]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Stream taker;
  void* block = cache.Allocate(kMiB, cudaStreamPerThread);
  std::optional<Gate> gate;
  REQUIRE_CUDA(OnAnotherThread([&] {
    gate.emplace(cudaStreamPerThread);
    return cache.TryFree(block);
  }));
  CHECK_FALSE(Bytes{block, kMiB}.Overlaps({cache.CycleInOrder(kMiB, cudaStreamPerThread), kMiB}));
  REQUIRE_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
  CHECK_FALSE(OffersPartOf(cache, {block, kMiB}, kMiB, taker));
  gate->Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Statistics().pending_bytes == 0);
}

TEST_CASE("Such a free covers earlier work on the legacy stream, as CUB's event does", "[reuse]") {
  const Cache cache(EACH_KIND);
  const Stream taker;
  void* block = nullptr;
  const bool has_owner_exited = GENERATE(false, true);
  const auto allocate = [&] { return cache.TryAllocate(&block, kMiB, cudaStreamPerThread); };
  REQUIRE_CUDA(has_owner_exited ? OnAnotherThread(allocate) : allocate());
  cache.Cycle(256, cudaStreamPerThread);
  const Gate gate(cudaStreamLegacy);
  REQUIRE_CUDA(OnAnotherThread([&] { return cache.TryFree(block); }));
  cache.Cycle(256, cudaStreamPerThread);
  CHECK_FALSE(cache.Offers(block, kMiB, taker));
}

TEST_CASE("A thread that has the id of an owner that has exited is not taken for it", "[reuse]") {
  const Cache cache(EACH_KIND);
  const Stream taker;
  void* block = nullptr;
  std::optional<Gate> gate;
  REQUIRE_CUDA(OnAnotherThread([&] { return cache.TryAllocate(&block, kMiB, cudaStreamPerThread); }));
  REQUIRE_CUDA(OnAnotherThread([&] {  // The C library gives it the first thread's stack, and with that its id.
    gate.emplace(cudaStreamPerThread);
    return cache.TryFree(block);
  }));
  CHECK_FALSE(cache.Offers(block, kMiB, taker));
}

TEST_CASE("No allocation puts a barrier on a block that another thread has freed", "[no wait]") {
  Options options = BINS_AND_HEAP;
  options.wait_in_stream = GENERATE(false, true);
  const Cache cache(EACH_KIND, options);
  const Stream taker;
  const Barriers barriers;
  void* block = nullptr;
  if (GENERATE(false, true)) {
    block = cache.Allocate(kMiB, cudaStreamPerThread);
    CHECK(FreeOnAnotherThread(cache, block) == 0);
  } else {
    REQUIRE_CUDA(OnAnotherThread([&] { return cache.TryAllocate(&block, kMiB, cudaStreamPerThread); }));
    cache.Free(block);
  }
  FreeAll(cache, AllocateMany(cache, 40, kMiB, taker));
  CHECK(cache.Statistics().held_bytes == 0);
  CHECK(barriers.Count() == 0);
}

TEST_CASE("The blocks of an owner that makes no more calls do not keep the cap full", "[no wait][footprint]") {
  Options options = UncappedOptions();
  options.max_cached_bytes = kMiB;
  const Cache cache(EACH_KIND, options);
  const Stream taker;
  void* block = cache.Allocate(kMiB, cudaStreamPerThread);
  CHECK(FreeOnAnotherThread(cache, block) == 0);
  CHECK(cache.Cycle(kMiB, taker) != block);  // This free finds the cap full, and so may wait.
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Cycle(kMiB, taker) == block);
}

TEST_CASE("A thread that exits records the fence that another thread's free has left it", "[no wait]") {
  const Cache cache(EACH_KIND);
  const Stream taker;
  void* block = nullptr;
  REQUIRE(OnAnotherThread([&] {
            static_cast<void>(cache.TryAllocate(&block, kMiB, cudaStreamPerThread));
            return FreeOnAnotherThread(cache, block);
          }) == 0);
  REQUIRE_CUDA(cudaDeviceSynchronize());
  const Barriers barriers;
  CHECK(cache.Cycle(kMiB, taker) == block);
  CHECK(barriers.Count() == 0);
}

TEST_CASE("A block that a thread allocates as it exits is not covered by its last fence", "[reuse]") {
  const Cache cache(EACH_KIND);
  const Stream taker;
  void* early = nullptr;
  void* late = nullptr;
  std::optional<Gate> gate;
  REQUIRE_CUDA(OnAnotherThread([&] {
    thread_local const AtExit last{[&] {
      if (cache.TryAllocate(&late, kMiB, cudaStreamPerThread) == cudaSuccess) gate.emplace(cudaStreamPerThread);
    }};
    return cache.TryAllocate(&early, 256, cudaStreamPerThread);
  }));
  REQUIRE(gate);
  cache.Free(late);
  cache.Free(early);
  CHECK_FALSE(cache.Offers(late, kMiB, taker));
  gate->Open();
  CHECK(BecomesEmpty(*cache));
}

TEST_CASE("A bin stays in order when a block's owner exits in the middle of another thread's free", "[per-thread]") {
  const Cache cache(Kind::kDevice);
  std::promise<void*> handed_on;
  std::promise<void> may_exit;
  std::thread owner([&] {
    void* kept = nullptr;
    thread_local AtExit last;
    void* block = nullptr;
    static_cast<void>(cache.TryAllocate(&kept, 256, cudaStreamPerThread));
    static_cast<void>(cache.TryAllocate(&block, 256, cudaStreamPerThread));
    last.action = [&cache, kept] { static_cast<void>(cache.TryFree(kept)); };
    handed_on.set_value(block);
    may_exit.get_future().wait();
  });
  const Calls calls(Calls::Once("cudaStreamQuery", [&] {
    may_exit.set_value();
    owner.join();
  }));
  cache.Free(handed_on.get_future().get());
  CHECK(cache->cached_blocks.size() == 2);
  CHECK(PoolOf(*cache)->Validate() == nullptr);
}

TEST_CASE("The blocks of threads that leave no last fence do not pile up", "[footprint]") {
  const Cache cache(EACH_KIND);
  for (int task = 0; task < 50; ++task) {
    void* block = nullptr;
    REQUIRE_CUDA(OnAnotherThread([&] {
      thread_local const AtExit last{[&cache] {
        void* late = nullptr;
        if (cache.TryAllocate(&late, 256, cudaStreamPerThread) == cudaSuccess) static_cast<void>(cache.TryFree(late));
      }};
      return cache.TryAllocate(&block, kMiB, cudaStreamPerThread);
    }));
    cache.Free(block);
    REQUIRE_CUDA(cudaDeviceSynchronize());
  }
  CHECK(cache.Statistics().reserved_bytes < 4 * kMiB);
}

TEST_CASE("A thread's own free in a capture never leads to a barrier", "[no wait]") {
  const Cache cache(Kind::kDevice);
  const Stream other;
  const Barriers barriers;
  void* block = cache.Allocate(kMiB, cudaStreamPerThread);
  Capture capture(cudaStreamPerThread);
  cache.Free(block);
  Discard(capture);
  REQUIRE(GraphsLetGo(cache));
  CHECK(cache.Cycle(kMiB, other) != block);
  CHECK(barriers.Count() == 0);
}

TEST_CASE("Another thread's per-thread block is fenced by its owner's next call, with no barrier", "[no wait]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Barriers barriers;
  void* block = cache.Allocate(kMiB, cudaStreamPerThread);
  void* small = cache.Cycle(256, cudaStreamPerThread);
  REQUIRE_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
  Gate gate(cudaStreamPerThread);
  CHECK(FreeOnAnotherThread(cache, block) == 0);
  CHECK(cache.Statistics().pending_bytes == kMiB);
  CHECK(cache.Allocate(256, cudaStreamPerThread) == small);
  CHECK(cache.Statistics().pending_bytes == kMiB);
  gate.Open();
  REQUIRE_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
  CHECK(cache.Statistics().pending_bytes == 0);
  CHECK(barriers.Count() == 0);
  cache.Free(small);
}

TEST_CASE("The block of an owner that has exited is safe, and comes back", "[no wait]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  const Stream taker;
  void* block = nullptr;
  std::optional<Gate> gate;
  // The simulator, like the driver, lets a thread exit with work queued on its stream.
  REQUIRE_CUDA(OnAnotherThread([&] {
    const cudaError_t error = cache.TryAllocate(&block, kMiB, cudaStreamPerThread);
    gate.emplace(cudaStreamPerThread);
    return error;
  }));
  cache.Free(block);
  if (GENERATE(false, true)) {
    CHECK(runtime_test::WaitsFor(*gate, [&] { return cache->FreeAllCached(); }));
    CHECK(cache.Statistics().reserved_bytes == 0);
    return;
  }
  for (int round = 0; round < 2; ++round) CHECK_FALSE(OffersPartOf(cache, {block, kMiB}, kMiB, taker));
  gate->Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Statistics().pending_bytes == 0);
}

TEST_CASE("A block that is freed just before its owner exits needs no growth to come back", "[no wait]") {
  const Cache cache(EACH_KIND);
  const Stream taker;
  void* block = nullptr;
  REQUIRE(OnAnotherThread([&] {
    return cache.TryAllocate(&block, kMiB, cudaStreamPerThread) == cudaSuccess &&
           FreeOnAnotherThread(cache, block) == 0;
  }));
  REQUIRE(Eventually([&] { return cache.Statistics().pending_bytes == 0; }));
  CHECK(cache.Cycle(kMiB, taker) == block);
}

TEST_CASE("Threads that each hand on one per-thread block and exit stop taking memory", "[no wait][footprint]") {
  const Cache cache(EACH_KIND, BINS_AND_HEAP);
  std::size_t warm = 0;
  for (int task = 0; task < 500; ++task) {
    if (task == 50) warm = cache.Statistics().reserved_bytes;
    void* block = nullptr;
    REQUIRE_CUDA(OnAnotherThread([&] { return cache.TryAllocate(&block, 2 * kMiB, cudaStreamPerThread); }));
    cache.Free(block);
    REQUIRE_CUDA(cudaDeviceSynchronize());
  }
  CHECK(cache.Statistics().reserved_bytes == warm);
}

}  // namespace allocator_test
