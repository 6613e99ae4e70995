// The blocks freed on one stream. Its mutex is the only lock that a warm allocate or free takes.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "../base/brief_mutex.hpp"
#include "../base/directory.hpp"
#include "cache.hpp"
#include "heuristics.hpp"
#include "stream_fences.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct PutResult {
  enum class Outcome : std::uint8_t { kCached, kOverCap, kNoFence };
  Outcome outcome = Outcome::kCached;
  cudaError_t error = cudaSuccess;
};

// The rows of an arena's directory of stream caches. A cache may linger in a row, but is never missing from one.
struct CacheRow {
  static constexpr std::size_t kEverBound = 0;
  static constexpr std::size_t kBound = 1;
  static constexpr std::size_t kLeasing = 2;  // It has a lease on the cap, as any with a block has.
  static constexpr std::size_t kOverdue = 3;  // Its owed fence has turned a search away.
  static constexpr std::size_t Stocking(std::size_t bin) { return 4 + bin; }
};

// A cache outlives its stream and is then bound to another, so a method that is given a key checks it.
class alignas(kCacheLine) StreamCache : public Cache<BriefMutex> {
 public:
  StreamCache(Listing listing, Arena& arena, CacheBudget& budget)
      : Cache(budget, BlockState::kStreamCached, /*crowd=*/4), listing_(listing), arena_(arena) {}

  [[nodiscard]] Arena& GetArena() const { return arena_; }
  // Null while unbound. Stable for as long as the caller has a Use of the cache.
  [[nodiscard]] Context* GetContext() const { return context_.load(); }
  // For a caller that has a Use of the cache, which keeps the key as it is.
  [[nodiscard]] StreamKey Key() const { return key_; }
  [[nodiscard]] std::uint64_t OlderBits() const { return listing_.OlderBits(); }  // It never changes.

  // --- The warm path.

  // The lock spans the record: until then no other stream may see the block.
  // Unless the block is cached, it is still claimed, and still counted as live.
  PutResult Put(Block& block, Aside aside) {
    const std::scoped_lock lock(mutex_);
    if (!Lease(block.bytes, aside)) return {PutResult::Outcome::kOverCap};
    const Recording recording = FenceOff(block, block.owner);
    if (Rarely(recording.fence == nullptr)) return {PutResult::Outcome::kNoFence, recording.error};
    Push(block);
    return {};
  }

  // As Put, for a block that the caller knows to have no work. False if the cap is full, or if the block
  // would take long to put in the order of its fence.
  bool PutIdle(Block& block) {
    const std::scoped_lock lock(mutex_);
    return PushIdle(block);
  }

  // False also if the mutex stays taken.
  bool TryPutIdle(Block& block) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock && PushIdle(block);
  }

  // The key is zero if the caller found the cache by an attached handle.
  Block* Take(StreamKey key, cudaStream_t stream, const Size& size, Reuse reuse) {
    const std::scoped_lock lock(mutex_);
    if (Rarely(key != 0 ? key != key_ : !fences_.IsAttachedAs(stream))) return nullptr;
    RecordIfOwed(stream);
    Block* block = reuse == Reuse::kInStreamOrder ? bins_.Newest(size) : OldestIfFinished(size);
    if (Rarely(block == nullptr)) return nullptr;
    bins_.Remove(*block);
    // A pending block keeps its fence: its last user's work may outlast a FreeAsync on another stream.
    if (reuse == Reuse::kWhenFinished || block->owner.fence->sequence == 0) fences_.Drop(block->owner.fence);
    block->owner = NewUse(stream, block->owner.fence);
    block->requested = size.requested;
    bins_.CountLive(*block, Source::kSameStream);
    return block;
  }

  // --- Uses of blocks that are not in here.

  std::optional<Use> Open(StreamKey key, cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    if (key != key_) return std::nullopt;
    RecordIfOwed(stream);
    return NewUse(stream, nullptr);
  }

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
    return fences_.Owes() && fences_.IsOpen(use.fence);
  }

  Progress Poll(const Block& block, const Use& use) {
    const std::scoped_lock lock(mutex_);
    RecordIfWorthwhile(block.bin);
    return Poll(use.fence);
  }

  // False if the fence cannot be waited for.
  [[gnu::noinline]] bool Wait(const Use& use) {
    if (!IfPending(use, [this](const Fence& fence) { return Timeline::Wait(*GetContext(), fence); })) return false;
    const std::scoped_lock lock(mutex_);
    fences_.NoteFinished(*use.fence);
    return true;
  }

  // Makes the stream of `own`, an open use of this cache, wait for another's fence. False if it cannot.
  bool WaitInStream(const Use& own, const Use& other) const {
    return other.cache->IfPending(other, [&](const Fence& fence) { return fences_.WaitInStream(own.stream, fence); });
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

  // --- Blocks that leave for other streams or for the driver. A settled block is idle, or else unfenced for good.

  Block* StealSettled(const Size& size) {
    const std::scoped_lock lock(mutex_);
    RecordIfWorthwhile(size.bin);
    Block* block = RemoveIfSettled(bins_.Oldest(size));
    if (block != nullptr) bins_.StealsOf(size.bin).CountSteal();
    return block;
  }

  // Gives `consume` the settled blocks of that bin and above, under the mutex, until it says that it has enough.
  template <typename Consume>
  void GiveUpSettled(std::size_t lowest_bin, Spare spare, Consume consume) {
    const std::scoped_lock lock(mutex_);
    const std::size_t keep = spare == Spare::kAllowance ? allowance_.Bytes() : 0;
    const std::size_t cached = bins_.CachedBytes();
    std::uint64_t pending = UINT64_MAX;  // No fence from this one on has finished.
    // By size alone, the allowance would fill up with the smallest blocks, however long ago they were asked for.
    const bool has_enough = spare == Spare::kAllowance && lowest_bin == 0 && GiveUpOldest(keep, pending, consume);
    if (!has_enough) GiveUpLargest(lowest_bin, keep, pending, consume);
    if (spare == Spare::kAllowance && bins_.CachedBytes() < cached) allowance_.CountLoss();
  }

  // `look` gets the bins to read, and says what could be carved from them.
  template <typename Look>
  auto LookForCarving(Look look) {
    const std::scoped_lock lock(mutex_);
    return look(std::as_const(bins_));
  }

  // `carve` gets the bins, and a function to call for each block that it cuts into. Gives a use with the newest of
  // those blocks' fences, or an idle one if there was none.
  template <typename Carve>
  Use InheritFences(Carve carve) {
    const std::scoped_lock lock(mutex_);
    Fence* newest = nullptr;
    carve(bins_, [&](Block& block, bool is_used_up) {
      if (newest == nullptr || newest->sequence < block.owner.fence->sequence) {
        fences_.Drop(newest);
        newest = Timeline::Hold(block.owner.fence);
      }
      if (!is_used_up) return;
      fences_.Drop(block.owner.fence);
      block.owner = {};
    });
    if (newest == nullptr) return {};
    bins_.ReturnUnusedLease();
    ++uses_;
    return {this, nullptr, newest, fences_.Detachments(), Use::State::kFenced};
  }

  // The block that `choose` picks from the bins, if any. It may be pending, and keeps its use.
  template <typename Choose>
  Block* TakePending(Choose choose) {
    const std::scoped_lock lock(mutex_);
    Block* block = choose(bins_);
    return block != nullptr ? &RemoveWithUse(*block) : nullptr;
  }

  template <typename Predicate>
  [[gnu::noinline]] void TakePendingIf(Predicate accepts, BlockQueue& taken) {
    const std::scoped_lock lock(mutex_);
    bins_.ForEachBlock([&](Block& block) {
      if (accepts(block)) taken.PushBack(RemoveWithUse(block));
    });
  }

  // --- Counters and the lease.

  // Whether the stream should have a new block of the bin instead of stealing one: see StealHistory.
  bool TryGrowPrivately(std::size_t bin) {
    const std::scoped_lock lock(mutex_);
    return bins_.StealsOf(bin).TryGrow();
  }

  // Zero if the stream has had that many hits in the bin since this was last asked.
  std::size_t BytesUnlessRepeating(std::size_t bin, std::uint64_t hits) {
    const std::scoped_lock lock(mutex_);
    return bins_.TakeRecentHits(bin) < hits ? bins_.BytesIn(bin) : 0;
  }

  void ReturnUnusedLease() {
    const std::scoped_lock lock(mutex_);
    bins_.ReturnUnusedLease();
    if (bins_.IsEmpty()) listing_.Remove(CacheRow::kLeasing);
  }

  void AddUsage(std::vector<Usage>& by_bin) {
    const std::scoped_lock lock(mutex_);
    bins_.AddUsage(by_bin, [this](Block& block) { return Poll(block.owner.fence) != Progress::kFinished; });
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

  // --- Binding.

  // `is_watched`: it is a per-thread stream, whose thread will call OnThreadExit.
  void Bind(const StreamIdentity& stream, bool is_watched) {
    const std::scoped_lock lock(mutex_);
    key_ = stream.key;
    is_watched_ = is_watched;
    context_.store(stream.location.context);
    fences_.Bind(stream);
    listing_.Add(CacheRow::kEverBound);
    listing_.Add(CacheRow::kBound);
  }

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
    if (uses_ != 0) fences_.RecordLast();
  }

  // Called at each sweep: whether the cache should give up its blocks. One whose stream is known to live gets longer.
  // A cache with no new use also leaves the rows of its empty bins, so that misses no longer come by.
  bool HasGoneQuiet() {
    constexpr std::uint8_t kSweepsOfGrace = 4;
    const std::scoped_lock lock(mutex_);
    const std::uint8_t quiet_sweeps = quiet_sweeps_;
    if (quiet_sweeps < kSweepsOfGrace) ++quiet_sweeps_;
    if (quiet_sweeps == 0) return false;
    if (std::exchange(may_linger_, !bins_.IsEmpty())) LeaveRowsOfEmptyBins();
    return IsUnused() || (quiet_sweeps == kSweepsOfGrace && !bins_.IsEmpty());
  }

  // The key that the cache had, or zero if it is still needed.
  StreamKey TryUnbind() {
    const std::scoped_lock lock(mutex_);
    if (!IsUnused() || !bins_.IsEmpty()) return 0;
    bins_.ReturnUnusedLease();
    for (std::size_t bin = 0; bin < bins_.Count(); ++bin) bins_.StealsOf(bin) = {};
    allowance_ = {};
    LeaveRowsOfEmptyBins();
    listing_.Remove(CacheRow::kLeasing);
    listing_.Remove(CacheRow::kBound);
    listing_.Remove(CacheRow::kOverdue);
    fences_.DropAll();
    context_.store(nullptr);
    return std::exchange(key_, 0);
  }

  // Each block is fenced, on this stream, in order, and can be found through the directory.
  [[nodiscard]] bool IsConsistent() {
    const std::scoped_lock lock(mutex_);
    bool consistent = bins_.IsConsistent() && (bins_.LeasedBytes() == 0 || listing_.IsIn(CacheRow::kLeasing));
    bins_.ForEachBlock([&](const Block& block) {
      const Use& use = block.owner;
      consistent = consistent && use.cache == this && use.state == Use::State::kFenced && use.fence->stream == key_ &&
                   (block.previous == nullptr || block.previous->owner.fence->sequence <= use.fence->sequence) &&
                   listing_.IsIn(CacheRow::Stocking(block.bin));
    });
    return consistent;
  }

 private:
  [[nodiscard]] bool IsUnused() const { return key_ != 0 && uses_ == 0 && !fences_.IsAttached(); }

  Use NewUse(cudaStream_t stream, Fence* fence) {
    ++uses_;
    quiet_sweeps_ = 0;
    fences_.ForgetLast();
    return {this, stream, fence, fences_.Detachments(), Use::State::kOpen};
  }

  // The row comes first, so that whoever lowers the cap finds every cache that may have leased under the old one.
  bool Lease(std::size_t bytes, Aside aside) {
    if (Usually(bins_.HasLeaseFor(bytes))) return true;
    listing_.Add(CacheRow::kLeasing);
    return bins_.Lease(bytes, aside);
  }

  bool PushIdle(Block& block) {
    if (!Lease(block.bytes, Aside::kLeave)) return false;
    const std::optional<Block*> next = bins_.PlaceOf(block.bin, fences_.FenceWithoutWork(block.owner));
    if (!next) return false;
    block.owner.state = Use::State::kFenced;
    Push(block, *next);
    return true;
  }

  void Push(Block& block, Block* next = nullptr) {
    bins_.CountFreed(block);
    block.age = bins_.Now();
    bins_.Push(block, next);
    listing_.Add(CacheRow::Stocking(block.bin));
    may_linger_ = true;
    --uses_;
  }

  Recording FenceOff(const Block& block, Use& use) {
    const bool reused_in_order = use.fence != nullptr;
    const Recording recording = fences_.FenceOff(use);
    if (!reused_in_order && fences_.IsAttached() && recording.fence != nullptr) AddToBatch(block);
    return recording;
  }

  void RecordIfOwed(cudaStream_t stream) {
    if (Usually(!fences_.Owes())) return;
    fences_.RecordOwed(stream);
    listing_.Remove(CacheRow::kOverdue);
  }

  // Runs `await` with no lock, unless the fence has finished. False if that fails, or if the fence cannot be recorded.
  template <typename Await>
  bool IfPending(const Use& use, Await await) {
    {
      const std::scoped_lock lock(mutex_);
      if (fences_.Owes() && fences_.IsOpen(use.fence)) fences_.ForceOpen();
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
    if (fences_.Owes() && fences_.IsOpen(fence)) listing_.Add(CacheRow::kOverdue);
    return fences_.Ask(*fence);
  }

  Block* OldestIfFinished(const Size& size) {
    RecordIfWorthwhile(size.bin);
    Block* block = bins_.Oldest(size);
    return block != nullptr && Poll(block->owner.fence) == Progress::kFinished ? block : nullptr;
  }

  Block* RemoveIfSettled(Block* block) {
    const Progress progress = block != nullptr ? Poll(block->owner.fence) : Progress::kPending;
    if (progress == Progress::kPending) return nullptr;
    Use& use = RemoveWithUse(*block).owner;
    fences_.Drop(use.fence);
    if (progress == Progress::kStranded) {
      use.state = Use::State::kUnfenced;
    } else {
      use = {};
      --uses_;
    }
    return block;
  }

  // Stops at the first block that is pending, and notes its fence. True if `consume` has had enough.
  template <typename Consume>
  bool GiveUpOldest(std::size_t keep, std::uint64_t& pending, Consume& consume) {
    constexpr std::size_t kFewBlocks = 256;  // Finding the oldest is slow, and these few do no harm.
    while (bins_.CachedBytes() > keep && bins_.CachedBlocks() > kFewBlocks) {
      Block* block = bins_.OldestOfAll();
      if (RemoveIfSettled(block) == nullptr) {
        pending = block->owner.fence->sequence;
        return false;
      }
      if (consume(*block)) return true;
    }
    return false;
  }

  // Large bins come first, and in each the block that has waited longest.
  template <typename Consume>
  [[gnu::noinline]] void GiveUpLargest(std::size_t lowest_bin, std::size_t keep, std::uint64_t pending,
                                       Consume& consume) {
    // Each bin is in the order of its fences.
    for (std::size_t end = bins_.Count(); end > lowest_bin && bins_.CachedBytes() > keep;) {
      Block* block = bins_.Oldest(end - 1);
      if (block == nullptr || block->owner.fence->sequence >= pending) {
        --end;
      } else if (RemoveIfSettled(block) == nullptr) {
        pending = block->owner.fence->sequence;
      } else if (consume(*block)) {
        return;
      }
    }
  }

  Block& RemoveWithUse(Block& block) {
    bins_.Remove(block);
    bins_.ReturnUnusedLease();
    ++uses_;
    return block;
  }

  void LeaveRowsOfEmptyBins() {
    for (std::size_t bin = 0; bin < bins_.Count(); ++bin) {
      if (!bins_.MayHave(bin)) listing_.Remove(CacheRow::Stocking(bin));
    }
  }

  // These are guarded by mutex_.
  StreamKey key_ = 0;
  std::size_t uses_ = 0;           // Uses that name this cache, apart from those of its own blocks.
  std::uint8_t quiet_sweeps_ = 0;  // Since a use last began.
  bool may_linger_ = false;        // In the row of an empty bin.
  bool is_watched_ = false;        // See Bind.
  Listing listing_;
  StreamFences fences_;
  Allowance allowance_;

  // These two are read with no lock, so they lie apart from what a warm call writes.
  alignas(kCacheLine) Arena& arena_;
  std::atomic<Context*> context_{nullptr};  // Written under mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
