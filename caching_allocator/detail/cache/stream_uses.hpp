// The half of a stream's cache that ends, polls and waits for the stream's uses of blocks, under the cache's mutex.
// StreamCache adds the cached blocks.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>

#include "../base/brief_mutex.hpp"
#include "../base/directory.hpp"
#include "cache.hpp"
#include "stream_fences.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The rows of an arena's directory of stream caches. A cache may linger in a row, but is never missing from one.
struct CacheRow {
  static constexpr std::size_t kEverBound = 0;
  static constexpr std::size_t kBound = 1;
  static constexpr std::size_t kLeasing = 2;  // It has a lease on the cap, as any with a block has.
  static constexpr std::size_t kOverdue = 3;  // Its owed fence has turned a search away.
  static constexpr std::size_t Stocking(std::size_t bin) { return 4 + bin; }
};

class StreamUses : public Cache<BriefMutex> {
 public:
  [[nodiscard]] Arena& GetArena() const { return arena_; }
  // Null while unbound. Stable for as long as the caller has a Use of the cache.
  [[nodiscard]] Context* GetContext() const { return context_.load(); }
  // For a caller that has a Use of the cache, which keeps the key as it is.
  [[nodiscard]] StreamKey Key() const { return key_; }

  // --- Uses of blocks that are not in the cache.

  // Leaves an open use fenced or unfenced.
  Recording End(const Block& block, Use& use) {
    const std::scoped_lock lock(mutex_);
    Recording recording = FenceOff(block, use);
    if (use.stream == cudaStreamLegacy && recording.IsOutOfReach()) {  // Another context of the device is current.
      if (const ContextScope scope(*GetContext()); scope) recording = FenceOff(block, use);
    }
    if (recording.capturing && use.stream != cudaStreamLegacy) fences_.Owe(use);
    if (use.IsOpen()) use.state = Use::State::kUnfenced;
    return recording;
  }

  // For a use that has ended, on a stream that is capturing. Its new fence covers all the stream's work up to now.
  bool Owe(Use& use) {
    const std::scoped_lock lock(mutex_);
    return !use.NeedsDrain() && fences_.Owe(use);
  }

  // For when memory is needed, and the stream's own next call may never come. Only a call that may wait uses a barrier.
  void RecordOverdue(MayWait may_wait) {
    const std::scoped_lock lock(mutex_);
    if (fences_.NeedsBarrier() && may_wait == MayWait::kNo) return;
    if (fences_.Owes()) fences_.ForceOpen();
    listing_.Remove(CacheRow::kOverdue);
  }

  [[nodiscard]] bool Owes(const Use& use) {
    const std::scoped_lock lock(mutex_);
    return fences_.IsOwed(use.fence);
  }

  // False unless the use has the shared fence, which no free joins afterwards.
  bool WantIfShared(const Use& use) {
    const std::scoped_lock lock(mutex_);
    return fences_.WantIfShared(use.fence);
  }

  Progress Poll(const Block& block, const Use& use) {
    const std::scoped_lock lock(mutex_);
    RecordIfWorthwhile(block.bin);
    return Poll(use.fence);
  }

  // False if the fence cannot be waited for.
  [[gnu::noinline]] bool Wait(const Use& use) {
    DrainIfShared(*use.fence);
    if (!IfPending(use, [this](const Fence& fence) { return Timeline::Wait(*GetContext(), fence); })) return false;
    const std::scoped_lock lock(mutex_);
    fences_.NoteFinished(*use.fence);
    return true;
  }

  // Gives an open use a fence after all that its stream has waited for. The block's next user inherits the waits.
  bool CoverWaits(Use& own) {
    const std::scoped_lock lock(mutex_);
    const Recording recording = fences_.NewFence(own.stream);
    ClearLastError(recording.error);
    own.fence = recording.fence;
    return own.fence != nullptr;
  }

  void Close(Use& use) {
    const std::scoped_lock lock(mutex_);
    fences_.Drop(use.fence);
    --uses_;
  }

  template <typename Action>
  void IfStreamLives(const Use& use, Action action) {
    const std::scoped_lock lock(mutex_);
    if (!fences_.MayHaveOutlivedStream(use)) action(key_);
  }

  // --- Attaching. The caller has a use of the stream or has attached it, so the cache is bound to it.

  void Attach(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    fences_.Attach(stream);
  }

  Detached Detach() {
    const std::scoped_lock lock(mutex_);
    return fences_.Detach();
  }

  // For a stream that may be gone.
  void DetachWithoutRecord() {
    const std::scoped_lock lock(mutex_);
    fences_.DetachWithoutRecord();
  }

  // --- Per-thread streams.

  // Whether it is a per-thread stream whose thread has yet to exit.
  [[nodiscard]] bool IsWatched() {
    const std::scoped_lock lock(mutex_);
    return is_watched_;
  }

  // No other thread can put a fence on a per-thread stream, so its own leaves one for the blocks that outlive it.
  void OnThreadExit(StreamKey key) {
    const std::scoped_lock lock(mutex_);
    if (key != key_) return;
    is_watched_ = false;
    if (uses_ != 0 || fences_.HasOpen()) fences_.RecordLast();
  }

 protected:
  StreamUses(Listing listing, Arena& arena, CacheBudget& budget)
      : Cache(budget, BlockState::kStreamCached, /*crowd=*/4), arena_(arena), listing_(listing) {}

  Recording FenceOff(const Block& block, Use& use) {
    const bool reused_in_order = use.fence != nullptr;
    const Recording recording = fences_.FenceOff(use);
    if (!reused_in_order && fences_.IsAttached() && recording.fence != nullptr) AddToBatch(block);
    return recording;
  }

  bool TryShareFence(Block& block) {
    if (fences_.IsAttached()) return false;
    if (block.owner.stream == cudaStreamPerThread && !is_watched_) return false;  // Its thread is already exiting.
    return fences_.TryShare(block.owner, block.bytes, bins_.GetBudget().sharing);
  }

  // The stream may be gone, so only a wait for its whole context shows that a shared fence's work has ended.
  void DrainIfShared(const Fence& fence) {
    std::unique_lock lock(mutex_);
    if (!fences_.WantIfShared(&fence)) return;
    lock.unlock();
    if (!SucceededElseClear(GetContext()->Drain())) return;
    lock.lock();
    fences_.FinishIfShared(fence);
  }

  void RecordIfDue(cudaStream_t stream) {
    if (Usually(!fences_.IsDue())) return;
    fences_.RecordOwed(stream);
    listing_.Remove(CacheRow::kOverdue);
  }

  // Runs `await` with no lock, unless the fence has finished. False if that fails, or if the fence cannot be recorded.
  template <typename Await>
  bool IfPending(const Use& use, Await await) {
    {
      const std::scoped_lock lock(mutex_);
      if (fences_.IsOwed(use.fence)) fences_.ForceOpen();
      if (Poll(use.fence) == Progress::kFinished) return true;
      if (!use.fence->recorded) return false;
    }
    return SucceededElseClear(await(*use.fence));
  }

  void AddToBatch(const Block& block) {
    Batch& batch = bins_.BatchOf(block.bin);
    batch.Add(fences_.OpenSequence(), block.bytes);
    if (batch.IsFull()) fences_.TryRecordAttached();
  }

  void RecordIfWorthwhile(std::size_t bin) {
    if (fences_.IsAttached() && bins_.BatchOf(bin).IsWorthRecording(fences_.OpenSequence())) {
      fences_.TryRecordAttached();
    }
  }

  Progress Poll(const Fence* fence) {
    // The thread has gone without a last fence, so nothing else will ever record this one.
    if (!is_watched_ && fences_.NeedsBarrier() && fences_.IsOpen(fence)) fences_.ForceOpen();
    if (fences_.IsOwed(fence)) listing_.Add(CacheRow::kOverdue);
    return fences_.Ask(*fence);
  }

  // These two are read with no lock, so they lie apart from what a warm call writes.
  alignas(kCacheLine) Arena& arena_;
  std::atomic<Context*> context_{nullptr};  // Written under mutex_.

  // These are guarded by mutex_.
  alignas(kCacheLine) StreamKey key_ = 0;
  std::size_t uses_ = 0;     // Uses that name this cache, apart from those of its own blocks.
  bool is_watched_ = false;  // It is a per-thread stream, whose thread will call OnThreadExit.
  Listing listing_;
  StreamFences fences_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
