// Blocks that can stand in for one another: one device's, or all the pinned ones. They share a cap.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "../options.hpp"
#include "../statistics.hpp"
#include "contexts.hpp"
#include "free_list.hpp"
#include "release_queue.hpp"
#include "shared_list.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// What an arena has had from the driver.
struct alignas(kCacheLine) DriverAccount {
  explicit DriverAccount(std::size_t max_total_bytes) : reserved(max_total_bytes) {}

  Budget reserved;  // Taken before a driver call, so it includes allocations that may yet fail.
  std::atomic<std::size_t> bytes{0};
  std::atomic<std::size_t> peak_bytes{0};
  std::atomic<std::uint64_t> allocations{0};
  std::atomic<std::uint64_t> frees{0};
  std::atomic<std::uint64_t> out_of_memory_retries{0};
};

class Arena {
 public:
  Arena(int device, std::size_t bin_count, const Options& options, std::size_t share_of_memory)
      : device_(device),
        share_of_memory_(share_of_memory),
        shelving_(bin_count, options.evict_oldest),
        account_(options.max_total_bytes) {}

  // kNoDevice for pinned memory.
  [[nodiscard]] int Device() const { return device_; }
  [[nodiscard]] const Budget& Cap() const { return shelving_.cap; }
  void SetCap(std::size_t bytes) { shelving_.cap.SetLimit(std::min(bytes, share_of_memory_)); }
  void AdvanceClock() { ++shelving_.clock; }

  DriverAccount& Account() { return account_; }
  SharedList& Shared() { return shared_; }
  ReleaseQueue& ToRelease() { return to_release_; }
  // Held while freed blocks are in no list on their way out, so that an allocation that is out of memory can wait
  // for them. Only the janitor's reset mutex comes before it.
  std::mutex& FlushMutex() { return flush_mutex_; }

  // --- Lists. They are recycled but never removed, so walking them needs no lock.

  [[nodiscard]] FreeList* FirstList() const { return first_list_.load(); }

  FreeList& UnboundList() {
    CountTowardsSweep();
    const std::scoped_lock lock(lists_mutex_);
    if (!unbound_.empty()) {
      FreeList* list = unbound_.back();
      unbound_.pop_back();
      return *list;
    }
    // Room for every list, so that Recycle cannot throw.
    if (unbound_.capacity() <= lists_.size()) unbound_.reserve(2 * lists_.size() + 1);
    first_list_.store(&lists_.emplace_back(*this, shelving_, FirstList()));
    ++list_count_;
    return lists_.back();
  }

  void Recycle(FreeList& list) {
    const std::scoped_lock lock(lists_mutex_);
    unbound_.push_back(&list);
  }

  // Misses and new lists both bring a sweep nearer. Sweeping after a number of them that is well below the number of
  // lists keeps both that number and the cost per miss bounded.
  void CountTowardsSweep() { ++since_sweep_; }

  [[nodiscard]] bool IsSweepDue() const {
    constexpr std::size_t kLeastInterval = 32;
    return since_sweep_.load() >= std::max(kLeastInterval, list_count_.load() / 4);
  }

  void NoteSweep() { since_sweep_.store(0); }

  // --- Finding blocks across lists.

  // A finished block from any list but `own`, which may be null. `vouched` is the context of the caller's stream.
  Block* Steal(const Size& size, const FreeList* own, const Context* vouched, Contexts& contexts) {
    if (shared_.MayHave(size.bin) && contexts.VerifyAll(vouched)) {
      if (Block* block = shared_.Steal(size)) return block;
    }
    for (FreeList* list = FirstList(); list != nullptr; list = list->Next()) {
      if (list == own || !list->MayHave(size.bin)) continue;
      if (Block* block = list->Steal(size, Verified(*list, vouched))) return block;
    }
    return nullptr;
  }

  // Any cached block that serves the size, to be waited for. The caller's own stream comes first.
  Block* TakePending(const Size& size, FreeList* own) {
    Block* block = own != nullptr ? own->TakePending(size) : nullptr;
    for (FreeList* list = FirstList(); list != nullptr && block == nullptr; list = list->Next()) {
      if (list->MayHave(size.bin)) block = list->TakePending(size);
    }
    return block != nullptr ? block : shared_.TakePending(size);
  }

  // The block that has been cached longest, to be waited for. Null only if none is cached.
  Block* TakeOldestPending() {
    for (;;) {
      FreeList* oldest_list = nullptr;
      std::optional<Age> oldest = shared_.WithShelf(OldestAge);
      for (FreeList* list = FirstList(); list != nullptr; list = list->Next()) {
        const std::optional<Age> age = list->WithShelf(OldestAge);
        if (!age || (oldest && *oldest <= *age)) continue;
        oldest = age;
        oldest_list = list;
      }
      if (!oldest) return nullptr;
      Block* block = oldest_list != nullptr ? oldest_list->TakeOldestPending() : shared_.TakeOldestPending();
      if (block != nullptr) return block;
    }
  }

  void TakeDead(BlockQueue& dead) {
    shared_.TakeDead(dead);
    for (FreeList* list = FirstList(); list != nullptr; list = list->Next()) list->TakeDead(dead);
  }

  // --- Counters.

  // Afterwards, unless other threads are at work, Cap().Taken() is exactly the cached bytes.
  void RecallLeases() {
    ForEachShelf([](Shelf& shelf) { shelf.ReturnUnusedLease(); });
  }

  // Makes no CUDA call, so counts every cached byte as idle.
  Usage TotalUsage() {
    Usage total;
    ForEachShelf([&total](const Shelf& shelf) { total += shelf.TotalUsage(); });
    return total;
  }

  std::vector<Usage> UsageByBin(Contexts& contexts) {
    std::vector<Usage> by_bin(shelving_.bin_count);
    const bool verified = contexts.VerifyAll(nullptr);
    shared_.AddUsage(verified, by_bin);
    for (FreeList* list = FirstList(); list != nullptr; list = list->Next()) {
      list->AddUsage(verified ? list->GetContext() : nullptr, by_bin);
    }
    return by_bin;
  }

  // The list's context, if its events may be queried.
  static const Context* Verified(const FreeList& list, const Context* vouched) {
    Context* context = list.GetContext();
    return context != nullptr && (context == vouched || Succeeded(context->Verify())) ? context : nullptr;
  }

 private:
  static std::optional<Age> OldestAge(const Shelf& shelf) {
    const Block* block = shelf.OldestOfAll();
    return block != nullptr ? std::optional(block->age) : std::nullopt;
  }

  template <typename Action>
  void ForEachShelf(Action action) {
    shared_.WithShelf(action);
    for (FreeList* list = FirstList(); list != nullptr; list = list->Next()) list->WithShelf(action);
  }

  const int device_;
  const std::size_t share_of_memory_;
  std::atomic<FreeList*> first_list_{nullptr};  // Written under lists_mutex_.
  Shelving shelving_;
  DriverAccount account_;
  SharedList shared_{shelving_};
  ReleaseQueue to_release_;
  std::mutex flush_mutex_;
  std::atomic<std::size_t> since_sweep_{0};

  std::mutex lists_mutex_;
  std::deque<FreeList> lists_;              // Guarded by lists_mutex_.
  std::vector<FreeList*> unbound_;          // Guarded by lists_mutex_.
  std::atomic<std::size_t> list_count_{0};  // Written under lists_mutex_.
};

// Runs the action on the shelf that counts the block while it is live.
template <typename Action>
void WithOwnersShelf(Block& block, Action action) {
  if (block.owner.list != nullptr) return block.owner.list->WithShelf(action);
  block.arena->Shared().WithShelf(action);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
