// compat/alpaka.hpp, on the double of alpaka in double/.
#include "caching_allocator/compat/alpaka.hpp"

#include <algorithm>
#include <atomic>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/allocator/fixtures.hpp"
#include "tests/runtime/context_fixtures.hpp"

namespace alpaka_test {

using alpaka::DevCpu;
using alpaka::DevCudaRt;
using Catch::Matchers::ContainsSubstring;
using harness::Gate;
using Queue = alpaka::QueueCudaRtNonBlocking;

// The fields that CMSSW's has.
struct Config {
  unsigned binGrowth = 2;
  unsigned minBin = 8;
  unsigned maxBin = 20;
  std::size_t maxCachedBytes = 0;
  double maxCachedFraction = 0;
  bool fillAllocations = false;
  bool fillReallocations = false;
  bool fillDeallocations = false;
  bool fillCaches = false;
  std::uint8_t fillAllocationValue = 1;
  std::uint8_t fillReallocationValue = 2;
  std::uint8_t fillDeallocationValue = 3;
  std::uint8_t fillCacheValue = 4;
};

struct Monitor {
  // The device, the block, its bytes, those requested, whether it was a hit, and the queue.
  using Allocation = std::tuple<int, const void*, std::size_t, std::size_t, bool, unsigned long long>;
  using Free = std::tuple<int, const void*, std::size_t, unsigned long long>;
  using Totals = std::tuple<int, std::size_t, std::size_t, std::size_t>;

  static Monitor* Find() noexcept { return installed; }
  static inline std::atomic<Monitor*> installed{nullptr};

  Monitor() { installed = this; }
  ~Monitor() { installed = nullptr; }

  template <typename... Arguments>
  void onAllocate(Arguments... arguments) {
    Note(allocations, arguments...);
  }
  template <typename... Arguments>
  void onFree(Arguments... arguments) {
    Note(frees, arguments...);
  }
  template <typename... Arguments>
  void onUsage(Arguments... arguments) {
    Note(totals, arguments...);
  }

  template <typename Calls, typename... Arguments>
  void Note(Calls& calls, Arguments... arguments) {
    if (in_each_callback) in_each_callback();
    const std::scoped_lock lock(mutex);
    calls.emplace_back(arguments...);
  }

  std::function<void()> in_each_callback;
  std::mutex mutex;  // Guards the three lists.
  std::vector<Allocation> allocations;
  std::vector<Free> frees;
  std::vector<Totals> totals;
};

template <typename TDev, typename TQueue>
struct FrameworkAllocator {};

template <typename TDev, typename TQueue = Queue>
using Allocator = caching_allocator::AlpakaAllocatorOr<FrameworkAllocator, TDev, TQueue, Monitor::Find>;

static_assert(
    std::is_same_v<Allocator<DevCpu, alpaka::QueueCpuBlocking>, FrameworkAllocator<DevCpu, alpaka::QueueCpuBlocking>>);

template <typename Cache, typename TQueue>
void* Cycle(Cache& cache, std::size_t bytes, const TQueue& queue) {
  void* const block = cache.allocate(bytes, queue);
  cache.free(block);
  return block;
}

bool IsFullOf(const void* block, std::size_t bytes, int byte, const Queue& queue) {
  REQUIRE_CUDA(cudaStreamSynchronize(queue.handle));
  std::vector<unsigned char> contents(bytes);
  REQUIRE_CUDA(cudaMemcpy(contents.data(), block, bytes, cudaMemcpyDefault));
  return contents == std::vector<unsigned char>(bytes, static_cast<unsigned char>(byte));
}

// Another thread, which the caller waits for. The time limit only turns a deadlock into a failure.
class Bystander {
 public:
  void RunOnce(std::function<void()> work) {
    if (has_run_.exchange(true)) return;
    done_ = std::async(std::launch::async, std::move(work));
    got_through_ = done_.wait_for(std::chrono::seconds(20)) == std::future_status::ready;
  }

  [[nodiscard]] bool GotThrough() {
    if (done_.valid()) done_.get();
    return got_through_;
  }

 private:
  std::atomic<bool> has_run_{false};
  std::future<void> done_;
  bool got_through_ = false;
};

TEMPLATE_TEST_CASE("An alpaka buffer may outlive its queue, and its free does not wait", "[alpaka]", DevCudaRt,
                   DevCpu) {
  Allocator<TestType> cache(TestType{}, Config{}, true);
  Allocator<DevCpu> second_cache(DevCpu{}, Config{}, false);
  std::optional<Queue> queue(DevCudaRt{});
  const std::weak_ptr<void> stream = queue->m_spQueueImpl;
  const Queue other(DevCudaRt{});
  void* const others = cache.allocate(2000, other);
  void* const block = cache.allocate(1000, *queue);
  Cycle(second_cache, 1000, *queue);

  Gate gate(queue->handle);
  queue.reset();
  bool was_reused = true;
  CHECK(runtime_test::SucceedsBehind(gate, [&] {
    cache.free(block);
    cache.free(others);
    was_reused = Cycle(cache, 1000, other) == block;
    return stream.expired() ? cudaErrorInvalidResourceHandle : cudaSuccess;
  }));
  CHECK_FALSE(was_reused);

  REQUIRE_CUDA(cudaDeviceSynchronize());
  Cycle(cache, 1000, Queue(DevCudaRt{}));
  CHECK(stream.expired());
}

TEST_CASE("A kept queue that a reset has destroyed is never touched again", "[alpaka]") {
  test::SkipUnlessSimulated();  // Only it reports the use of a destroyed stream.
  Allocator<DevCudaRt> cache(DevCudaRt{}, Config{}, true);
  Cycle(cache, 1, Queue(DevCudaRt{}));
  REQUIRE_CUDA(cudaDeviceReset());
  const Queue queue(DevCudaRt{});
  Cycle(cache, 1, queue);
  CHECK(cudaStreamSynchronize(queue.handle) == cudaSuccess);
  CHECK(harness::TakeViolations().empty());
}

TEST_CASE("A live alpaka block alone keeps its queue, and no queue outlives the allocator", "[alpaka]") {
  const std::size_t streams_before = harness::OutstandingResources().streams;
  {
    caching_allocator::AlpakaCachingAllocator<DevCudaRt, Queue> cache(DevCudaRt{}, 2, 8, 20, 0, 0.8, true, false);
    void* const block = cache.allocate(1, Queue(DevCudaRt{}));
    for (int round = 0; round < 50; ++round) {
      Cycle(cache, 1, Queue(DevCudaRt{}));
      REQUIRE_CUDA(cudaDeviceSynchronize());
    }
    CHECK(harness::OutstandingResources().streams == streams_before + 2);
    cache.freeAllCached();
    CHECK(harness::OutstandingResources().streams == streams_before + 1);
    cache.free(block);
  }
  CHECK(harness::OutstandingResources().streams == streams_before);
}

TEMPLATE_TEST_CASE("A queue gets its own pending block only if that is allowed", "[alpaka]", DevCudaRt, DevCpu) {
  const bool allowed = GENERATE(false, true);
  Allocator<TestType> cache(TestType{}, Config{}, allowed);
  const Queue queue(DevCudaRt{});
  const Gate gate(queue.handle);
  const void* const first = Cycle(cache, 1000, queue);
  CHECK((Cycle(cache, 1000, queue) == first) == allowed);
}

TEMPLATE_TEST_CASE("The alpaka allocator counts, caps and flushes as CMS's does", "[alpaka]", DevCudaRt, DevCpu) {
  const auto [cap, fraction, cached] = GENERATE(table<std::size_t, double, std::size_t>(
      {{0, 0, 3072}, {1024, 0, 1024}, {0, 0.5, 2048}, {1024, 0.5, 1024}, {3072, 0.5, 2048}}));
  Allocator<TestType> cache(TestType{0, 4096}, 2, 8, 20, cap, fraction, true, false);
  const Queue queue(DevCudaRt{});
  void* const live = cache.allocate(300, queue);
  for (void* block : {cache.allocate(1000, queue), cache.allocate(1000, queue), cache.allocate(1000, queue)}) {
    cache.free(block);
  }
  const typename Allocator<TestType>::CachedBytes status = cache.cacheStatus();
  CHECK((status.free == cached && status.live == 512 && status.requested == 300));
  cache.freeAllCached();
  CHECK(cache.GetAllocator().GetStatistics().devices.begin()->second.reserved_bytes == 512);
  cache.free(live);
}

TEMPLATE_TEST_CASE("The alpaka allocator throws where CMS's does", "[alpaka]", DevCudaRt, DevCpu) {
  Config config;
  config.fillAllocations = config.fillDeallocations = GENERATE(false, true);
  Allocator<TestType> cache(TestType{}, config, true);
  const Queue queue(DevCudaRt{});
  void* const largest = Cycle(cache, allocator_test::kMiB, queue);
  CHECK_THROWS_WITH(cache.allocate(allocator_test::kMiB + 1, queue), ContainsSubstring("maxBin"));
  CHECK_THROWS_AS(cache.free(largest), std::runtime_error);
  CHECK_THROWS_AS(cache.free(nullptr), std::runtime_error);
  cache.freeAllCached();
  {
    const allocator_test::MemoryLimit limit(0);
    CHECK_THROWS_AS(cache.allocate(1, queue), std::runtime_error);
  }
  void* const block = cache.allocate(1, queue);
  {
    const allocator_test::Calls failing([](const harness::Call& call) {
      return call.name == "cudaEventRecord" || call.name == "cudaMemsetAsync" ? cudaErrorUnknown : cudaSuccess;
    });
    CHECK_NOTHROW(cache.free(block));
    if (config.fillAllocations) CHECK_THROWS_AS(cache.allocate(1, queue), std::runtime_error);
  }
  CHECK(cache.cacheStatus().live == 0);
  CHECK(cudaGetLastError() == cudaSuccess);
  config.binGrowth = 1;
  CHECK_THROWS_WITH(Allocator<TestType>(TestType{}, config, true).allocate(2, queue), ContainsSubstring("bin_growth"));
}

TEMPLATE_TEST_CASE("Each fill option paints the whole block with its own byte", "[alpaka]", DevCudaRt, DevCpu) {
  Config config;
  config.fillAllocations = config.fillDeallocations = true;
  config.fillReallocations = GENERATE(false, true);
  config.fillCaches = GENERATE(false, true);
  Allocator<TestType> cache(TestType{}, config, GENERATE(false, true));
  const Queue queue(DevCudaRt{});
  void* const block = cache.allocate(600, queue);
  CHECK(IsFullOf(block, 1024, config.fillAllocationValue, queue));
  cache.free(block);
  CHECK(IsFullOf(block, 1024, config.fillCaches ? config.fillCacheValue : config.fillDeallocationValue, queue));
  REQUIRE(cache.allocate(700, queue) == block);
  CHECK(IsFullOf(block, 1024, config.fillReallocations ? config.fillReallocationValue : config.fillAllocationValue,
                 queue));

  REQUIRE_CUDA(cache.GetAllocator().SetMaxCachedBytes(0));
  bool was_filled = false;
  const allocator_test::Calls calls([&](const harness::Call& call) {
    if (call.name == "cudaFree" || call.name == "cudaFreeHost") {
      was_filled = was_filled || (call.pointer == block && IsFullOf(block, 1024, config.fillDeallocationValue, queue));
    }
    return cudaSuccess;
  });
  cache.free(block);
  CHECK(was_filled);
}

TEST_CASE("A fill follows its queue, unless the CPU may write the block at once", "[alpaka]") {
  Config config;
  config.fillAllocations = config.fillCaches = true;
  Allocator<DevCpu> cache(DevCpu{}, config, false);
  const Queue queue(DevCudaRt{});
  Cycle(cache, 1024, queue);  // On a GPU the first fill may load a kernel, which would wait for the gate.
  REQUIRE_CUDA(cudaStreamSynchronize(queue.handle));
  const Gate gate(queue.handle);
  auto* const block = static_cast<unsigned char*>(cache.allocate(1024, queue));
  CHECK(block[1023] == config.fillAllocationValue);
  cache.free(block);
  CHECK(block[1023] == config.fillAllocationValue);
}

TEST_CASE("A blocking queue's fill has ended when the call returns", "[alpaka]") {
  Config config;
  config.fillAllocations = true;
  Allocator<DevCudaRt, alpaka::QueueCudaRtBlocking> cache(DevCudaRt{}, config, true);
  const alpaka::QueueCudaRtBlocking queue(DevCudaRt{});
  Gate gate(queue.handle);
  CHECK(runtime_test::WaitsFor(gate, [&] { return Cycle(cache, 1, queue), cudaSuccess; }));
}

TEST_CASE("A fill that waits for its queue holds up no other thread", "[alpaka]") {
  using Blocking = alpaka::QueueCudaRtBlocking;
  Config config;
  (GENERATE(false, true) ? config.fillAllocations : config.fillDeallocations) = true;
  Allocator<DevCudaRt, Blocking> cache(DevCudaRt{}, config, true);
  const Blocking slow(DevCudaRt{});
  const Blocking other(DevCudaRt{});
  Bystander bystander;
  const allocator_test::Calls calls([&](const harness::Call& call) {
    if (call.name == "cudaStreamSynchronize" && call.stream == slow.handle) {
      bystander.RunOnce([&] { Cycle(cache, 1, other); });
    }
    return cudaSuccess;
  });
  Cycle(cache, 1, slow);
  CHECK(bystander.GotThrough());
}

TEST_CASE("Blocks are of the alpaka allocator's device, whichever is current", "[alpaka]") {
  test::SkipUnlessDevices(2);
  Allocator<DevCudaRt> cache(DevCudaRt{1}, Config{}, GENERATE(false, true));
  const Queue queue(DevCudaRt{1});
  REQUIRE_CUDA(cudaSetDevice(0));
  Cycle(cache, 1, queue);
  CHECK(cache.GetAllocator().GetStatistics().devices.at(1).cached_blocks == 1);
  CHECK(runtime_test::CurrentDevice() == 0);
}

TEST_CASE("An alpaka block is of its queue's context, whichever is current", "[alpaka]") {
  runtime_test::SkipUnlessSupported(harness::ContextKind::kCreated);
  const harness::OwnedContext foreign(harness::ContextKind::kCreated);
  Allocator<DevCudaRt> cache(DevCudaRt{}, Config{}, true);
  const Queue queue(DevCudaRt{});
  const void* const block = Cycle(cache, 1, queue);
  const harness::ScopedContext scope(foreign);
  CHECK(Cycle(cache, 1, queue) == block);
  CHECK(harness::CurrentContext() == foreign.Handle());
}

TEST_CASE("A thread with no context frees an alpaka block and drops its queue, and starts no device", "[alpaka]") {
  test::SkipUnlessSimulated();
  REQUIRE_CUDA(cudaDeviceReset());
  const std::size_t streams = harness::OutstandingResources().streams;
  Allocator<DevCudaRt> cache(DevCudaRt{1}, Config{}, true);
  void* const block = cache.allocate(1, Queue(DevCudaRt{1}));
  CHECK(runtime_test::OnAnotherThread([&] {
    cache.free(block);
    cache.freeAllCached();
    return harness::CurrentContext() == nullptr;
  }));
  CHECK(harness::OutstandingResources().streams == streams);
  CHECK_FALSE(harness::IsDeviceStarted(0));
}

TEST_CASE("The monitor hears of each call, on the allocator's own device", "[alpaka]") {
  const int device = harness::CurrentRuntime().devices - 1;
  Allocator<DevCudaRt> cache(DevCudaRt{device}, Config{}, true);
  const Queue queue(DevCudaRt{device});
  const auto id = reinterpret_cast<std::uintptr_t>(queue.m_spQueueImpl.get());
  void* const early = cache.allocate(300, queue);
  const Monitor monitor;
  cache.free(early);
  void* const hit = cache.allocate(400, queue);
  void* const miss = cache.allocate(2000, queue);
  CHECK(monitor.frees == std::vector<Monitor::Free>{{device, early, 512, id}});
  CHECK(monitor.allocations ==
        std::vector<Monitor::Allocation>{{device, hit, 512, 400, true, id}, {device, miss, 2048, 2000, false, id}});
  CHECK(monitor.totals ==
        std::vector<Monitor::Totals>{{device, 0, 512, 0}, {device, 512, 0, 400}, {device, 2560, 0, 2400}});
  cache.free(hit);
  cache.free(miss);
}

// The other form that CMSSW's monitor has had.
struct MonitorWithDevice {
  struct Device {
    int index;
    bool host;
  };

  static MonitorWithDevice* Find() {
    static MonitorWithDevice monitor;
    return &monitor;
  }

  template <typename... Rest>
  void onAllocate(Device device, Rest... /*rest*/) {
    devices.emplace_back(device.index, device.host);
  }
  template <typename... Rest>
  void onFree(Device device, Rest... /*rest*/) {
    onAllocate(device);
  }
  template <typename... Rest>
  void onUsage(Device device, Rest... /*rest*/) {
    onAllocate(device);
  }

  std::vector<std::pair<int, bool>> devices;
};

TEMPLATE_TEST_CASE("A monitor that has a type for devices is told which is the host", "[alpaka]", DevCudaRt, DevCpu) {
  const bool is_host = std::is_same_v<TestType, DevCpu>;
  const int index = is_host ? 0 : harness::CurrentRuntime().devices - 1;
  caching_allocator::AlpakaCachingAllocator<TestType, Queue, MonitorWithDevice::Find> cache(TestType{index}, Config{},
                                                                                            true);
  Cycle(cache, 1, Queue(DevCudaRt{index}));
  CHECK(std::exchange(MonitorWithDevice::Find()->devices, {}) ==
        std::vector<std::pair<int, bool>>(4, {index, is_host}));
}

TEST_CASE("A monitor that throws loses no block and no queue", "[alpaka]") {
  Allocator<DevCudaRt> cache(DevCudaRt{}, Config{}, true);
  std::optional<Queue> queue(DevCudaRt{});
  const std::weak_ptr<void> stream = queue->m_spQueueImpl;
  Monitor monitor;
  monitor.in_each_callback = [calls = 0, throwing = GENERATE(0, 1, 2, 3)]() mutable {
    if (calls++ == throwing) throw std::logic_error("a broken monitor");
  };
  CHECK_NOTHROW(Cycle(cache, 1, *queue));
  CHECK(monitor.allocations.size() + monitor.frees.size() + monitor.totals.size() == 3);
  CHECK(cache.cacheStatus().live == 0);
  queue.reset();
  CHECK_FALSE(stream.expired());  // Or the free could have waited for it.
  cache.freeAllCached();
  CHECK(stream.expired());
}

TEST_CASE("A monitor may allocate and free, and wait for a thread that does", "[alpaka]") {
  Allocator<DevCudaRt> cache(DevCudaRt{}, Config{}, true);
  const Queue queue(DevCudaRt{});
  Monitor monitor;
  Bystander bystander;
  std::atomic<int> calls{0};
  monitor.in_each_callback = [&, busy = GENERATE(0, 1, 2, 3)] {
    if (calls++ != busy) return;
    Cycle(cache, 1000, queue);
    bystander.RunOnce([&] { Cycle(cache, 2000, queue); });
  };
  Cycle(cache, 1, queue);
  CHECK(bystander.GotThrough());
  std::multiset<std::size_t> sizes;
  for (const Monitor::Allocation& allocation : monitor.allocations) sizes.insert(std::get<2>(allocation));
  for (const Monitor::Free& freed : monitor.frees) sizes.insert(std::get<2>(freed));
  CHECK(sizes == std::multiset<std::size_t>{256, 256, 1024, 1024, 2048, 2048});
}

TEST_CASE("The monitor hears of a free before anyone else can have the block", "[alpaka]") {
  Allocator<DevCudaRt> cache(DevCudaRt{}, Config{}, true);
  const Queue queue(DevCudaRt{});
  void* const block = cache.allocate(1, queue);
  Monitor monitor;
  void* next = block;
  monitor.in_each_callback = [&, calls = 0]() mutable {
    if (calls++ == 0) next = Cycle(cache, 1, queue);
  };
  cache.free(block);
  CHECK(next != block);
}

TEST_CASE("Threads share an alpaka allocator while their queues come and go", "[alpaka]") {
  Allocator<DevCudaRt> cache(DevCudaRt{}, Config{}, true);
  std::optional<Monitor> monitor;
  if (GENERATE(false, true)) monitor.emplace();
  std::atomic<void*> passed{cache.allocate(300, Queue(DevCudaRt{}))};
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int round = 0; round < 25; ++round) {
        const Queue queue(DevCudaRt{});
        for (int step = 0; step < 4; ++step) cache.free(passed.exchange(cache.allocate(300, queue)));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  cache.free(passed);
  CHECK(cache.cacheStatus().live == 0);
  if (!monitor) return;
  const auto is_whole = [](const Monitor::Free& freed) { return std::get<2>(freed) == 512; };
  CHECK(std::count_if(monitor->frees.begin(), monitor->frees.end(), is_whole) == 401);
}

}  // namespace alpaka_test
