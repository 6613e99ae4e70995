// The pools of allocators that have ended while a graph still had their blocks.
//
// CUDA reports a graph's end on a thread that may make no CUDA call. So other allocators release those blocks, in calls
// that may wait anyway.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "../base/lifetimes.hpp"
#include "scavenger.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Each shared library has its own, since a pool needs the code of the library that made it.
// Only AwaitMemory waits for the mutex: every allocator's end comes here, even in a forked child.
template <typename = void>
class [[gnu::visibility("hidden")]] Orphans {
 public:
  // Keeps the pool if graphs have its blocks, even if it is listed already. The guard and the scavenger are its own.
  static void AdoptIfNeeded(std::shared_ptr<void> pool, const ForkGuard& fork_guard, Scavenger<>& scavenger) noexcept {
    if (!scavenger.GraphsHaveBlocks()) return;
    if (auto* orphan = new (std::nothrow) Orphan{std::move(pool), fork_guard, scavenger}) Push(orphan);
  }

  // Of the graphs that have ended, unless another thread is at it.
  [[gnu::noinline]] static void ReleaseMemory() noexcept {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) ReleaseMemoryOfEnded();
  }

  [[nodiscard]] static std::uint64_t Releases() { return releases_.load(); }

  // Waits for another thread that is releasing. Then, if `could_help` accepts the bytes that graphs keep on that
  // device, it waits for those graphs as Scavenger::AwaitGraphs does, and returns true.
  template <typename CouldHelp>
  [[gnu::cold]] static bool AwaitMemory(int device, CouldHelp could_help) {
    const std::scoped_lock lock(mutex_);
    if (!could_help(BytesKeptByGraphs(device))) return false;
    ForEach([device](Scavenger<>& scavenger) {
      if (scavenger.BytesKeptByGraphs(device) != 0) scavenger.DrainContextsOf(device);
    });
    PollUntil(After(Scavenger<>::kGraphPatience), [device] {
      ReleaseMemoryOfEnded();
      return BytesKeptByGraphs(device) == 0;
    });
    return true;
  }

 private:
  struct Orphan {
    std::shared_ptr<void> pool;
    const ForkGuard& fork_guard;
    Scavenger<>& scavenger;
    Orphan* older = nullptr;
  };

  static std::size_t BytesKeptByGraphs(int device) {
    std::size_t bytes = 0;
    ForEach([&](const Scavenger<>& scavenger) { bytes += scavenger.BytesKeptByGraphs(device); });
    return bytes;
  }

  [[gnu::cold]] static void ReleaseMemoryOfEnded() {
    ForEach([](Scavenger<>& scavenger) { releases_ += scavenger.ReleaseMemoryOfEndedGraphs() ? 1 : 0; });
  }

  // It also ends the pools that no graph needs any more.
  template <typename Visit>
  [[gnu::cold]] static void ForEach(Visit visit) {
    for (Orphan* next = newest_.exchange(nullptr); next != nullptr;) {
      std::unique_ptr<Orphan> orphan(std::exchange(next, next->older));
      if (orphan->fork_guard.IsInherited()) continue;
      visit(orphan->scavenger);
      if (orphan->scavenger.GraphsHaveBlocks()) Push(orphan.release());
    }
  }

  static void Push(Orphan* orphan) {
    orphan->older = newest_.load();
    while (!newest_.compare_exchange_weak(orphan->older, orphan)) {
    }
  }

  // Held while orphans are off the list. A pool's end destroys its Options::log, which may own another allocator.
  inline static std::recursive_mutex mutex_;
  inline static std::atomic<Orphan*> newest_{nullptr};
  inline static std::atomic<std::uint64_t> releases_{0};  // Written under mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
