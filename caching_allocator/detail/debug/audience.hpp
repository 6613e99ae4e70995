// The user's observers, and a list of the reserved memory, so that one which is added late can be told of it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "../../observer.hpp"
#include "../base/brief_mutex.hpp"
#include "../base/lookup_table.hpp"
#include "../upstream/upstream.hpp"
#include "log.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// No lock is held during a callback.
template <typename = void>
class Audience {
 public:
  // `bit` of `flags` is set while an observer watches blocks.
  Audience(const Options& options, Memory memory, std::atomic<unsigned>& flags, unsigned bit)
      : options_(options), memory_(memory), flags_(flags), bit_(bit) {}

  [[nodiscard]] bool Exists() const { return exists_.load(); }

  // These two may throw std::bad_alloc, and have then changed nothing.

  [[gnu::cold]] void Add(std::shared_ptr<Observer> observer) {
    const auto member = std::make_shared<Member>();
    member->watches_blocks = observer->WatchesBlocks();
    member->observer = std::move(observer);
    Change([&](List& list) {
      if (unlisted_ != 0) throw std::bad_alloc();
      member->joined = reservations_;
      list.push_back(member);
    });
    for (DriverEvent memory; Advance(*member, memory);) {
      if (memory.pointer != nullptr) Call(*member, [&memory](Observer& late) { late.OnReserve(memory); });
      std::this_thread::yield();  // The mutex is not fair, and a miss may be waiting for it.
    }
  }

  [[gnu::cold]] bool Remove(const Observer& observer) {
    bool removed = false;
    Change([&](List& list) {
      const auto is_it = [&observer](const auto& member) { return member->observer.get() == &observer; };
      const auto found = std::find_if(list.begin(), list.end(), is_it);
      removed = found != list.end();
      if (!removed) return;
      (*found)->joined = 0;
      list.erase(found);
    });
    return removed;
  }

  // At the allocator's end.
  void RemoveAll() noexcept {
    std::shared_ptr<const List> old;
    const std::scoped_lock lock(mutex_);
    old.swap(members_);
    Summarize({});
  }

  template <typename Event>
  [[gnu::noinline]] void Tell(Event event) noexcept {
    if (const std::shared_ptr<const List> members = Exists() ? CopyMembers() : nullptr) {
      for (const auto& member : *members) Call(*member, event);
    }
  }

  void Announce(DriverChange change, const DriverEvent& memory) noexcept {
    const std::shared_ptr<const List> members = Note(change, memory);
    if (!members || members->empty()) return;
    Transit::RunCallback([&] {
      for (const auto& member : *members) {
        if (change == DriverChange::kLeaving) AwaitTelling(*member, memory);
        Call(*member, [&](Observer& observer) {
          change == DriverChange::kTaken ? observer.OnReserve(memory) : observer.OnRelease(memory);
        });
      }
    });
  }

 private:
  // An address, and the number of reservations before it. A dead context's memory may still be listed when the driver
  // gives its address out again.
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  // Add tells it of the older reservations in the order of their keys.
  struct Member {
    [[nodiscard]] bool HasYetToHearOf(Key key) const { return key.second < joined && key >= next; }

    std::shared_ptr<Observer> observer;
    bool watches_blocks = true;
    std::uint64_t joined = 0;  // Guarded by mutex_, as is `next`. The reservations before it came.
    Key next;
    std::atomic<const void*> being_told{nullptr};  // Written under mutex_.
    const std::thread::id adder = std::this_thread::get_id();
  };
  using List = std::vector<std::shared_ptr<Member>>;

  // A list is never changed once it is shared, so callbacks can run on it with no lock.
  template <typename Edit>
  [[gnu::cold]] void Change(Edit edit) {
    std::shared_ptr<const List> old;  // Outlives the lock, since it may end an observer.
    const std::scoped_lock lock(mutex_);
    auto list = members_ ? std::make_shared<List>(*members_) : std::make_shared<List>();
    edit(*list);
    Summarize(*list);
    old = std::exchange(members_, std::move(list));
  }

  // For those who ask without the mutex, which the caller holds.
  void Summarize(const List& list) {
    const auto watches_blocks = [](const auto& member) { return member->watches_blocks; };
    std::any_of(list.begin(), list.end(), watches_blocks) ? flags_ |= bit_ : flags_ &= ~bit_;
    exists_.store(!list.empty());
  }

  std::shared_ptr<const List> CopyMembers() {
    const std::scoped_lock lock(mutex_);
    return members_;
  }

  // Gives those who must hear of the change. Anyone who is added later finds it in the list.
  std::shared_ptr<const List> Note(DriverChange change, const DriverEvent& memory) {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t address = KeyOf(memory.pointer);
    try {
      if (change == DriverChange::kLeaving) return Unlist(address, memory.bytes);
      reserved_.try_emplace({address, reservations_++}, memory);
    } catch (const std::bad_alloc&) {
      if (change == DriverChange::kTaken) ++unlisted_;
    }
    return members_;
  }

  // Gives the members that have heard of this memory. May throw std::bad_alloc, but only while Add is running.
  std::shared_ptr<const List> Unlist(std::uint64_t address, std::size_t bytes) {
    auto entry = reserved_.lower_bound({address, 0});
    const auto has_address = [&] { return entry != reserved_.end() && entry->first.first == address; };
    while (has_address() && entry->second.bytes != bytes) ++entry;
    if (!has_address()) {
      --unlisted_;
      return members_;
    }
    const auto is_unaware = [key = entry->first](const auto& member) { return member->HasYetToHearOf(key); };
    reserved_.erase(entry);
    if (!members_ || std::none_of(members_->begin(), members_->end(), is_unaware)) return members_;
    auto aware = std::make_shared<List>(*members_);
    aware->erase(std::remove_if(aware->begin(), aware->end(), is_unaware), aware->end());
    return aware;
  }

  // One step of Add's way through the list, so that no other call waits for all of it. False at the end.
  // `memory` is left empty if the member has heard of this reservation already.
  bool Advance(Member& member, DriverEvent& memory) {
    const std::scoped_lock lock(mutex_);
    const auto entry = member.joined != 0 ? reserved_.lower_bound(member.next) : reserved_.end();
    const bool has_entry = entry != reserved_.end();
    memory = has_entry && member.HasYetToHearOf(entry->first) ? entry->second : DriverEvent{};
    member.being_told.store(memory.pointer);
    if (has_entry) member.next = {entry->first.first, entry->first.second + 1};
    return has_entry;
  }

  // If Add is telling of this very memory on another thread, the release waits for that callback.
  static void AwaitTelling(const Member& member, const DriverEvent& memory) {
    if (member.adder == std::this_thread::get_id()) return;
    PollUntil(After(kCallbackPatience), [&] { return member.being_told.load() != memory.pointer; });
  }

  template <typename Event>
  void Call(const Member& member, Event event) const noexcept {
    try {
      event(*member.observer);
    } catch (...) {
      Log(options_, "an observer of %s memory threw an exception", NameOf(memory_));
    }
  }

  const Options& options_;
  const Memory memory_;
  std::atomic<unsigned>& flags_;
  const unsigned bit_;
  BriefMutex mutex_;
  std::atomic<bool> exists_{false};      // Written under mutex_.
  std::shared_ptr<const List> members_;  // Guarded by mutex_, as are the next three.
  std::map<Key, DriverEvent> reserved_;
  std::uint64_t reservations_ = 0;
  std::size_t unlisted_ = 0;  // Reservations that the host had no memory to list.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
