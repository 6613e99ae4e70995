// The uses of a block that is in no stream cache. These take its streams' caches' mutexes, one at a time.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "block.hpp"
#include "stream_cache.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Pinned memory dies with the context that allocated it, which need not be the one that it was cached for.
// `named` is the context of a stream or device that the caller has just named, and so is alive.
inline bool IsMemoryAlive(const Block& block, const Context* named) {
  return Usually(block.home == named) || block.home->IsAlive();
}

// Of a block that a caller has. Pinned memory goes by its stream, and not by the context that first allocated it.
inline Context& ContextOf(const Block& block, MemoryKind kind) {
  const StreamCache* cache = kind.IsPortable() ? block.LeadingUse().cache : nullptr;
  return *(cache != nullptr ? cache->GetContext() : block.home);
}

inline void Close(Use& use) {
  if (use.cache != nullptr) use.cache->Close(use);
  use = {};
}

// The block stays tied to its graphs.
inline void CloseForeignUses(Block& block) {
  ForeignUses& foreign = *block.foreign;
  Close(foreign.leading);
  for (Use& use : foreign.recorded) Close(use);
  foreign.recorded.clear();
  foreign.graphs.caller.reset();
}

inline void CloseAllUses(Block& block) {
  Close(block.owner);
  block.in_unknown_graph = false;
  if (!block.foreign) return;
  CloseForeignUses(block);
  block.foreign->graphs = {};
}

// Ends the open uses without touching their streams.
inline void Unfence(Block& block) {
  block.ForEachUse([](Use& use) {
    if (use.IsOpen()) use.state = Use::State::kUnfenced;
  });
}

inline bool HasUnfencedUse(Block& block) {
  return block.FindUse([](const Use& use) { return use.NeedsDrain(); }) != nullptr;
}

// Whether its fences, once finished, show that nothing uses the block.
inline bool IsFullyFenced(Block& block) { return !block.WasInGraph() && !HasUnfencedUse(block); }

inline bool HasOwedFence(Block& block) {
  return block.FindUse([](const Use& use) { return use.fence != nullptr && use.cache->Owes(use); }) != nullptr;
}

inline bool IsFencedOnlyIn(const Context& context, Block& block) {
  return block.FindUse([&](const Use& use) { return use.fence != nullptr && use.cache->GetContext() != &context; }) ==
         nullptr;
}

// Polls the fences in turn. Gives the first use whose fence is pending, or null. A stranded use becomes unfenced.
inline Use* FindPendingUse(Block& block) {
  return block.FindUse([&block](Use& use) {
    const Progress progress = use.fence != nullptr ? use.cache->Poll(block, use) : Progress::kFinished;
    if (progress == Progress::kStranded && !use.NeedsDrain()) use.state = Use::State::kUnfenced;
    return progress == Progress::kPending;
  });
}

// A use whose wait fails becomes unfenced.
[[gnu::noinline]] inline void WaitForFences(Block& block) {
  block.ForEachUse([](Use& use) {
    if (use.fence != nullptr && !use.cache->Wait(use) && !use.NeedsDrain()) use.state = Use::State::kUnfenced;
  });
}

// Makes an open use's stream follow every fence of the block, and gives that use a fence which stands for them all.
inline bool OrderAfterUses(Use& own, Block& block) {
  const auto is_unordered = [&own](const Use& use) {
    return use.fence != nullptr && !own.cache->WaitInStream(own, use);
  };
  return block.FindUse(is_unordered) == nullptr && own.cache->CoverWaits(own);
}

// The owner's fence covers these, and without them the owner may reuse the block at once.
[[gnu::noinline]] inline void DropUsesOfOwnStream(Block& block) {
  if (!block.foreign || !block.owner.IsOpen()) return;
  std::vector<Use>& recorded = block.foreign->recorded;
  const auto own = std::partition(recorded.begin(), recorded.end(),
                                  [&block](const Use& use) { return use.cache != block.owner.cache; });
  std::for_each(own, recorded.end(), [](Use& use) { Close(use); });
  recorded.erase(own, recorded.end());
}

// Closes a use unless it has been handed on.
class ScopedUse {
 public:
  ScopedUse() = default;
  ScopedUse(const ScopedUse&) = delete;
  ScopedUse& operator=(const ScopedUse&) = delete;
  ~ScopedUse() { Close(use_); }

  Use& Get() { return use_; }
  Use HandOn() { return std::exchange(use_, {}); }

 private:
  Use use_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
