// Housekeeping across all domains: it clears away what dead contexts, ended graphs and quiet streams leave behind.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>

#include "../base/transit.hpp"
#include "captures.hpp"
#include "domains.hpp"
#include "idle_frees.hpp"
#include "streams.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The caller of any method holds no mutex.
template <typename = void>
class Scavenger {
 public:
  static constexpr std::chrono::milliseconds kGraphPatience{100};  // For the report of a graph's end.

  Scavenger(BlockMap& map, Contexts& contexts, Domains<>& domains, StreamRegistry<>& streams,
            Attachments<>& attachments, Captures<>& captures, IdleFrees<>& idle_frees)
      : map_(map),
        contexts_(contexts),
        domains_(domains),
        streams_(streams),
        attachments_(attachments),
        captures_(captures),
        idle_frees_(idle_frees) {}

  [[nodiscard]] const Contexts& KnownContexts() const { return contexts_; }

  // A little housekeeping, paid for by an allocation that its own cache could not serve. It never waits for a device.
  void OnMiss(const Miss& miss) {
    ForgetDeadContexts();
    if (captures_.HasNews() && captures_.MayHave(miss.size.bin)) captures_.Collect();
    miss.arena->CountMiss();
    if (miss.arena->IsSweepDue()) SweepWhereDue();
  }

  // Finishes postponed frees and takes back ended graphs' blocks, so that their memory can be released.
  void TakeBackLeftovers() {
    if (idle_frees_.HasUnfinished()) idle_frees_.Finish();
    if (captures_.HasNews()) captures_.Collect();
  }

  // Memory has come from the driver. If an owed fence was the reason, it should not be the next time.
  void OnGrowth() {
    domains_.ForEach([](Domain& domain) { domain.RecordOverdueFences(MayWait::kNo); });
  }

  // CUDA reports a graph's end late, and offers no way to wait for that. So this waits for the launches that may be
  // running, and gives the time until which to look for the reports.
  Deadline DrainForGraphs(int device) {
    DrainContextsOf(device);
    return After(kGraphPatience);
  }

  // Collects those reports until the domain has no block left in a graph, or `has_enough`.
  template <typename HasEnough>
  void AwaitGraphs(Domain& domain, Deadline deadline, HasEnough has_enough) {
    PollUntil(deadline, [&] {
      captures_.Collect();
      return domain.Held().GraphBytes() == 0 || has_enough();
    });
  }

  // Covers every domain, since caches are also made without a miss: by recording or attaching a stream.
  void SweepWhereDue() {
    domains_.ForEach([this](Domain& domain) {
      domain.Flushes().SweepWhereDue([this](StreamCache& cache) { streams_.TryUnbind(cache); });
    });
  }

  // Brings the books up to date once some call has found a context dead. The safety of blocks does not depend on it:
  // every path checks for itself.
  void ForgetDeadContexts() {
    if (contexts_.HasDead()) ForgetTheDead();
  }

  // Asks the driver about every context first, and also sees through what another thread has begun.
  [[gnu::noinline]] void CatchUp() {
    contexts_.CheckAll();
    ForgetTheDead();
    transit_.AwaitTrips();
    captures_.Collect();
  }

  // Returns once the user's observers have heard of every dead block, unless this thread is the one telling them.
  void AwaitNewsOfTheDead() {
    contexts_.CheckAll();
    ForgetDeadContexts();
    transit_.AwaitTrips(kCallbackPatience);
  }

  // For the allocator's destructor, once no stream is attached.
  [[gnu::noinline, gnu::cold]] void ReleaseMemory() {
    contexts_.CheckAll();
    idle_frees_.Finish();
    ForgetDeadBlocksOfGraphs();
    domains_.ForEach([this](Domain& domain) {
      if (domain.Held().GraphBytes() != 0) AwaitGraphs(domain, DrainForGraphs(domain.Device()), [] { return false; });
    });
    ReleaseEverything();
  }

  // For later, if graphs had blocks then. False if none of those has ended since.
  bool ReleaseMemoryOfEndedGraphs() {
    if (!captures_.HasNews()) return false;
    CatchUp();
    ReleaseEverything();
    return true;
  }

  // For these two, kNoDevice means pinned or managed memory, which any context may use.
  [[gnu::noinline]] void DrainContextsOf(int device) {
    contexts_.ForEach([device](Context& context) {
      if (device == kNoDevice || device == context.Device()) SucceededElseClear(context.Drain());
    });
  }

  // All that is reserved, if graphs have any of it: in a heap, their blocks keep whole pages.
  [[nodiscard]] std::size_t BytesKeptByGraphs(int device) const {
    Domain* const domain = domains_.Find(device);
    return domain != nullptr && domain->Held().GraphBytes() != 0 ? domain->Books().Tally().reserved_bytes : 0;
  }

  [[nodiscard]] bool GraphsHaveBlocks() const {
    std::size_t bytes = 0;
    domains_.ForEach([&bytes](Domain& domain) { bytes += domain.Held().GraphBytes(); });
    return bytes != 0;
  }

 private:
  void ReleaseEverything() {
    domains_.ForEach([](Domain& domain) { domain.Flushes().ReleaseEverything(); });
  }

  [[gnu::cold]] void ForgetDeadBlocksOfGraphs() {
    BlockQueue dead = captures_.TakeDead();
    while (Block* block = dead.PopFront()) SucceededElseClear(DomainOf(*block).CacheOrRelease(*block, cudaSuccess));
  }

  // It never waits for a device.
  [[gnu::cold]] void ForgetTheDead() {
    const Trip trip(transit_);
    idle_frees_.Finish();
    const bool was_unfinished = is_unfinished_.exchange(false);
    if (!contexts_.DropDead() && !was_unfinished) return;
    attachments_.OrphanIf([](const Context& context) { return context.IsKnownDead(); });
    BlockQueue live = map_.ClaimIf([](const Block& block) { return block.home->IsKnownDead(); });
    while (Block* block = live.PopFront()) {
      CountFreed(*block);
      SucceededElseClear(DomainOf(*block).CacheOrRelease(*block, cudaSuccess));
    }
    ForgetDeadBlocksOfGraphs();
    domains_.ForEach([this](Domain& domain) {
      if (!domain.Flushes().ForgetDeadBlocks()) is_unfinished_.store(true);
    });
  }

  BlockMap& map_;
  Contexts& contexts_;
  Domains<>& domains_;
  StreamRegistry<>& streams_;
  Attachments<>& attachments_;
  Captures<>& captures_;
  IdleFrees<>& idle_frees_;
  Transit transit_;                         // Of dead blocks, which may be any domain's.
  std::atomic<bool> is_unfinished_{false};  // A later call must look for dead blocks again.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
