// A free from the moment that its stream's cache cannot take the block.
#pragma once

#include <cstdint>

#include "../debug/observers.hpp"
#include "captures.hpp"
#include "configuration.hpp"
#include "scavenger.hpp"
#include "use_tracker.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Each method is given a claimed block that is counted as live, and consumes it even on failure.
template <typename = void>
class FreePath {
 public:
  FreePath(const ProgramBins& bins, const SizeClasses& classes, const Observers& observers, Contexts& contexts,
           Captures<>& captures, UseTracker<>& uses, Scavenger<>& scavenger)
      : bins_(bins),
        classes_(classes),
        observers_(observers),
        contexts_(contexts),
        captures_(captures),
        uses_(uses),
        scavenger_(scavenger) {}

  [[gnu::noinline]] cudaError_t AfterRefusal(Block& block, PutResult result, Spelling spelling) {
    if (result.outcome == PutResult::Outcome::kOverCap) {
      // A dead context's blocks may be what fills the cap.
      contexts_.CheckAll();
      scavenger_.ForgetDeadContexts();
      DomainOf(block).IfRoomCanBeMade(block.bytes, [&] { result = block.owner.cache->Put(block, Aside::kUse); });
    }
    if (result.outcome == PutResult::Outcome::kOverCap && spelling == Spelling::kCub) return ReleaseAsCubDoes(block);
    return result.outcome == PutResult::Outcome::kCached ? cudaSuccess : FenceThenCacheOrRelease(block, result.error);
  }

  // Records a fence on each of the block's streams, and only then lets anyone else see it.
  [[gnu::noinline]] cudaError_t FenceThenCacheOrRelease(Block& block, cudaError_t error) {
    error = FirstError(error, uses_.AddCurrentLegacyStream(block));
    block.ForEachUse([&](Use& use) { error = FirstError(error, uses_.End(block, use)); });
    // The error may have hidden a use.
    if (error != cudaSuccess && !block.owner.NeedsDrain()) block.owner.state = Use::State::kUnfenced;
    return KeepForGraphElse(block, error, [&] { return DomainOf(block).CacheOrRelease(block, error); });
  }

  // CUB gives a block that it does not cache to cudaFree. That waits for the device, fails during a capture, and leaves
  // the block's streams alone, so they may be gone.
  [[gnu::noinline]] cudaError_t ReleaseAsCubDoes(Block& block) {
    // The block's own cudaFree is the very call that a drain would make. Only observers could tell the difference.
    const bool needs_no_drain = bins_.Exist() && !bins_.AreReplaced() && !observers_.HasUsers() &&
                                block.HasOneStream() && block.owner.cache->GetContext() == block.home;
    Unfence(block);
    return KeepForGraphElse(block, cudaSuccess, [&] {
      const cudaError_t error = block.home->RefuseIfThisThreadCaptures();
      if (error != cudaSuccess) return DomainOf(block).CacheOrRelease(block, error);
      if (needs_no_drain) block.owner.EndWithoutWork();
      return DomainOf(block).Release(block);
    });
  }

 private:
  static bool MayBeDeferredAfterGraph(Block& block) {
    const auto may_need_drain = [](const Use& use) { return use.NeedsDrain() || use.owed_by_capture; };
    const bool has_unfenced_work = block.foreign && block.foreign->graphs.needs_drain;
    return block.WasInGraph() && (has_unfenced_work || block.FindUse(may_need_drain) != nullptr);
  }

  // For a block whose uses have all ended. `error` is the free's so far.
  template <typename GiveUp>
  cudaError_t KeepForGraphElse(Block& block, cudaError_t error, GiveUp give_up) {
    CountFreed(block);
    if (bins_.NeverCache(block.requested)) block.bin = static_cast<std::uint16_t>(classes_.UncachedBin());
    scavenger_.TakeBackLeftovers();
    if (MayBeDeferredAfterGraph(block)) DomainOf(block).Flushes().ShortenDeferredFrees();  // No allocation would.
    if (block.home->IsKnownDead() || !captures_.Keep(block)) error = give_up();
    scavenger_.ForgetDeadContexts();
    return error;
  }

  const ProgramBins& bins_;
  const SizeClasses& classes_;
  const Observers& observers_;
  Contexts& contexts_;
  Captures<>& captures_;
  UseTracker<>& uses_;
  Scavenger<>& scavenger_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
