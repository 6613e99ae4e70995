// What an allocation does when memory has run out.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "captures.hpp"
#include "orphans.hpp"
#include "peers.hpp"
#include "scavenger.hpp"
#include "use_tracker.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Why an allocation got no memory.
struct Refusal {
  Shortage cause = Shortage::kNone;
  int device = kNoDevice;  // The domain's, if that is known.
};

// Kept by thread, since the way from here to the caller's exception carries only a cudaError_t.
inline Refusal& ThisThreadsRefusal() {
  thread_local Refusal refusal;
  return refusal;
}

// One allocation's attempt. The caller holds no mutex.
template <typename = void>
class Recovery {
 public:
  Recovery(const StreamIdentity& stream, const Miss& miss, Captures<>& captures, UseTracker<>& uses,
           Scavenger<>& scavenger)
      : stream_(stream), miss_(miss), captures_(captures), uses_(uses), scavenger_(scavenger) {}

  // May throw std::bad_alloc, and then holds nothing but a deferred block.
  [[gnu::cold]] Refilled Run(const Refilled& failed) {
    using Remedy = Then (Recovery::*)();
    // Cheapest first.
    constexpr std::array<Remedy, 9> kRemedies{{&Recovery::UseWhatIsFree, &Recovery::AwaitTurn, &Recovery::Flush,
                                               &Recovery::AwaitTransit, &Recovery::ReuseInCapture,
                                               &Recovery::AskOtherAllocators, &Recovery::AwaitOtherAllocators,
                                               &Recovery::AwaitGraphs, &Recovery::AwaitOrphans}};
    result_ = failed;
    if (!CouldEverFit()) return Conclude();
    std::array<int, kRemedies.size()> rounds{};
    for (std::size_t next = 0; next < kRemedies.size() && result_.IsOutOfMemory();) {
      const Then then = (this->*kRemedies[next])();
      const bool starts_over =
          then == Then::kStartOverUncounted || (then == Then::kStartOver && MayStartOver(rounds[next]));
      next = starts_over ? 0 : next + 1;
    }
    supply_.FitUnderCap(0, MayWait::kNo);
    return Conclude();
  }

 private:
  enum class Then : std::uint8_t {
    kGoOn,                // To the next remedy, unless this one has found a block.
    kStartOver,           // Memory may have come back that the earlier remedies can use.
    kStartOverUncounted,  // The same, from a remedy that has a deadline to bound its rounds.
  };

  // Notes the cause if the allocation has failed.
  [[gnu::cold]] Refilled Conclude() {
    if (!result_.IsOutOfMemory()) return result_;
    const bool is_over_limit = result_.over_hard_limit || miss_.size.bytes > HardLimit().Limit();
    Shortage cause = domain_.Driver().Kind().IsOnHost() ? Shortage::kHost : Shortage::kGpu;
    if (is_over_limit) cause = Shortage::kHardLimit;
    if (FreeRanges().heap_free_bytes >= miss_.size.bytes) cause = Shortage::kFragmentation;
    ThisThreadsRefusal() = {cause, domain_.Device()};
    return result_;
  }

  // What can never fit is refused with the cache left alone.
  bool CouldEverFit() {
    if (miss_.size.bytes > HardLimit().Limit()) return false;
    const std::size_t capacity = result_.over_hard_limit ? kNoLimit : domain_.Driver().Measure(*miss_.home).total;
    is_bin_too_large_ = miss_.size.bytes > capacity;
    if (is_bin_too_large_) miss_ = Unrounded();
    return miss_.size.requested <= capacity;
  }

  // Other threads may take what a remedy frees, so each has only so many rounds. A round is not counted while memory is
  // still coming back: another thread's flush lowers the reserved bytes, or graphs that end lower theirs.
  bool MayStartOver(int& rounds) {
    constexpr int kMostRounds = 16;
    const std::size_t taken = HardLimit().Taken() + domain_.Held().GraphBytes();
    rounds += taken < lowest_taken_ ? 0 : 1;
    lowest_taken_ = std::min(lowest_taken_, taken);
    return rounds < kMostRounds;
  }

  // --- The remedies.

  // With no wait for a stream or a turn: dead blocks' room, ended graphs' blocks, and all that the heap has free.
  // It also notes the counts by which later remedies tell that something has happened since.
  Then UseWhatIsFree() {
    graphs_ended_ = captures_.GraphsEnded();
    orphan_releases_ = Orphans<>::Releases();
    scavenger_.CatchUp();
    if (supply_.HasFreeRanges() || is_bin_too_large_) Grow(miss_);
    return Then::kGoOn;
  }

  // Threads that ran out earlier go first. What they have released may serve this one too.
  Then AwaitTurn() {
    turn_.Await();
    if (turn_.TakeNews()) Grow(miss_);
    return Then::kGoOn;
  }

  // Waits for a cached block of the size. Failing that it releases the cache, and asks for the bin's size and then for
  // the exact one.
  [[gnu::cold]] Then Flush() {
    domain_.Books().CountRetry();
    result_.ClearDriverError();
    if (Block* block = supply_.WaitForPending(miss_)) {
      result_ = {block};
      return Then::kGoOn;
    }
    SucceededElseClear(domain_.Flushes().Flush(turn_, CachedBytesThatMayStay()));
    has_flushed_ = true;
    GrowByBinOrExactSize();
    return result_.IsOutOfMemory() && CouldAnotherFlushHelp() ? Then::kStartOver : Then::kGoOn;
  }

  // For the memory that other threads have in transit. The remedies from here on do not need the turn.
  Then AwaitTransit() {
    turn_.StandAside();
    domain_.Driver().InTransit().AwaitTrips(kCallbackPatience);
    return StartOverIf(turn_.TakeNews());
  }

  // Any block that the stream's own capture has finished with, however large.
  Then ReuseInCapture() {
    if (Block* block = stream_.IsCapturing() ? uses_.ReuseInCapture(stream_, miss_, kNoLimit) : nullptr) {
      result_.ClearDriverError();
      result_ = {block, Source::kSameStream};
    }
    return Then::kGoOn;
  }

  // The process's other allocators flush what they have of this memory.
  Then AskOtherAllocators() {
    return GrowAfterVisits([this](auto& pool) { pool.MakeRoomFor(domain_); });
  }

  // Waits for the other allocators' memory in transit. Their flushes pass over what an observer is being told of.
  Then AwaitOtherAllocators() {
    return GrowAfterVisits([this](auto& pool) { pool.AwaitTransitFor(domain_); });
  }

  // For destroyed graphs whose end CUDA has yet to report. All rounds share one drain and one deadline.
  [[gnu::cold]] Then AwaitGraphs() {
    const auto has_one_ended = [this] { return captures_.GraphsEnded() != graphs_ended_; };
    if (!CouldHelp(domain_.Held().GraphBytes())) return StartOverIf(has_one_ended());
    const bool drains = !graph_deadline_;
    if (drains) graph_deadline_ = scavenger_.DrainForGraphs(domain_.Device());
    scavenger_.AwaitGraphs(domain_, *graph_deadline_, has_one_ended);
    if (has_one_ended() && !HasPassed(*graph_deadline_)) return Then::kStartOverUncounted;
    // A drain may clear the driver's error. Another try leaves it for cudaGetLastError again.
    return StartOverIf(drains || has_one_ended());
  }

  // The same for the graphs of allocators that have been destroyed, which count only against the driver.
  Then AwaitOrphans() {
    if (!result_.IsDriverOutOfMemory()) return Then::kGoOn;
    const bool has_waited = Orphans<>::AwaitMemory(
        domain_.Device(), [this](std::size_t bytes) { return !has_awaited_orphans_ && CouldHelp(bytes); });
    has_awaited_orphans_ = has_awaited_orphans_ || has_waited;
    return StartOverIf(has_waited || Orphans<>::Releases() != orphan_releases_);
  }

  // --- What the remedies share.

  static Then StartOverIf(bool condition) { return condition ? Then::kStartOver : Then::kGoOn; }

  [[nodiscard]] const Budget& HardLimit() const { return domain_.Driver().HardLimit(); }

  [[nodiscard]] Miss Unrounded() const {
    Miss exact = miss_;
    exact.size = domain_.Classes().Uncached(miss_.size.requested);
    return exact;
  }

  void Grow(const Miss& miss) {
    result_.ClearDriverError();
    result_ = supply_.Grow(miss, /*last_resort=*/true);
  }

  void GrowByBinOrExactSize() {
    Grow(miss_);
    if (result_.IsDriverOutOfMemory() && Unrounded().size.bytes < miss_.size.bytes) Grow(Unrounded());
  }

  // Visits each other allocator that could make room, if it was the driver that refused.
  template <typename Visit>
  [[gnu::cold]] Then GrowAfterVisits(Visit visit) {
    if (!result_.IsDriverOutOfMemory()) return Then::kGoOn;
    AllPeers().VisitIf([this](const auto& pool) { return pool.CouldMakeRoomFor(domain_, scavenger_.KnownContexts()); },
                       visit);
    GrowByBinOrExactSize();  // Even with none to ask, since one may just have ended.
    // Another thread may meanwhile have taken the room under the hard limit, for a request that the driver will refuse.
    return StartOverIf(result_.over_hard_limit);
  }

  [[nodiscard]] MemoryStatistics FreeRanges() const {
    MemoryStatistics ranges;
    supply_.AddCounters(ranges);
    return ranges;
  }

  // Under the hard limit, only as much need go as the request lacks. But in a heap it also matters where blocks lie, so
  // if one such flush was not enough, all must go.
  std::size_t CachedBytesThatMayStay() {
    if (!result_.over_hard_limit || (has_flushed_ && supply_.HasFreeRanges())) return 0;
    const std::size_t cached = domain_.Books().CachedBytes();
    return SaturatingMinus(HardLimit().Limit(), SaturatingMinus(HardLimit().Taken(), cached) + miss_.size.bytes);
  }

  bool CouldAnotherFlushHelp() {
    const std::size_t bytes = Unrounded().size.bytes;
    const std::size_t cached = domain_.Books().CachedBytes();
    const MemoryStatistics ranges = FreeRanges();  // Another thread may just have returned cached blocks to the heap.
    if (ranges.idle_page_bytes != 0 || ranges.largest_free_range >= bytes) return true;
    if (cached == 0 || result_.over_hard_limit) return cached != 0;
    return cached >= bytes || domain_.Driver().Measure(*miss_.home).free >= bytes - cached;
  }

  // Whether the request would fit if graphs gave these bytes back.
  [[nodiscard]] bool CouldHelp(std::size_t in_graphs) const {
    if (in_graphs == 0) return false;
    const std::size_t room = result_.over_hard_limit ? HardLimit().Room() : domain_.Driver().Measure(*miss_.home).free;
    return SaturatingMinus(miss_.size.requested, room) <= in_graphs + FreeRanges().heap_free_bytes;
  }

  const StreamIdentity& stream_;
  Miss miss_;
  Captures<>& captures_;
  UseTracker<>& uses_;
  Scavenger<>& scavenger_;
  Domain& domain_ = miss_.arena->GetDomain();
  Supply& supply_ = domain_.GetSupply();
  Turn turn_{domain_.Driver().InTransit()};

  Refilled result_;
  std::size_t lowest_taken_ = kNoLimit;
  bool is_bin_too_large_ = false;
  bool has_flushed_ = false;
  bool has_awaited_orphans_ = false;
  std::optional<Deadline> graph_deadline_;
  std::uint64_t graphs_ended_ = 0;
  std::uint64_t orphan_releases_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
