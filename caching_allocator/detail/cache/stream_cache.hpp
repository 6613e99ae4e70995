// The blocks freed on one stream. Its mutex is the only lock that a warm allocate or free takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "heuristics.hpp"
#include "stream_uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct PutResult {
  enum class Outcome : std::uint8_t { kCached, kOverCap, kNoFence };
  Outcome outcome = Outcome::kCached;
  cudaError_t error = cudaSuccess;
};

// A cache outlives its stream and is then bound to another, so a method that is given a key checks it.
class alignas(kCacheLine) StreamCache : public StreamUses {
 public:
  StreamCache(Listing listing, Arena& arena, CacheBudget& budget) : StreamUses(listing, arena, budget) {}

  [[nodiscard]] std::uint64_t OlderBits() const { return listing_.OlderBits(); }  // It never changes.

  // --- The warm path.

  // The lock spans the record: until then no other stream may see the block.
  // Unless the block is cached, it is still claimed, and still counted as live.
  PutResult Put(Block& block, Aside aside) {
    const std::scoped_lock lock(mutex_);
    if (!Lease(block.bytes, aside)) return {PutResult::Outcome::kOverCap};
    if (!TryShareFence(block)) {
      const Recording recording = FenceOff(block, block.owner);
      if (Rarely(recording.fence == nullptr)) return {PutResult::Outcome::kNoFence, recording.error};
    }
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
    RecordIfDue(stream);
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

  // --- Uses that name this cache. StreamUses has the rest of their life.

  std::optional<Use> Open(StreamKey key, cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    if (key != key_) return std::nullopt;
    RecordIfDue(stream);
    return NewUse(stream, nullptr);
  }

  // Makes the stream of `own`, an open use of this cache, wait for another's fence. False if it cannot.
  bool WaitInStream(const Use& own, const Use& other) const {
    return other.cache->IfPending(other, [&](const Fence& fence) { return fences_.WaitInStream(own.stream, fence); });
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

  // The same for the blocks that were freed before that time, by CacheBudget::Now. A bin is in the order of its fences,
  // so FreeIdle may have put younger blocks before them.
  template <typename Consume>
  void GiveUpFreedBefore(std::uint64_t time, Consume consume) {
    const std::scoped_lock lock(mutex_);
    std::size_t passes_left = kMostBlocksMoved;
    for (std::size_t bin = 0; bin < bins_.Count() && !bins_.IsEmpty(); ++bin) {
      for (Block* next = bins_.Oldest(bin); next != nullptr;) {
        Block* block = std::exchange(next, next->next);
        if (block->age.first >= time) {
          if (std::exchange(passes_left, SaturatingMinus(passes_left, 1)) == 0) break;
          continue;
        }
        if (RemoveIfSettled(block) == nullptr) break;
        if (consume(*block)) return;
      }
    }
  }

  // `look` gets the bins to read, and says what could be carved from them.
  template <typename Look>
  auto LookForCarving(Look look) {
    const std::scoped_lock lock(mutex_);
    return look(std::as_const(bins_));
  }

  // `carve` gets the bins, and a function to call for each block that it cuts from. Gives a use with the newest
  // of those blocks' fences, or an idle one if there was none.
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

  // For the open use of a block that was carved here. This may be the stream's last call: see FreeIdle and FreeAsync.
  void CountCarved(const Use& use, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    fences_.CountCarved(use.fence, bytes);
    RecordIfDue(use.stream);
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

  // The blocks that wait for the shared fence, which no free joins afterwards.
  void TakeShared(BlockQueue& taken) {
    TakePendingIf([this](const Block& block) { return fences_.WantIfShared(block.owner.fence); }, taken);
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

  // Zero if all that the cache has is within its allowance.
  std::size_t BytesUnlessAllowed(std::size_t bin) {
    const std::scoped_lock lock(mutex_);
    return bins_.CachedBytes() > allowance_.Bytes() ? bins_.BytesIn(bin) : 0;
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

  // --- Binding.

  void Bind(const StreamIdentity& stream, bool is_watched) {
    const std::scoped_lock lock(mutex_);
    key_ = stream.key;
    is_watched_ = is_watched;
    context_.store(stream.location.context);
    fences_.Bind(stream);
    listing_.Add(CacheRow::kEverBound);
    listing_.Add(CacheRow::kBound);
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
    allowance_.Reset();
    LeaveRowsOfEmptyBins();
    listing_.Remove(CacheRow::kLeasing);
    listing_.Remove(CacheRow::kBound);
    listing_.Remove(CacheRow::kOverdue);
    fences_.DropAll(bins_.GetBudget().sharing.permits);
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
  std::uint8_t quiet_sweeps_ = 0;  // Since a use last began.
  bool may_linger_ = false;        // In the row of an empty bin.
  Allowance allowance_{bins_.GetBudget().earners};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
