// Which streams have read or written a block, so that the next access can follow those that it conflicts with.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "../../detail/gpu/errors.hpp"
#include "../../errors.hpp"
#include "event.hpp"
#include "stream_ref.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

enum class Access : std::uint8_t { kRead, kWrite };

inline bool Conflict(Access first, Access second) { return first == Access::kWrite || second == Access::kWrite; }

// The caller queues its work after it has been given the pointer, so an access stays open, with no event, until a
// conflicting one needs to know its end. A block that only one stream uses never costs an event.
//
// Reads may come from many threads at once. A write comes alone, except between CloseAll and the end of a parallel
// loop.
class History {
 public:
  [[nodiscard]] bool IsEmpty() const { return is_empty_.load(); }

  // Notes an access without ordering it.
  void Open(const StreamRef& stream, Access access) {
    const std::scoped_lock lock(mutex_);
    EntryFor(stream, access).Open();
  }

  // Makes the calling thread's `stream` wait for the conflicting accesses, and opens one.
  void Begin(const StreamRef& stream, Access access) {
    const std::scoped_lock lock(mutex_);
    Entry& own = EntryFor(stream, access);
    for (Entry& other : entries_) {
      if (other.stream == stream || !Conflict(access, other.access)) continue;
      Close(other);
      Follow(other, stream);
    }
    if (access == Access::kWrite) ForgetAll();  // Whoever follows this write follows them too.
    own.Open();
  }

  // Makes the block's own stream follow each conflicting access, once. It closes none, since a program may ask for the
  // bare pointer before it has queued another stream's work.
  void CatchUp(const StreamRef& home, Access access) {
    const std::scoped_lock lock(mutex_);
    for (Entry& other : entries_) {
      if (other.caught_up || other.stream == home || !Conflict(access, other.access)) continue;
      Check(TryMark(other), kRecording);
      FollowOrWait(other, home);
      other.caught_up = true;
    }
  }

  // Follows only what CloseAll closed. Other threads may have yet to queue the work of the accesses opened since.
  void BeginInParallel(const StreamRef& stream, Access access) {
    const std::scoped_lock lock(mutex_);
    Entry& own = EntryFor(stream, access);
    for (const Entry& other : entries_) {
      if (Conflict(access, other.access)) Follow(other, stream);
    }
    own.Open();
  }

  // Closes an access at once, so that nobody waits for the stream's later work. On failure it stays open.
  void End(const StreamRef& stream, Access access) {
    const std::scoped_lock lock(mutex_);
    Entry& own = EntryFor(stream, access);
    own.Open();
    SucceededElseClear(TryClose(own));
  }

  void CloseAll() {
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : entries_) Close(entry);
  }

  [[nodiscard]] bool HostWouldBlock(Access access) {
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : entries_) {
      if (!Conflict(access, entry.access)) continue;
      Close(entry);
      if (!entry.pending) continue;
      const cudaError_t error = InRelaxedCaptureMode([&entry] { return cudaEventQuery(entry.event.Get()); });
      if (error == cudaErrorNotReady) return true;
      Check(error, "query a buffer's use");
      entry.pending = false;
    }
    return false;
  }

  // Waits without the mutex, so other readers can still query and copy. They start no access that we conflict with.
  void WaitOnHost(Access access) {
    while (const cudaEvent_t event = FindPending(access)) {
      Wait(event);
      NoteFinished(event);
    }
  }

  // For the last owner only. It takes no lock, since in a forked child a thread that is gone may hold it.
  void AbandonEvents() {
    for (Entry& entry : entries_) entry.event.Release();
  }

 private:
  struct Entry {
    StreamRef stream;
    Access access = Access::kRead;
    bool open = false;       // The stream may have work on the block that the event does not cover.
    bool pending = false;    // The event is recorded, and still matters.
    bool caught_up = false;  // CatchUp has seen it since it was last opened.
    Event event;

    void Open() {
      open = true;
      caught_up = false;
    }
  };

  static constexpr const char* kRecording = "record an event on a stream that used a buffer";

  // Makes the event cover what an open access has queued so far.
  static cudaError_t TryMark(Entry& entry) {
    if (!entry.open) return cudaSuccess;
    const cudaError_t error = entry.event.Record(entry.stream);
    if (error == cudaSuccess) entry.pending = true;
    return error;
  }

  static cudaError_t TryClose(Entry& entry) {
    const cudaError_t error = TryMark(entry);
    if (error == cudaSuccess) entry.open = false;
    return error;
  }

  static void Close(Entry& entry) { Check(TryClose(entry), kRecording); }

  static void Wait(cudaEvent_t event) {
    Check(InRelaxedCaptureMode([event] { return cudaEventSynchronize(event); }), "wait for a buffer's use");
  }

  // A capture cannot wait for work outside it. But its graph runs later than now, so the CPU's wait orders them too.
  static void FollowOrWait(const Entry& entry, const StreamRef& waiter) {
    if (entry.pending) IsCapturing(waiter.handle) ? Wait(entry.event.Get()) : Follow(entry, waiter);
  }

  static void Follow(const Entry& entry, const StreamRef& waiter) {
    if (!entry.pending) return;
    const auto wait = [&] { return cudaStreamWaitEvent(waiter.handle, entry.event.Get(), 0); };
    Check(InContextOf(waiter.handle, wait), "make a stream wait");
  }

  Entry& EntryFor(const StreamRef& stream, Access access) {
    for (Entry& entry : entries_) {
      if (entry.stream == stream && entry.access == access) return entry;
    }
    is_empty_.store(false);
    return entries_.emplace_back(Entry{stream, access, false, false, false, {}});
  }

  void ForgetAll() {
    for (Entry& entry : entries_) entry.open = entry.pending = false;
  }

  cudaEvent_t FindPending(Access access) {
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : entries_) {
      if (!Conflict(access, entry.access)) continue;
      Close(entry);
      if (entry.pending) return entry.event.Get();
    }
    return nullptr;
  }

  void NoteFinished(cudaEvent_t event) {
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : entries_) {
      if (entry.event.Get() == event) entry.pending = false;
    }
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;        // Guarded by mutex_. At most two for each stream.
  std::atomic<bool> is_empty_{true};  // Written under mutex_.
};

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
