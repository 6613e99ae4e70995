// Shows what the allocator does to the blocks' tags, the log, the trace, poison and the user's observers.
// With none of them in use, an allocate or free pays one branch.
#pragma once

#include <atomic>
#include <optional>

#include "../../observer.hpp"
#include "../../options.hpp"
#include "audience.hpp"
#include "holders.hpp"
#include "log.hpp"
#include "poison.hpp"
#include "trace_file.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Observers see a block only while the calling thread has claimed it.
// So an address's free is always traced before its next allocation.
class Observers {
 public:
  [[gnu::cold]] Observers(const Options& options, MemoryKind kind, const bool* debug)
      : options_(options), kind_(kind), debug_(debug), log_(options), poison_(kind) {
    if (!options.trace_file.empty()) trace_.emplace(options);
    if (trace_ || options.poison || options.no_cache) active_ |= kModes;
    if (options.call_stacks || options.report_leaks || options.report_out_of_memory) active_ |= kTags;
  }

  [[nodiscard]] bool AreActive() const { return Rarely(InUse() != 0); }
  [[nodiscard]] bool WantTags() const { return (InUse() & kTags) != 0; }
  [[nodiscard]] bool WantEvents() const { return (InUse() & ~kTags) != 0; }
  [[nodiscard]] bool IsDebugging() const { return *debug_ || options_.poison || options_.no_cache; }

  Audience<>& Users() { return users_; }
  [[nodiscard]] bool HasUsers() const { return users_.Exists(); }

  // --- Events.

  [[nodiscard]] BlockEvent EventOf(const Block& block) const {
    return {kind_.Type(), ContextOf(block, kind_).Device(), block.address,     block.requested,
            block.bytes,  block.LeadingUse().stream,        LabelOf(block.tag)};
  }

  // A template, so that only a file which constructs an allocator compiles it.
  template <typename = void>
  [[nodiscard]] DriverListener Listener() {
    return [this](DriverChange change, Span span, int device) {
      if (options_.poison) poison_.Forget(span);
      users_.Announce(change, {kind_.Type(), device, span.Pointer(), span.bytes});
    };
  }

  [[gnu::noinline]] void Allocated(const Block& block) noexcept {
    if (poisons_ && !kind_.AllowsAccessBesideKernels() && poisons_.exchange(false)) {
      Log(options_, "managed memory is not poisoned: a device lacks concurrentManagedAccess");
    }
    if (const Damage damage = poisons_ ? poison_.FillFresh(block) : std::nullopt) {
      Log(options_, "write after free: %s block %p of %zu bytes was changed at offset %zu", kind_.Name(), block.address,
          block.bytes, *damage);
    }
    TellAll(BlockCall{&Observer::OnAllocate, EventOf(block)});
  }

  // Each of these four also ends the block's tag.

  [[gnu::noinline]] void Freeing(Block& block) noexcept {
    TellAll(OnFree(block));
    if (poisons_) poison_.FillFreed(block);
  }

  [[gnu::noinline]] void FreeingIdle(Block& block) noexcept {
    TellAll(OnFree(block));
    if (poisons_) poison_.FillIdle(block);
  }

  // Poison would fill the block on its stream, which may be gone.
  [[gnu::noinline]] void FreeingUnfilled(Block& block) noexcept { TellAll(OnFree(block)); }

  // The allocator may be gone, and its `debug` with it.
  void FreeingForPeer(Block& block) noexcept { TellAllButLog(OnFree(block)); }

  // Every observer is asked, so that each can free what it has.
  bool WantRetry(const FailureEvent& event) noexcept {
    bool retry = false;
    users_.Tell([&](Observer& user) { retry = user.OnOutOfMemory(event) || retry; });
    return retry;
  }

  void Failed(const FailureEvent& event) noexcept {
    TellAll([&event](Observer& observer) { observer.OnFailure(event); });
  }

 private:
  // The bits of InUse.
  static constexpr unsigned kLog = 1;
  static constexpr unsigned kTags = 2;
  static constexpr unsigned kModes = 4;
  static constexpr unsigned kUsers = 8;

  [[nodiscard]] unsigned InUse() const { return active_.load(std::memory_order_relaxed) | (*debug_ ? kLog : 0); }

  struct BlockCall {
    void (Observer::*callback)(const BlockEvent&);
    BlockEvent event;

    void operator()(Observer& observer) const {
      if (observer.WatchesBlocks()) (observer.*callback)(event);
    }
  };

  [[nodiscard, gnu::noinline]] BlockCall OnFree(Block& block) const {
    const BlockCall call{&Observer::OnFree, EventOf(block)};
    block.EndTag();
    return call;
  }

  template <typename Call>
  void TellAll(Call call) noexcept {
    if (*debug_) call(log_);
    TellAllButLog(call);
  }

  template <typename Call>
  [[gnu::noinline]] void TellAllButLog(Call call) noexcept {
    if (trace_) call(*trace_);
    users_.Tell(call);
  }

  const Options& options_;
  const MemoryKind kind_;
  const bool* const debug_;
  std::atomic<unsigned> active_{0};  // What is in use, besides the log.
  std::atomic<bool> poisons_{options_.poison};
  LogObserver log_;
  std::optional<TraceObserver> trace_;
  Poison poison_;
  LabelAlarm alarm_{active_, kTags};
  Audience<> users_{options_, kind_.Type(), active_, kUsers};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
