// What the alpaka allocator tells a framework's monitor.
#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <optional>
#include <set>
#include <stdexcept>
#include <thread>

#include "tests/dropin/alpaka_fixtures.hpp"

namespace alpaka_test {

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
