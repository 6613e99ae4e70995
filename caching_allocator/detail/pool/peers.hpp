// The pools of the process. One that has run out of memory has the others make room, and one may free another's block.
//
// The second is for programs that were written for CUB, which passes a pointer that it does not know to cudaFree.
// Programs with an allocator on each thread rely on that, even once the block's own allocator has been destroyed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "../base/lifetimes.hpp"
#include "../base/transit.hpp"
#include "../gpu/graph_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Set before main by the overlay's header. Exported, as the list is, so that all shared libraries have the same.
[[gnu::visibility("default")]] inline std::atomic<bool>& OverlayIsInUse() {
  static std::atomic<bool> in_use{false};
  return in_use;
}

template <typename Pool>
class Peers {
 public:
  // `library` stands for the shared library that has the pool's code. May throw std::bad_alloc.
  void Add(const std::shared_ptr<Pool>& pool, const void* library) {
    const std::scoped_lock lock(mutex_);
    members_.emplace(++added_, Member{pool, library});
  }

  // Visits each pool that the predicate accepts. The predicate runs under the mutex, and the visit with no lock held.
  // A visit is one of that pool's trips, so that its allocator's end can wait for it.
  template <typename Predicate, typename Visit>
  [[gnu::cold]] void VisitIf(Predicate accepts, Visit visit) {
    for (std::uint64_t visited = 0;;) {
      std::unique_lock lock(mutex_);
      const auto next = members_.upper_bound(visited);
      if (next == members_.end()) return;
      visited = next->first;
      if (next->second.library == nullptr || !accepts(*next->second.pool)) continue;
      std::shared_ptr<Pool> pool = next->second.pool;
      std::optional<Trip> trip(std::in_place, pool->Visits());
      lock.unlock();
      visit(*pool);
      lock.lock();
      trip.reset();
      // Remove must not return before our reference has gone. If it has passed over our callback, ours may be the last.
      if (members_.count(visited) == 0) lock.unlock();
      pool.reset();
    }
  }

  // Gives one of the pools whose code is about to be unloaded, which VisitIf leaves alone from now on. Null at the end.
  [[gnu::cold]] std::shared_ptr<Pool> TakeOneOf(const void* library) {
    const std::scoped_lock lock(mutex_);
    for (auto& [number, member] : members_) {
      if (member.library != library) continue;
      member.library = nullptr;
      return member.pool;
    }
    return nullptr;
  }

  // Keeps the pool of an allocator that ends until that live block is freed, or until another block that is left so
  // has its address: the program may also pass it to cudaFree. May throw std::bad_alloc.
  void Leave(const void* live, std::shared_ptr<Pool> pool) {
    const std::scoped_lock lock(mutex_);
    if (pool->Owns(live)) left_[live].swap(pool);  // Any older pool ends after the lock.
  }

  // Waits for the visits under way. The caller has a reference too, so the pool does not end under the mutex.
  void Remove(const std::shared_ptr<Pool>& pool) {
    std::unique_lock lock(mutex_);
    const auto member =
        std::find_if(members_.begin(), members_.end(), [&](const auto& entry) { return entry.second.pool == pool; });
    member->second.library = nullptr;
    lock.unlock();
    pool->Visits().AwaitTrips(kCallbackPatience);
    lock.lock();
    members_.erase(member);
  }

  // For a caller that is about to free the block. Null if no pool has it.
  std::shared_ptr<Pool> TakeOwner(const void* pointer) {
    typename Left::node_type left;  // Its pool may end with it, after the lock.
    const std::scoped_lock lock(mutex_);
    left = left_.extract(pointer);
    for (const auto& [number, member] : members_) {
      if (member.pool->Owns(pointer)) return member.pool;
    }
    return left ? left.mapped() : nullptr;
  }

  ProcessMutex& Mutex() { return mutex_; }

 private:
  using Left = std::map<const void*, std::shared_ptr<Pool>>;

  struct Member {
    std::shared_ptr<Pool> pool;
    const void* library;  // Null once the pool may not be visited: it is ending, or that library is.
  };

  ProcessMutex mutex_;
  std::map<std::uint64_t, Member> members_;  // Guarded by mutex_. By their order of arrival.
  std::uint64_t added_ = 0;                  // Guarded by mutex_.
  Left left_;                                // Guarded by mutex_.
};

template <typename = void>
class Pool;

// Never destroyed, since allocators may end during exit. It is no member, because a template's instance is hidden
// wherever its argument is.
[[gnu::visibility("default")]] inline Peers<Pool<>>& AllPeers() {
  static auto* const peers = new Peers<Pool<>>;
  HoldAcrossForks<AllPeers>(peers->Mutex());
  return *peers;
}

// Tells the pools that one shared library has made when that library is unloaded, or the process exits.
template <typename Pool>
class [[gnu::visibility("hidden")]] ThisLibrary {
 public:
  static const void* Tag() {
    has_pools_.store(true);
    return reinterpret_cast<const void*>(&End);
  }

 private:
  // With the overlay, another library may free these pools' blocks after a dlclose. A pool's constructor cannot see to
  // that, since it must not wait for the dynamic loader.
  [[gnu::constructor, gnu::used, gnu::cold]] static void Begin() {
    if (OverlayIsInUse().load()) GraphWatch::KeepCodeLoaded();
  }

  // Unlike a handler from atexit, this runs after the destructors of the program's static objects, which may still
  // free blocks.
  [[gnu::destructor, gnu::used, gnu::cold]] static void End() {
    if (!has_pools_.load()) return;
    while (const std::shared_ptr<Pool> pool = AllPeers().TakeOneOf(Tag())) pool->OnLibraryEnd();
  }

  inline static std::atomic<bool> has_pools_{false};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
