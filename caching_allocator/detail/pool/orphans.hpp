// The pools of allocators that have ended while a graph still had their blocks.
//
// CUDA reports a graph's end on a thread that may make no CUDA call. So other allocators release those blocks, in calls
// that may wait anyway.
#pragma once

#include <atomic>
#include <memory>
#include <new>
#include <utility>

#include "../base/fork_guard.hpp"
#include "scavenger.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// It has no mutex, since every allocator's end comes here, even in a forked child.
class Orphans {
 public:
  // The other two are parts of the pool.
  static void Add(std::shared_ptr<void> pool, const ForkGuard& fork_guard, Scavenger& scavenger) noexcept {
    if (auto* orphan = new (std::nothrow) Orphan{std::move(pool), fork_guard, scavenger}) Push(orphan);
  }

  // True if a graph of any has ended. Meanwhile other threads see none of them.
  [[gnu::noinline]] static bool ReleaseMemory() noexcept {
    bool released = false;
    for (Orphan* next = Newest().exchange(nullptr); next != nullptr;) {
      std::unique_ptr<Orphan> orphan(std::exchange(next, next->older));
      if (orphan->fork_guard.IsInherited()) continue;
      released = orphan->scavenger.ReleaseMemoryOfEndedGraphs() || released;
      if (orphan->scavenger.GraphsHaveBlocks()) Push(orphan.release());
    }
    return released;
  }

 private:
  struct Orphan {
    std::shared_ptr<void> pool;
    const ForkGuard& fork_guard;
    Scavenger& scavenger;
    Orphan* older = nullptr;
  };

  // Each shared library has its own list, since a pool needs the code of the library that made it.
  [[gnu::visibility("hidden")]] static std::atomic<Orphan*>& Newest() {
    static std::atomic<Orphan*> newest{nullptr};
    return newest;
  }

  static void Push(Orphan* orphan) {
    orphan->older = Newest().load();
    while (!Newest().compare_exchange_weak(orphan->older, orphan)) {
    }
  }
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
