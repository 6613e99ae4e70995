// What the tests of compat/alpaka.hpp share. They run on the double of alpaka in double/.
#pragma once

#include <atomic>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "caching_allocator/compat/alpaka.hpp"
#include "tests/allocator/fixtures.hpp"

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

}  // namespace alpaka_test
