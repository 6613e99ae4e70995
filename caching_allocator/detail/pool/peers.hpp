// Lets one allocator free another's block, for programs that were written for CUB.
//
// CUB passes a pointer that it does not know to cudaFree. Programs with an allocator on each thread rely on that, even
// once the block's own allocator has been destroyed.
#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "../base/lifetimes.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Set before main by the overlay's header. Exported, as the list is, so that all shared libraries have the same.
[[gnu::visibility("default")]] inline std::atomic<bool>& OverlayIsInUse() {
  static std::atomic<bool> in_use{false};
  return in_use;
}

// The pools of device memory in such a program.
template <typename Pool>
class Peers {
 public:
  // May throw std::bad_alloc.
  void Add(const std::shared_ptr<Pool>& pool) {
    const std::scoped_lock lock(mutex_);
    pools_.push_back(pool);
  }

  // Keeps the pool of an allocator that ends until that live block is freed, or until another block that is left so
  // has its address: the program may also pass it to cudaFree. May throw std::bad_alloc.
  void Leave(const void* live, std::shared_ptr<Pool> pool) {
    const std::scoped_lock lock(mutex_);
    if (pool->Owns(live)) left_[live].swap(pool);  // Any older pool ends after the lock.
  }

  // The caller has a reference too, so the pool does not end under the mutex.
  void Remove(const std::shared_ptr<Pool>& pool) {
    const std::scoped_lock lock(mutex_);
    pools_.erase(std::remove(pools_.begin(), pools_.end(), pool), pools_.end());
  }

  // For a caller that is about to free the block. Null if no pool has it.
  std::shared_ptr<Pool> TakeOwner(const void* pointer) {
    typename Left::node_type left;  // Its pool may end with it, after the lock.
    const std::scoped_lock lock(mutex_);
    left = left_.extract(pointer);
    const auto found = std::find_if(pools_.begin(), pools_.end(), [&](auto& pool) { return pool->Owns(pointer); });
    if (found != pools_.end()) return *found;
    return left ? left.mapped() : nullptr;
  }

  // For forks.
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  using Left = std::map<const void*, std::shared_ptr<Pool>>;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Pool>> pools_;  // Guarded by mutex_.
  Left left_;                                 // Guarded by mutex_.
};

template <typename = void>
class Pool;

// Never destroyed, since allocators may end during exit. It is no member, because a template's instance is hidden
// wherever its argument is.
[[gnu::visibility("default")]] inline Peers<Pool<>>& AllPeers() {
  static auto* const peers = [] {
    auto* const made = new Peers<Pool<>>;
    HoldAcrossForks<AllPeers>();
    return made;
  }();
  return *peers;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
