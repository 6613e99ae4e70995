// Watching an allocator: observers, peaks and JSON.
#include <future>
#include <stdexcept>

#include "caching_allocator/nvtx_observer.hpp"
#include "tests/allocator/graph_fixtures.hpp"

namespace allocator_test {
namespace {

using caching_allocator::BlockEvent;
using caching_allocator::DriverEvent;
using caching_allocator::FailureEvent;

// Keeps the memory that it has been told of, as a program does that registers it with MPI.
class Registry : public caching_allocator::Observer {
 public:
  void OnReserve(const DriverEvent& memory) override {
    CHECK(ranges.emplace(memory.pointer, memory.bytes).second);
    if (on_driver_event) on_driver_event();
  }

  void OnRelease(const DriverEvent& memory) override {
    CHECK(ranges[memory.pointer] == memory.bytes);
    CHECK(runtime_test::AttributesOf(memory.pointer).type != cudaMemoryTypeUnregistered);
    ranges.erase(memory.pointer);
    if (on_driver_event) on_driver_event();
  }

  void OnAllocate(const BlockEvent& block) override { allocated.push_back(block); }
  void OnFree(const BlockEvent& block) override { freed.push_back(block); }
  bool OnOutOfMemory(const FailureEvent& /*request*/) override { return make_room && make_room(); }
  void OnFailure(const FailureEvent& request) override { failed.push_back(request); }

  [[nodiscard]] std::size_t Bytes() const {
    std::size_t bytes = 0;
    for (const auto& range : ranges) bytes += range.second;
    return bytes;
  }

  std::map<void*, std::size_t> ranges;
  std::vector<BlockEvent> allocated;
  std::vector<BlockEvent> freed;
  std::vector<FailureEvent> failed;
  std::function<void()> on_driver_event;
  std::function<bool()> make_room;
};

std::shared_ptr<Registry> Watch(const Cache& cache) {
  auto registry = std::make_shared<Registry>();
  REQUIRE_CUDA(cache->AddObserver(registry));
  return registry;
}

Options LimitedTo(std::size_t bytes, Options options) {
  options.max_total_bytes = bytes;
  return options;
}

}  // namespace

TEST_CASE("An observer sees each allocate and free until it is removed", "[observer]") {
  const Kind kind = EACH_KIND;
  const Cache cache(kind);
  const Stream stream;
  const std::shared_ptr<Registry> registry = Watch(cache);
  REQUIRE_CUDA(cache->AddObserver(std::make_shared<caching_allocator::NvtxObserver>()));
  void* block = cache.Cycle(300, stream);
  REQUIRE_CUDA(cache->FreeIdle(cache.Allocate(256, stream)));
  REQUIRE(registry->allocated.size() == 2);
  REQUIRE(registry->freed.size() == 2);
  for (const BlockEvent& event : {registry->allocated[0], registry->freed[0]}) {
    CHECK(std::string(NameOf(event.memory)) == (kind == Kind::kDevice ? "device" : "pinned"));
    CHECK((event.pointer == block && event.requested_bytes == 300 && event.bytes == 512));
    CHECK((event.device == 0 && event.stream == stream));
  }
  REQUIRE_CUDA(cache->RemoveObserver(*registry));
  cache.Cycle(256, stream);
  CHECK(registry->allocated.size() == 2);
  CHECK(registry.use_count() == 1);
  CHECK(cache->RemoveObserver(*registry) == cudaErrorInvalidValue);
  CHECK(cache->AddObserver(nullptr) == cudaErrorInvalidValue);
}

TEST_CASE("An observer that does not watch blocks hears of all but those", "[observer]") {
  struct DriverRegistry : Registry {
    [[nodiscard]] bool WatchesBlocks() const noexcept override { return false; }
  };
  const Cache cache(Kind::kDevice, LimitedTo(kMiB, Options()));
  const Stream stream;
  const auto registry = std::make_shared<DriverRegistry>();
  REQUIRE_CUDA(cache->AddObserver(registry));
  if (GENERATE(false, true)) Watch(cache);
  int asked = 0;
  registry->make_room = [&asked] { return ++asked == 0; };
  cache.Cycle(512, stream);
  CHECK(registry->Bytes() == 512);
  void* block = nullptr;
  CHECK(cache.TryAllocate(&block, 2 * kMiB, stream) == cudaErrorMemoryAllocation);
  static_cast<void>(cudaGetLastError());
  CHECK((asked == 1 && registry->failed.size() == 1));
  CHECK((registry->allocated.empty() && registry->freed.empty()));
}

TEST_CASE("An observer knows exactly the memory that is reserved, up to the allocator's end", "[observer]") {
  const Stream stream;
  std::optional<Cache> cache(std::in_place, EACH_KIND, GENERATE(Options(), HeapOptions()));
  const std::shared_ptr<Registry> registry = Watch(*cache);
  for (const std::size_t bytes : {std::size_t{256}, 3 * kMiB, 70 * kMiB, kMiB}) {
    cache->Cycle(bytes, stream);
    CHECK(registry->Bytes() == cache->Statistics().reserved_bytes);
  }
  {
    const Calls calls([](const harness::Call& call) {
      return call.name == "cudaFree" || call.name == "cudaFreeHost" || call.name == "cuMemUnmap" ? cudaErrorUnknown
                                                                                                 : cudaSuccess;
    });
    CHECK((*cache)->FreeAllCached() == cudaErrorUnknown);
    static_cast<void>(cudaGetLastError());
  }
  CHECK(registry->Bytes() == cache->Statistics().reserved_bytes);
  CHECK(registry->Bytes() != 0);
  cache.reset();
  CHECK(registry->ranges.empty());
}

TEST_CASE("No lock is held while an observer hears of the driver's memory", "[observer]") {
  const Cache cache(EACH_KIND, LimitedTo(8 * kMiB, BINS_AND_HEAP));
  const Stream stream;
  class Reentrant : public caching_allocator::Observer {
   public:
    explicit Reentrant(const Cache& watched) : cache_(watched) {}
    void OnReserve(const DriverEvent& /*memory*/) override { Reenter(); }
    void OnRelease(const DriverEvent& /*memory*/) override { Reenter(); }
    std::vector<std::future<cudaError_t>> calls;
    bool was_blocked = false;

   private:
    void Reenter() {
      if (std::this_thread::get_id() != thread_ || was_blocked) return;
      calls.push_back(std::async(std::launch::async, [this] { return cache_->Trim(kMiB * kMiB); }));
      was_blocked = calls.back().wait_for(runtime_test::kPatience) != std::future_status::ready;
    }
    const Cache& cache_;
    const std::thread::id thread_ = std::this_thread::get_id();
  };
  const auto observer = std::make_shared<Reentrant>(cache);
  REQUIRE_CUDA(cache->AddObserver(observer));
  cache.Cycle(256, stream);
  cache.Cycle(8 * kMiB, stream);  // Out of memory, so it flushes.
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(observer->calls.size() >= 4);
  CHECK_FALSE(observer->was_blocked);
  REQUIRE_CUDA(cache->RemoveObserver(*observer));
}

TEST_CASE("Out of memory, an allocation waits for memory that an observer is being told of", "[observer]") {
  const Cache cache(EACH_KIND, LimitedTo(4 * kMiB, BINS_AND_HEAP));
  const Stream stream;
  class Lingering : public caching_allocator::Observer {
   public:
    void OnRelease(const DriverEvent& /*memory*/) override {
      if (action) std::exchange(action, nullptr)();
    }
    std::function<void()> action;
  };
  const auto observer = std::make_shared<Lingering>();
  REQUIRE_CUDA(cache->AddObserver(observer));
  cache.Cycle(4 * kMiB, stream);
  void* block = nullptr;
  std::future<cudaError_t> allocated;
  observer->action = [&] {
    allocated = std::async(std::launch::async, [&] { return cache.TryAllocate(&block, 4 * kMiB, stream); });
    Eventually([&] { return cache.Statistics().out_of_memory_retries != 0; });
  };
  REQUIRE_CUDA(cache->FreeAllCached());
  REQUIRE_CUDA(allocated.get());
  cache.Free(block);
}

TEST_CASE("Out of memory, an allocation follows a long flush that an observer keeps interrupting", "[observer]") {
  Options options = LimitedTo(64 * kMiB, UncappedOptions());
  options.max_cached_bytes = 0;
  const Cache cache(Kind::kDevice, options);
  const Stream stream;
  for (void* block : AllocateMany(cache, 64, kMiB, stream)) REQUIRE_CUDA(cache->FreeIdle(block));
  // Each release stands still until the allocation has tried once more.
  class Stepping : public caching_allocator::Observer {
   public:
    explicit Stepping(const Cache& watched) : cache_(watched) {}
    void OnRelease(const DriverEvent& /*memory*/) override {
      const std::uint64_t retries = cache_.Statistics().out_of_memory_retries;
      if (!allocated.valid()) allocated = std::async(std::launch::async, allocate);
      Eventually([&] {
        return cache_.Statistics().out_of_memory_retries != retries ||
               allocated.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready || ++turns_ % 10 == 0;
      });
    }
    std::function<cudaError_t()> allocate;
    std::future<cudaError_t> allocated;

   private:
    const Cache& cache_;
    int turns_ = 0;
  };
  const auto observer = std::make_shared<Stepping>(cache);
  void* block = nullptr;
  observer->allocate = [&] { return cache.TryAllocate(&block, 32 * kMiB, stream); };
  REQUIRE_CUDA(cache->AddObserver(observer));
  REQUIRE_CUDA(cache->FreeAllCached());
  REQUIRE_CUDA(observer->allocated.get());
  REQUIRE_CUDA(cache->RemoveObserver(*observer));
  cache.Free(block);
}

TEST_CASE("An observer hears of a block's death before its address is used again", "[observer]") {
  test::SkipUnlessSimulated();
  const Cache cache(Kind::kPinned);
  struct Order : caching_allocator::Observer {
    void OnReserve(const DriverEvent& /*memory*/) override { events += '+'; }
    void OnRelease(const DriverEvent& /*memory*/) override { events += '-'; }
    std::string events;
  };
  const auto order = std::make_shared<Order>();
  REQUIRE_CUDA(cache->AddObserver(order));
  void* first = cache.Allocate(256, nullptr);
  {
    const OnDevice other(1);
    cache.Allocate(256, nullptr);
    REQUIRE_CUDA(cudaDeviceReset());
  }
  cache.Cycle(256, nullptr);
  CHECK(order->events == "++-+");
  cache.Free(first);
}

TEST_CASE("An observer may free something and ask for a retry", "[observer]") {
  const bool by_driver = GENERATE(false, true);
  const Cache cache(EACH_KIND, LimitedTo(by_driver ? kMiB * kMiB : 8 * kMiB, BINS_AND_HEAP));
  const Stream stream;
  const std::shared_ptr<Registry> registry = Watch(cache);
  const MemoryLimit limit(by_driver ? 8 * kMiB : kMiB * kMiB);
  std::vector<void*> spare = AllocateMany(cache, 2, 4 * kMiB, stream);
  registry->make_room = [&] {
    if (spare.empty()) return false;
    cache.Free(spare.back());
    spare.pop_back();
    return true;
  };
  void* block = cache.Allocate(8 * kMiB, stream);
  CHECK(spare.empty());
  CHECK(registry->failed.empty());
  CHECK(cudaGetLastError() == cudaSuccess);

  void* refused = nullptr;
  CHECK(cache.TryAllocate(&refused, 4 * kMiB, stream) == cudaErrorMemoryAllocation);
  static_cast<void>(cudaGetLastError());
  REQUIRE(registry->failed.size() == 1);
  CHECK((registry->failed[0].requested_bytes == 4 * kMiB && registry->failed[0].error == cudaErrorMemoryAllocation));
  cache.Free(block);
}

TEST_CASE("An observer that throws is logged, and loses nothing", "[observer]") {
  int lines = 0;
  Options options;
  options.log = [&lines](const char* /*line*/) { ++lines; };
  const Cache cache(EACH_KIND, options);
  Watch(cache)->on_driver_event = [] { throw std::runtime_error("broken"); };
  cache.Cycle(256, nullptr);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(lines == 2);
}

TEST_CASE("Peaks are of all streams together, and can be reset", "[observer]") {
  Options options = UncappedOptions();
  options.track_peaks = GENERATE(false, true);
  const auto tracked = [&](std::size_t peak) { return options.track_peaks ? peak : caching_allocator::kNotTracked; };
  const Cache cache(EACH_KIND, options);
  const Stream first;
  const Stream second;
  void* kept = cache.Allocate(300, first);
  REQUIRE_CUDA(cache->FreeAsync(cache.Allocate(1000, second), first));
  cache.Cycle(600, second);
  CHECK(cache.Statistics().peak_live_bytes == tracked(1536));
  CHECK(cache.Statistics().peak_requested_bytes == tracked(1300));
  REQUIRE_CUDA(cache->FreeAllCached());
  cache->ResetPeaks();
  CHECK(cache.Statistics().peak_live_bytes == tracked(512));
  CHECK(cache.Statistics().peak_requested_bytes == tracked(300));
  CHECK(cache.Statistics().peak_reserved_bytes == 512);
  cache.Free(kept);
}

}  // namespace allocator_test
