// Housekeeping across all domains: it clears away what dead contexts and quiet streams leave behind.
#pragma once

#include <mutex>

#include "attachments.hpp"
#include "domains.hpp"
#include "stream_registry.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The caller of any method holds no mutex.
class Scavenger {
 public:
  Scavenger(BlockMap& map, Contexts& contexts, Domains& domains, StreamRegistry& streams, Attachments& attachments)
      : map_(map), contexts_(contexts), domains_(domains), streams_(streams), attachments_(attachments) {}

  // A little housekeeping, paid for by an allocation that its own cache could not serve.
  void OnMiss(Arena& arena) {
    ForgetDeadContexts();
    arena.GetDomain().ShortenDeferredFrees();
    arena.CountMiss();
    if (arena.IsSweepDue()) SweepWhereDue();
  }

  // Covers every domain, since caches are also made without a miss: by recording or attaching a stream.
  void SweepWhereDue() {
    domains_.ForEach(
        [this](Domain& domain) { domain.SweepWhereDue([this](StreamCache& cache) { streams_.TryUnbind(cache); }); });
  }

  // Brings the books up to date once some call has found a context dead. The safety of blocks does not depend on it:
  // every path checks for itself.
  void ForgetDeadContexts() {
    if (contexts_.HasDead()) Settle();
  }

  // Asks the driver about every context first, and also sees through what another thread has begun.
  void FindAndForgetDeadContexts() {
    contexts_.CheckAll();
    Settle();
  }

  // For the allocator's destructor, which cannot know whether attached streams have outlived it.
  void ReleaseEverything() {
    contexts_.CheckAll();
    attachments_.OrphanIf([](const Context&) { return true; });
    domains_.ForEach([](Domain& domain) { domain.ReleaseEverything(); });
    contexts_.ForEach([](Context& context) { context.ReleaseResources(); });
  }

 private:
  // It never waits for a device.
  void Settle() {
    const std::scoped_lock lock(mutex_);
    if (!contexts_.DropDead() && settled_) return;
    attachments_.OrphanIf([](const Context& context) { return context.IsKnownDead(); });
    BlockQueue live = map_.ClaimIf([](const Block& block) { return block.home->IsKnownDead(); });
    while (Block* block = live.PopFront()) {
      CountFreed(*block);
      SucceededElseClear(DomainOf(*block).Retire(*block, cudaSuccess));
    }
    settled_ = true;
    domains_.ForEach([this](Domain& domain) { settled_ = domain.ForgetDeadBlocks() && settled_; });
  }

  BlockMap& map_;
  Contexts& contexts_;
  Domains& domains_;
  StreamRegistry& streams_;
  Attachments& attachments_;
  std::mutex mutex_;     // Held while dead blocks are in no cache, so that an allocation can wait for their room.
  bool settled_ = true;  // Guarded by mutex_. False while a later call must finish the job.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
