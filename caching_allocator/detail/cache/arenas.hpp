// The arenas of one domain, and what is done to all their caches at once.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <deque>
#include <mutex>
#include <new>
#include <optional>
#include <queue>
#include <variant>
#include <vector>

#include "arena.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Arenas {
 public:
  Arenas(Domain& domain, CacheBudget& budget) : domain_(domain), budget_(budget) {}

  // The arena of a context, or with null the one that primaries share. A dead context's arena goes to the next new
  // one: any block that is left in it is refused when it is taken, since its memory is dead.
  Arena& Of(const Context* context) {
    if (Entry* entry = Find(context)) return entry->arena;
    const std::scoped_lock lock(mutex_);
    if (Entry* entry = Find(context)) return entry->arena;
    for (Entry& entry : all_) {
      if (context == nullptr || entry.context == nullptr || !entry.context.load()->IsKnownDead()) continue;
      entry.context = context;
      return entry.arena;
    }
    first_.store(&all_.emplace_back(domain_, budget_, context, first_.load()));
    return all_.back().arena;
  }

  template <typename Visit>
  void ForEach(Visit visit) {
    for (Entry* entry = first_.load(); entry != nullptr; entry = entry->next) visit(entry->arena);
  }

  template <typename Visit>
  void ForEachCache(std::size_t row, Visit visit) {
    ForEach([&](Arena& arena) { arena.ForEachCache(row, visit); });
  }

  // Afterwards, unless other threads are at work, the cap's taken bytes are exactly the cached bytes.
  void RecallLeases() {
    ForEachCache(CacheRow::kLeasing, [](auto& cache) { cache.ReturnUnusedLease(); });
  }

  // --- Taking blocks, pending or not.

  template <typename Predicate>
  void TakeIf(Predicate accepts, BlockQueue& taken) {
    ForEachCache(CacheRow::kLeasing, [&](auto& cache) { cache.TakePendingIf(accepts, taken); });
  }

  // The blocks that have been cached longest, until at most `keep_bytes` remain.
  void TakeOldest(std::size_t keep_bytes, BlockQueue& taken) noexcept {
    RecallLeases();
    const std::size_t cached = budget_.cap.Taken();
    if (cached <= keep_bytes) return;
    try {
      if (keep_bytes != 0) return MergeOldest(cached - keep_bytes, taken);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): taking everything needs no memory.
    }
    TakeIf([](const Block&) { return true; }, taken);
  }

 private:
  struct Entry {
    Entry(Domain& domain, CacheBudget& budget, const Context* its_context, Entry* next_entry)
        : context(its_context), next(next_entry), arena(domain, budget) {}

    std::atomic<const Context*> context;  // Written under mutex_.
    Entry* const next;
    Arena arena;
  };

  // A cache, with the age of its oldest block. The oldest compares greatest.
  struct Front {
    Age age;
    std::variant<StreamCache*, CentralCache*> cache;

    bool operator<(const Front& other) const { return age > other.age; }
  };

  [[nodiscard]] Entry* Find(const Context* context) const {
    Entry* entry = first_.load();
    while (entry != nullptr && entry->context != context) entry = entry->next;
    return entry;
  }

  void MergeOldest(std::size_t bytes, BlockQueue& taken) {
    std::priority_queue<Front> fronts;
    const auto enter = [&fronts](auto& cache) {
      const std::optional<Age> age = cache.WithBins([](const Bins& bins) {
        const Block* block = bins.OldestOfAll();
        return block != nullptr ? std::optional(block->age) : std::nullopt;
      });
      if (age) fronts.push({*age, &cache});
    };
    const auto take_from = [&](auto* cache) {
      if (Block* block = cache->TakePending([](const Bins& bins) { return bins.OldestOfAll(); })) {
        bytes -= std::min(bytes, block->bytes);
        taken.PushBack(*block);
      }
      if (bytes > 0) enter(*cache);
    };
    ForEachCache(CacheRow::kLeasing, enter);
    while (bytes > 0 && !fronts.empty()) {
      const Front oldest = fronts.top();
      fronts.pop();
      std::visit(take_from, oldest.cache);
    }
  }

  Domain& domain_;
  CacheBudget& budget_;
  std::atomic<Entry*> first_{nullptr};  // Written under mutex_.
  std::mutex mutex_;
  std::deque<Entry> all_;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
