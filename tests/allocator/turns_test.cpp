// Threads that are short of memory take turns, and hold up no other thread.
#include <future>

#include "tests/allocator/callback_fixtures.hpp"

namespace allocator_test {
namespace {

// Only gives a wrong allocator the time to show it. A right one passes however long a wait takes.
constexpr std::chrono::milliseconds kTimeToGoWrong{100};

// An allocation on a thread of its own, which stands still before its first CUDA call of one name.
class HeldAllocation {
 public:
  HeldAllocation(const Cache& cache, std::size_t bytes, cudaStream_t stream, std::string_view call)
      : result_(std::async(std::launch::async, [this, &cache, bytes, stream, call] {
          const Calls calls(Calls::Once(call, [this] {
            arrived_.set_value();
            go_on_.get_future().wait();
          }));
          return cache.TryAllocate(&block, bytes, stream);
        })) {
    arrived_.get_future().wait();
  }

  void GoOn() { go_on_.set_value(); }
  void LetItOvertake() { result_.wait_for(kTimeToGoWrong); }
  cudaError_t Result() { return result_.get(); }

  void* block = nullptr;

 private:
  std::promise<void> arrived_;
  std::promise<void> go_on_;
  std::future<cudaError_t> result_;
};

// The first call of an allocation that the driver has refused.
constexpr std::string_view kOnceRefused = "cudaMemGetInfo";

}  // namespace

TEST_CASE("The thread that ran out of memory first is served first", "[limits]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  const MemoryLimit limit(4 * kMiB);
  FreeAll(cache, AllocateMany(cache, 4, kMiB, stream));
  HeldAllocation first(cache, 4 * kMiB, stream, kOnceRefused);
  HeldAllocation second(cache, 2 * kMiB, stream, kOnceRefused);
  second.GoOn();
  second.LetItOvertake();
  first.GoOn();
  CHECK(first.Result() == cudaSuccess);
  CHECK(second.Result() == cudaErrorMemoryAllocation);
  FreeAll(cache, {first.block, second.block});
}

TEST_CASE("One flush serves all the threads that were waiting for memory", "[limits]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  const MemoryLimit limit(4 * kMiB);
  FreeAll(cache, AllocateMany(cache, 4, kMiB, stream));
  HeldAllocation first(cache, 2 * kMiB, stream, kOnceRefused);
  HeldAllocation second(cache, 2 * kMiB, stream, kOnceRefused);
  second.GoOn();
  first.GoOn();
  CHECK(first.Result() == cudaSuccess);
  CHECK(second.Result() == cudaSuccess);
  CHECK(cache.Statistics().out_of_memory_retries == 1);
  FreeAll(cache, {first.block, second.block});
}

TEST_CASE("A request that the driver refuses takes no other thread's room under the hard limit", "[limits]") {
  Options options = BINS_AND_HEAP;
  options.segments = options.heap;
  options.max_total_bytes = 66 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  void* first = cache.Allocate(kKiB, stream);
  const MemoryLimit limit(32 * kMiB);
  HeldAllocation refused(cache, 64 * kMiB, stream, "cudaMalloc");
  void* small = nullptr;
  auto allocation = std::async(std::launch::async, [&] { return cache.TryAllocate(&small, 4 * kMiB, stream); });
  allocation.wait_for(kTimeToGoWrong);
  refused.GoOn();
  CHECK(refused.Result() == cudaErrorMemoryAllocation);
  CHECK(allocation.get() == cudaSuccess);
  FreeAll(cache, {first, small});
}

TEST_CASE("A request that the driver refuses takes no room that another allocator has just made",
          "[limits][neighbours]") {
  Options options = UncappedOptions();
  options.max_total_bytes = 130 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Cache hoarder(Kind::kDevice);
  const Stream stream;
  const MemoryLimit limit(80 * kMiB);
  hoarder.Cycle(64 * kMiB, stream);
  HeldAllocation needy(cache, 32 * kMiB, stream, "cudaFree");
  HeldAllocation refused(cache, 128 * kMiB, stream, "cudaMalloc");
  needy.GoOn();
  needy.LetItOvertake();
  refused.GoOn();
  CHECK(refused.Result() == cudaErrorMemoryAllocation);
  REQUIRE_CUDA(needy.Result());
  cache.Free(needy.block);
}

TEST_CASE("An allocation that releases a segment to make room holds up no request that fits", "[no wait]") {
  const Mapping mapping(harness::MappingSupport::kNone);
  Options options = HeapOptions();
  options.max_total_bytes = 128 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  cache.Cycle(64 * kMiB, stream);
  stream.Synchronize();
  HeldAllocation large(cache, 96 * kMiB, stream, "cudaFree");
  void* small = nullptr;
  auto allocation = std::async(std::launch::async, [&] { return cache.TryAllocate(&small, kKiB, stream); });
  CHECK(allocation.wait_for(runtime_test::kPatience) == std::future_status::ready);
  large.GoOn();
  CHECK(allocation.get() == cudaSuccess);
  CHECK(large.Result() == cudaSuccess);
  FreeAll(cache, {small, large.block});
}

TEST_CASE("A sweep cannot hide blocks from a flush that is under way", "[limits]") {
  const Cache cache(Kind::kDevice);
  const Stream first;
  const Stream second;
  const Stream busy;
  FreeAll(cache, {cache.Allocate(kKiB, first), cache.Allocate(kKiB, second)});
  REQUIRE_CUDA(cudaDeviceSynchronize());
  std::vector<void*> live(200);  // Enough misses for the sweeps to find both streams quiet.
  {
    const Calls calls(Calls::Once("cudaFree", [&] {
      OnAnotherThread([&] {
        for (void*& block : live) static_cast<void>(cache.TryAllocate(&block, 256, busy));
      });
    }));
    REQUIRE_CUDA(cache->FreeAllCached());
  }
  CHECK(cache.Bytes().live == live.size() * 256);
  CHECK(cache.Bytes().free == 0);
  FreeAll(cache, live);
}

TEST_CASE("A flush releases a cached block that another thread's search defers meanwhile", "[limits]") {
  const Cache cache(Kind::kDevice);
  const Stream captured;
  const Stream searching;
  cache.Cycle(kKiB, searching);  // The oldest block, whose release lets the other thread in.
  void* stranded = cache.Allocate(kMiB, captured);
  Capture capture(captured);
  cache.Free(stranded);
  Discard(capture);
  REQUIRE(GraphsLetGo(cache));
  void* first = cache.Allocate(kMiB, searching);  // It gives up on the fence that the captured stream owes.
  REQUIRE(cache.Bytes().free == kKiB + kMiB);
  void* second = nullptr;
  std::size_t deferred = 0;
  {
    const Calls calls(Calls::Once("cudaFree", [&] {
      OnAnotherThread([&] {
        static_cast<void>(cache.TryAllocate(&second, kMiB, searching));
        deferred = cache.Statistics().held_bytes;
      });
    }));
    REQUIRE_CUDA(cache->FreeAllCached());
  }
  CHECK(deferred == kMiB);
  CHECK(cache.Statistics().reserved_bytes == 2 * kMiB);
  FreeAll(cache, {first, second});
}

TEST_CASE("A flush holds up no allocation that the driver can serve with the least page", "[no wait]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const Stream gated;
  const Stream other;
  void* block = cache.Allocate(256 * kMiB, gated);
  const MemoryLimit limit(4 * kMiB);  // Less than the heap's usual step.
  Gate gate(gated);
  cache.Free(block);
  std::promise<void> waiting;
  auto flush = std::async(std::launch::async, [&] {
    const Calls calls(Calls::Once("cudaEventSynchronize", [&] { waiting.set_value(); }));
    return cache->FreeAllCached();
  });
  waiting.get_future().wait();
  CHECK(runtime_test::SucceedsBehind(gate, [&] { return cache.TryAllocate(&block, 2 * kMiB, other); }));
  CHECK(flush.get() == cudaSuccess);
  cache.Free(block);
}

TEST_CASE("A flush waits for one that an observer has begun", "[observer]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  cache.Cycle(kMiB, stream);
  const auto observer = std::make_shared<AtNextReserve>();
  REQUIRE_CUDA(cache->AddObserver(observer));
  observer->action = [&] { static_cast<void>(cache->FreeAllCached()); };
  HeldAllocation observed(cache, kKiB, stream, "cudaFree");
  auto reserved = std::async(std::launch::async, [&] {
    static_cast<void>(cache->FreeAllCached());
    return cache.Statistics().reserved_bytes;
  });
  reserved.wait_for(kTimeToGoWrong);
  observed.GoOn();
  CHECK(reserved.get() == kKiB);
  CHECK(observed.Result() == cudaSuccess);
  cache.Free(observed.block);
}

TEST_CASE("A heap's free does not wait for another thread's flush on account of the surplus", "[no wait]") {
  Options options = HeapOptions();
  options.max_cached_bytes = 32 * kMiB;
  const Cache cache(Kind::kDevice, options);
  const Stream gated;
  const Stream other;
  void* over_cap = cache.Allocate(64 * kMiB, other);
  void* cached = cache.Allocate(kMiB, gated);
  Gate gate(gated);
  cache.Cycle(24 * kMiB, gated);
  void* inherits_fence = cache.Allocate(24 * kMiB, gated);
  cache.Free(cached);
  std::promise<void> waiting;
  auto flush = std::async(std::launch::async, [&] {
    const Calls calls(Calls::Once("cudaEventSynchronize", [&] { waiting.set_value(); }));
    return cache->SetMaxCachedBytes(0);
  });
  waiting.get_future().wait();
  REQUIRE_CUDA(cache->FreeIdle(inherits_fence));
  CHECK(cache.Statistics().held_bytes == 24 * kMiB);
  CHECK(runtime_test::SucceedsBehind(gate, [&] { return cache.TryFree(over_cap); }));
  CHECK(flush.get() == cudaSuccess);
}

TEST_CASE("The room of a deferred block that has died serves an allocation with no flush", "[limits]") {
  test::SkipUnlessSimulated();
  Options options = HeapOptions();
  options.max_total_bytes = 64 * kMiB;
  const Cache cache(Kind::kPinned, options);
  const Stream user;
  cache.Cycle(kKiB, user);
  {
    const OnDevice home(1);
    Stream stream;
    REQUIRE_CUDA(cache->AttachStream(stream));
    void* block = cache.Allocate(48 * kMiB, stream);
    REQUIRE_CUDA(cache->DetachStream(stream));
    cache.Free(block);
    REQUIRE(cache.Statistics().held_bytes == 48 * kMiB);
    stream.Release();
    REQUIRE_CUDA(cudaDeviceReset());
  }
  cache.Cycle(48 * kMiB, user);
  CHECK(cache.Statistics().out_of_memory_retries == 0);
}

}  // namespace allocator_test
