// Questions about a block that is in no free list. They take its streams' lists' mutexes, one at a time.
#pragma once

#include <utility>

#include "block.hpp"
#include "context.hpp"
#include "free_list.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Pinned memory dies with the device that allocated it, which need not be the one that it was cached for.
// `vouched` is the context of a stream that the caller has named.
inline bool IsMemoryValid(const Block& block, const Context* vouched) {
  return block.home == vouched || (Succeeded(block.home->Verify()) && !block.home->IsDead());
}

// The streams' contexts must have just been verified.
inline bool AreMarksFinished(Block& block) {
  bool finished = true;
  block.ForEachUse(
      [&](const Use& use) { finished = finished && (use.mark == nullptr || use.list->IsFinished(block, use)); });
  return finished;
}

inline bool IsFullyGuarded(Block& block) {
  bool guarded = !block.graphs && !block.in_unknown_graph;
  block.ForEachUse([&](const Use& use) { guarded = guarded && use.state == Use::State::kGuarded; });
  return guarded;
}

// A use whose wait fails becomes unguarded.
inline void WaitForMarks(Block& block) {
  block.ForEachUse([](Use& use) {
    if (use.mark == nullptr) return;
    const bool waited = Succeeded(use.list->GetContext()->Verify()) && Succeeded(use.list->Wait(use));
    if (!waited) use.state = Use::State::kUnguarded;
  });
}

inline void Close(Use& use) {
  if (use.list != nullptr) use.list->Close(use);
  use = {};
}

inline void CloseAllUses(Block& block) {
  block.ForEachUse([](Use& use) { Close(use); });
  block.others.clear();
  block.graphs.reset();
  block.in_unknown_graph = false;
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
