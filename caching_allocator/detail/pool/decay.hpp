// Has the heap give back memory that has not been needed for Options::decay_ms. Allocations drive it, with no wait.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "domains.hpp"
#include "scavenger.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Time passes in *rounds*. Each lasts a quarter of decay_ms, or until an allocation notices that it has. A cached block
// that lies unused for a whole round returns to the heap. A page goes back to the driver in the fourth round after the
// one in which it fell idle.
template <typename = void>
class alignas(kCacheLine) Decay {
 public:
  Decay(const Options& options, Contexts& contexts, Domains<>& domains, Scavenger<>& scavenger)
      : is_on_(options.heap && options.decay_ms != kNever),
        skip_mask_(is_on_ ? 0 : UINT64_MAX),
        round_(std::chrono::microseconds(options.decay_ms * std::int64_t{1000} / kRoundsToDecay)),
        contexts_(contexts),
        domains_(domains),
        scavenger_(scavenger) {}

  // The clock costs half as much as an attached pair. So while calls come quickly, only one hit in 256 reads it.
  // `count` is any number that varies from hit to hit, and zero for a miss. The caller holds no mutex and no block.
  void OnAllocation(std::uint64_t count) {
    if (Rarely((count & skip_mask_.load(std::memory_order_relaxed)) == 0)) ReadClock();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::uint64_t kHitsPerRead = 256;
  static constexpr std::chrono::milliseconds kRest{10};  // Between steps, if no work is left.

  [[gnu::noinline]] void ReadClock() {
    if (!is_on_) return;
    const Deadline now = Clock::now();
    Deadline due = due_.load();
    if (now < due || !due_.compare_exchange_strong(due, Deadline::max())) {
      if (skip_mask_.load() == 0 && ++early_reads_ >= kHitsPerRead) skip_mask_.store(kHitsPerRead - 1);
      return;
    }
    const bool is_done = TakeStep(now);
    early_reads_.store(0);
    skip_mask_.store(0);
    due_.store(is_done ? now + std::min<Clock::duration>(kRest, round_) : now);
  }

  // A bounded part of the work that is due. False if more is.
  [[gnu::cold]] bool TakeStep(Deadline now) {
    if (now >= round_ends_) {
      contexts_.CheckAll();  // A heap's pages outlive a reset, and no warm call would notice one.
      scavenger_.ForgetDeadContexts();
      scavenger_.TakeBackLeftovers();
      if (!AllDomains([](Supply& supply) { return supply.ReturnUnusedBlocks(); })) return false;
      domains_.ForEach([](Domain& domain) { domain.GetSupply().BeginRound(); });
      round_ends_ = now + round_;
      has_old_pages_ = true;
    }
    if (has_old_pages_) has_old_pages_ = !AllDomains([](Supply& supply) { return supply.ReleaseOldPages(); });
    return !has_old_pages_;
  }

  template <typename Work>
  bool AllDomains(Work is_done) {
    bool all = true;
    domains_.ForEach([&](Domain& domain) { all = is_done(domain.GetSupply()) && all; });
    return all;
  }

  const bool is_on_;
  std::atomic<std::uint64_t> skip_mask_;
  std::atomic<std::uint64_t> early_reads_{0};  // Since the last step.
  std::atomic<Deadline> due_{Deadline{}};      // The latest time there is, while one thread takes a step.
  const Clock::duration round_;
  // These two belong to that thread.
  Deadline round_ends_;
  bool has_old_pages_ = false;
  Contexts& contexts_;
  Domains<>& domains_;
  Scavenger<>& scavenger_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
