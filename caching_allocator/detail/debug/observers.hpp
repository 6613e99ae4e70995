// Shows what the allocator does to the log, the trace, poison and the user's observers.
// With none of them in use, an allocate or free pays one branch.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "../../observer.hpp"
#include "../../options.hpp"
#include "../base/brief_mutex.hpp"
#include "../cache/block_map.hpp"
#include "../upstream/upstream.hpp"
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
    NoteChange();
  }

  [[nodiscard]] bool AreActive() const { return Rarely(*debug_ || has_others_.load(std::memory_order_relaxed)); }

  [[nodiscard]] bool IsDebugging() const { return *debug_ || options_.poison || options_.no_cache; }

  // --- The user's. Both may throw std::bad_alloc.

  void Add(std::shared_ptr<Observer> observer) {
    Change([&observer](List& list) { list.push_back(std::move(observer)); });
  }

  bool Remove(const Observer& observer) {
    bool removed = false;
    Change([&](List& list) {
      const auto found = std::find_if(list.begin(), list.end(), [&](auto& other) { return other.get() == &observer; });
      removed = found != list.end();
      if (removed) list.erase(found);
    });
    return removed;
  }

  // At the allocator's end.
  void RemoveAll() noexcept {
    std::shared_ptr<const List> old;
    const std::scoped_lock lock(mutex_);
    old.swap(users_);
    NoteChange();
  }

  [[nodiscard]] bool HasUsers() const { return has_users_.load(); }

  // --- Events.

  [[nodiscard]] DriverListener Listener() {
    DriverListener listener{nullptr, has_users_, [this](DriverChange change, Span span, int device) {
                              const DriverEvent event{kind_.Type(), device, span.Pointer(), span.bytes};
                              TellUsers([&](Observer& user) {
                                change == DriverChange::kTaken ? user.OnReserve(event) : user.OnRelease(event);
                              });
                            }};
    if (options_.poison) listener.forget = [this](Span span) { poison_.Forget(span); };
    return listener;
  }

  [[gnu::noinline]] void Allocated(const Block& block) noexcept {
    if (poisons_ && !kind_.AllowsAccessBesideKernels() && poisons_.exchange(false)) {
      Log(options_, "managed memory is not poisoned: a device lacks concurrentManagedAccess");
    }
    if (const Damage damage = poisons_ ? poison_.FillFresh(block) : std::nullopt) {
      Log(options_, "write after free: %s block %p of %zu bytes was changed at offset %zu", kind_.Name(), block.address,
          block.bytes, *damage);
    }
    TellAll([event = EventOf(block)](Observer& observer) { observer.OnAllocate(event); });
  }

  [[gnu::noinline]] void Freeing(const Block& block) noexcept {
    TellAll(OnFree(block));
    if (poisons_) poison_.FillFreed(block);
  }

  [[gnu::noinline]] void FreeingIdle(const Block& block) noexcept {
    TellAll(OnFree(block));
    if (poisons_) poison_.FillIdle(block);
  }

  // Poison would fill the block on its stream, which may be gone.
  [[gnu::noinline]] void FreeingUnfilled(const Block& block) noexcept { TellAll(OnFree(block)); }

  // The allocator may be gone, and its `debug` with it.
  void FreeingForPeer(const Block& block) noexcept { TellAllButLog(OnFree(block)); }

  // Every observer is asked, so that each can free what it has.
  bool WantRetry(const FailureEvent& event) noexcept {
    bool retry = false;
    TellUsers([&](Observer& user) { retry = user.OnOutOfMemory(event) || retry; });
    return retry;
  }

  void Failed(const FailureEvent& event) noexcept {
    TellAll([&event](Observer& observer) { observer.OnFailure(event); });
  }

  [[gnu::cold]] void ReportLeaks(BlockMap& map) const {
    map.ClaimIf([](const Block&) { return true; }).ForEach([this](Block& block) {
      Log(options_, "leak: %s block %p of %zu bytes is still live, from stream %p", kind_.Name(), block.address,
          block.requested, static_cast<void*>(block.LeadingUse().stream));
      block.Publish();  // A peer may yet free it.
    });
  }

 private:
  using List = std::vector<std::shared_ptr<Observer>>;

  // A list is never changed once it is shared, so callbacks can run on it with no lock.
  template <typename Edit>
  [[gnu::cold]] void Change(Edit edit) {
    std::shared_ptr<const List> old;  // Outlives the lock, since it may end an observer.
    const std::scoped_lock lock(mutex_);
    auto list = users_ ? std::make_shared<List>(*users_) : std::make_shared<List>();
    edit(*list);
    old = std::exchange(users_, std::move(list));
    NoteChange();
  }

  void NoteChange() {
    has_users_.store(users_ && !users_->empty());
    has_others_.store(has_users_ || trace_ || options_.poison || options_.no_cache);
  }

  [[nodiscard]] BlockEvent EventOf(const Block& block) const {
    const int device = ContextOf(block, kind_).Device();
    return {kind_.Type(), device, block.address, block.requested, block.bytes, block.LeadingUse().stream};
  }

  struct FreeCall {
    BlockEvent event;
    void operator()(Observer& observer) const { observer.OnFree(event); }
  };
  [[nodiscard]] FreeCall OnFree(const Block& block) const { return {EventOf(block)}; }

  template <typename Call>
  void TellAll(Call call) noexcept {
    if (*debug_) call(log_);
    TellAllButLog(call);
  }

  template <typename Call>
  [[gnu::noinline]] void TellAllButLog(Call call) noexcept {
    if (trace_) call(*trace_);
    TellUsers(call);
  }

  template <typename Call>
  [[gnu::noinline]] void TellUsers(Call call) noexcept {
    if (!has_users_.load()) return;
    const std::shared_ptr<const List> users = CopyUsers();
    if (!users) return;
    for (const std::shared_ptr<Observer>& user : *users) {
      try {
        call(*user);
      } catch (...) {
        Log(options_, "an observer of %s memory threw an exception", kind_.Name());
      }
    }
  }

  std::shared_ptr<const List> CopyUsers() {
    const std::scoped_lock lock(mutex_);
    return users_;
  }

  const Options& options_;
  const MemoryKind kind_;
  const bool* const debug_;
  std::atomic<bool> has_others_{false};  // Than the log. Written under mutex_.
  std::atomic<bool> has_users_{false};   // Written under mutex_.
  std::atomic<bool> poisons_{options_.poison};
  LogObserver log_;
  std::optional<TraceObserver> trace_;
  Poison poison_;
  BriefMutex mutex_;
  std::shared_ptr<const List> users_;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
