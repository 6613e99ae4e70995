// The arenas of one domain, and what is done to all their caches at once.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <new>
#include <optional>
#include <queue>
#include <tuple>
#include <utility>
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
    const auto is_dead = [](const Entry& entry) {
      return entry.context != nullptr && entry.context.load()->IsKnownDead();
    };
    Entry* const dead = context != nullptr ? all_.FindIf(is_dead) : nullptr;
    if (dead == nullptr) return all_.Add(domain_, budget_, context).arena;
    dead->context = context;
    return dead->arena;
  }

  template <typename Visit>
  void ForEach(Visit visit) {
    all_.ForEach([&visit](Entry& entry) { visit(entry.arena); });
  }

  template <typename Visit>
  void ForEachCache(std::size_t row, Visit visit) {
    ForEach([&](Arena& arena) { arena.ForEachCache(row, visit); });
  }

  // Afterwards, unless other threads are at work, the cap's taken bytes are exactly the cached bytes.
  [[gnu::noinline]] void RecallLeases() {
    ForEach([](Arena& arena) { arena.RecallLeases(); });
  }

  // --- Taking blocks, pending or not.

  template <typename Predicate>
  [[gnu::noinline]] void TakeIf(Predicate accepts, BlockQueue& taken) {
    ForEachCache(CacheRow::kLeasing, [&](auto& cache) { cache.TakePendingIf(accepts, taken); });
  }

  // Gives `consume` the blocks that have been cached longest, until at most `keep_bytes` remain. Each stays on offer
  // until its turn, since consuming the one before it may wait for long.
  template <typename Consume>
  void TakeOldest(std::size_t keep_bytes, Consume consume) noexcept {
    RecallLeases();
    std::size_t excess = std::max(budget_.cap.Taken(), keep_bytes) - keep_bytes;
    const auto take_from = [&](auto& cache) {
      Block* block = excess > 0 ? cache.TakePending([](const Bins& bins) { return bins.OldestOfAll(); }) : nullptr;
      if (block == nullptr) return false;
      excess -= std::min(excess, block->bytes);
      consume(*block);
      return excess > 0;
    };
    try {
      if (excess > 0) InOrderOfAge(excess, take_from);
    } catch (const std::bad_alloc&) {
      ForEachCache(CacheRow::kLeasing, [&take_from](auto& cache) {
        while (take_from(cache)) {
        }
      });
    }
  }

 private:
  struct Entry {
    Entry(Domain& domain, CacheBudget& budget, const Context* its_context)
        : context(its_context), arena(domain, budget) {}

    std::atomic<const Context*> context;  // Written under mutex_.
    Arena arena;
  };

  // A cache, with the age of its oldest block. The oldest compares greatest. Among equals the older cache goes first,
  // which tends to be the order of their addresses, and the driver frees neighbours fastest.
  struct Front {
    Age age;
    std::size_t seniority;
    StreamCache* stream = nullptr;  // One of these two is null.
    CentralCache* central = nullptr;

    Front(Age its_age, std::size_t rank, StreamCache& cache)
        : age(std::move(its_age)), seniority(rank), stream(&cache) {}
    Front(Age its_age, std::size_t rank, CentralCache& cache)
        : age(std::move(its_age)), seniority(rank), central(&cache) {}

    bool operator<(const Front& other) const { return std::tie(other.age, seniority) < std::tie(age, other.seniority); }
  };

  [[nodiscard]] Entry* Find(const Context* context) const {
    return all_.FindIf([context](const Entry& entry) { return entry.context == context; });
  }

  // Calls `take_from` on whichever cache has the oldest block, until it has brought `excess` down to zero.
  template <typename TakeFrom>
  void InOrderOfAge(const std::size_t& excess, TakeFrom take_from) {
    std::priority_queue<Front> fronts;
    const auto enter = [&fronts](auto& cache, std::size_t seniority) {
      if (const std::optional<Age> age = cache.OldestAge()) fronts.push({*age, seniority, cache});
    };
    ForEachCache(CacheRow::kLeasing, [&](auto& cache) { enter(cache, fronts.size()); });
    while (excess > 0 && !fronts.empty()) {
      const Front oldest = fronts.top();
      fronts.pop();
      if (oldest.stream != nullptr && take_from(*oldest.stream)) enter(*oldest.stream, oldest.seniority);
      if (oldest.central != nullptr && take_from(*oldest.central)) enter(*oldest.central, oldest.seniority);
    }
  }

  Domain& domain_;
  CacheBudget& budget_;
  std::mutex mutex_;
  AppendOnlyList<Entry> all_;  // Written under mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
