// The blocks freed on one stream. Its mutex is the only lock that a warm allocate or free takes.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "block.hpp"
#include "shelf.hpp"
#include "timeline.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A stream's id plus one, so that zero can mean none. Unlike a handle, an id is never used twice.
using StreamKey = std::uint64_t;

// Whether the memory's next user comes after the stream's queued work, as the GPU does and the CPU does not.
enum class Reuse : std::uint8_t { kInStreamOrder, kWhenFinished };

struct PutResult {
  enum class Outcome : std::uint8_t { kCached, kOverCap, kNoMark };
  Outcome outcome = Outcome::kCached;
  cudaError_t error = cudaSuccess;
};

// A list outlives its stream and is then bound to another, so a method that is given a key or a context checks it.
// Methods that query events expect the context to be vouched for, or to have just been verified.
class alignas(kCacheLine) FreeList {
 public:
  FreeList(Arena& arena, Shelving& shelving, FreeList* next) : arena_(arena), next_(next), shelf_(shelving) {}

  [[nodiscard]] Arena& GetArena() const { return arena_; }
  [[nodiscard]] FreeList* Next() const { return next_; }
  // Null while unbound. Stable for as long as the caller has a Use of the list.
  [[nodiscard]] Context* GetContext() const { return context_.load(); }
  [[nodiscard]] bool MayHave(std::size_t bin) const { return shelf_.MayHave(bin); }

  // --- The hot path.

  // The lock spans the record: no other stream can see the block before the event that guards it.
  // Unless the block is cached, it is still the caller's, and still counted as live.
  PutResult Put(Block& block) {
    const std::scoped_lock lock(mutex_);
    if (!shelf_.Lease(block.bytes)) return {PutResult::Outcome::kOverCap};
    const bool newcomer = block.owner.mark == nullptr;
    if (timeline_.IsOpen(block.owner.mark)) {
      block.owner.state = Use::State::kGuarded;  // An attached stream's event is still to come, and will cover it.
    } else if (const Marking marking = MarkEndOf(block.owner); block.owner.state != Use::State::kGuarded) {
      return {PutResult::Outcome::kNoMark, marking.error};
    }
    if (newcomer) JoinBatch(block, block.owner);
    shelf_.CountFreed(block);
    block.age = shelf_.Now();
    shelf_.Push(block);
    --uses_;
    return {};
  }

  // A block keeps its mark while it is live again: its last user's work may outlast a FreeAsync on another stream.
  Block* Take(StreamKey key, cudaStream_t stream, const Size& size, Reuse reuse) {
    const std::scoped_lock lock(mutex_);
    if (key != key_) return nullptr;
    Block* block = reuse == Reuse::kInStreamOrder ? shelf_.Newest(size) : OldestIfFinished(size);
    if (block == nullptr) return nullptr;
    shelf_.Remove(*block);
    if (reuse == Reuse::kWhenFinished) timeline_.Drop(block->owner.mark);
    block->owner = NewUse(stream, block->owner.mark);
    block->requested = size.requested;
    shelf_.CountLive(*block, Source::kSameStream);
    return block;
  }

  // --- Uses.

  std::optional<Use> Open(StreamKey key, cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    if (key != key_) return std::nullopt;
    return NewUse(stream, nullptr);
  }

  // Ends an open use. It is left guarded or unguarded.
  Marking Guard(const Block& block, Use& use) {
    const std::scoped_lock lock(mutex_);
    const Marking marking = MarkEndOf(use);
    if (use.state == Use::State::kOpen) use.state = Use::State::kUnguarded;
    JoinBatch(block, use);
    return marking;
  }

  template <typename Action>
  void IfStreamLives(const Use& use, Action action) {
    const std::scoped_lock lock(mutex_);
    if (!MayHaveOutlivedStream(use)) action(key_);
  }

  bool IsFinished(const Block& block, const Use& use) {
    const std::scoped_lock lock(mutex_);
    SealIfWorthwhile(block.bin);
    return IsFinished(use.mark);
  }

  // The use holds the mark, so nobody records its event again while we wait without the lock.
  cudaError_t Wait(const Use& use) {
    {
      const std::scoped_lock lock(mutex_);
      if (IsFinished(use.mark)) return cudaSuccess;
      if (!use.mark->recorded) return cudaErrorNotReady;
    }
    const cudaError_t error = SparingCaptures([&use] { return cudaEventSynchronize(use.mark->event); });
    const std::scoped_lock lock(mutex_);
    if (error == cudaSuccess) timeline_.NoteFinished(*use.mark);
    return error;
  }

  void Close(Use& use) {
    const std::scoped_lock lock(mutex_);
    timeline_.Drop(use.mark);
    --uses_;
  }

  // --- Blocks leaving for other streams or for the driver.

  // A finished block, with no use left.
  Block* Steal(const Size& size, const Context* verified) {
    const std::scoped_lock lock(mutex_);
    Block* block = verified == GetContext() ? OldestIfFinished(size) : nullptr;
    if (block == nullptr) return nullptr;
    shelf_.CountRobbery(size.bin);
    return &RemoveFinished(*block);
  }

  // A block that may be pending: its owner is a guarded use, to be waited for.
  Block* TakePending(const Size& size) {
    const std::scoped_lock lock(mutex_);
    return RemovePending(shelf_.Oldest(size));
  }

  Block* TakeOldestPending() {
    const std::scoped_lock lock(mutex_);
    return RemovePending(shelf_.OldestOfAll());
  }

  void TakeDead(BlockQueue& dead) {
    const std::scoped_lock lock(mutex_);
    shelf_.ForEachBlock([&](Block& block) {
      if (block.home->IsDead()) dead.PushBack(*RemovePending(&block));
    });
  }

  void TakeAllFinished(const Context* verified, BlockQueue& finished) {
    const std::scoped_lock lock(mutex_);
    if (verified != GetContext()) return;
    shelf_.ForEachBlock([&](Block& block) {
      if (IsFinished(block.owner.mark)) finished.PushBack(RemoveFinished(block));
    });
  }

  // --- Counters and the lease.

  template <typename Action>
  auto WithShelf(Action action) {
    const std::scoped_lock lock(mutex_);
    return action(shelf_);
  }

  void AddUsage(const Context* verified, std::vector<Usage>& by_bin) {
    const std::scoped_lock lock(mutex_);
    shelf_.AddUsage(by_bin, [&](Block& block) { return verified != GetContext() || !IsFinished(block.owner.mark); });
  }

  // --- Attaching. The key's stream has an open use or is attached, so the list is bound to it.

  void Attach(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    attached_ = stream;
    ++attachments_;
  }

  // The stream is detached even if the record fails, since the caller may be about to destroy it.
  cudaError_t Detach(bool& still_attached) {
    const std::scoped_lock lock(mutex_);
    still_attached = --attachments_ != 0;
    if (still_attached) return cudaSuccess;
    const Marking marking = timeline_.Defer();
    timeline_.Drop(at_detach_);
    at_detach_ = marking.mark;
    const cudaError_t error = marking.mark != nullptr ? timeline_.Seal(attached_) : marking.error;
    ForgetStream();
    return error;
  }

  // For the allocator's destructor, which cannot know whether the stream has outlived it.
  void DetachWithoutRecord() {
    const std::scoped_lock lock(mutex_);
    ForgetStream();
  }

  // --- Binding.

  void Bind(StreamKey key, Context& context) {
    const std::scoped_lock lock(mutex_);
    key_ = key;
    context_.store(&context);
    timeline_.Bind(context, key - 1);
  }

  // Whether nothing uses the list, and nothing has since the last call.
  bool HasGoneQuiet() {
    const std::scoped_lock lock(mutex_);
    return !std::exchange(used_lately_, false) && IsUnused();
  }

  // The key that the list had, or zero if it is still needed.
  StreamKey TryUnbind() {
    const std::scoped_lock lock(mutex_);
    if (!IsUnused() || !shelf_.IsEmpty()) return 0;
    shelf_.ReturnUnusedLease();
    shelf_.ForgetRobberies();
    timeline_.Drop(at_detach_);
    timeline_.Unbind();
    context_.store(nullptr);
    return std::exchange(key_, 0);
  }

 private:
  [[nodiscard]] bool IsUnused() const { return key_ != 0 && uses_ == 0 && attachments_ == 0; }

  [[nodiscard]] bool MayHaveOutlivedStream(const Use& use) const {
    return attachments_ == 0 && use.detachments != detachments_;
  }

  Use NewUse(cudaStream_t stream, Mark* mark) {
    ++uses_;
    used_lately_ = true;
    return {this, stream, mark, detachments_, Use::State::kOpen};
  }

  // Makes the use guarded, if a mark can cover it.
  Marking MarkEndOf(Use& use) {
    timeline_.Drop(use.mark);
    if (MayHaveOutlivedStream(use)) {
      // The stream may be gone, or may have used the block since the detach. This mark only says when to look again.
      use.mark = Timeline::Hold(at_detach_);
      return {};
    }
    const Marking marking = attachments_ != 0 ? timeline_.Defer() : timeline_.Record(use.stream);
    use.mark = marking.mark;
    if (marking.mark != nullptr) use.state = Use::State::kGuarded;
    return marking;
  }

  bool IsFinished(const Mark* mark) {
    if (mark == nullptr || timeline_.IsKnownFinished(*mark)) return true;
    if (timeline_.IsOpen(mark) && !Succeeded(timeline_.Seal(attached_))) return false;
    return timeline_.Poll(*mark);
  }

  void JoinBatch(const Block& block, const Use& use) {
    if (!timeline_.IsOpen(use.mark)) return;
    Batch& batch = shelf_.BatchOf(block.bin);
    batch.Add(use.mark->ticket, block.bytes);
    if (batch.IsFull()) Succeeded(timeline_.Seal(attached_));
  }

  void SealIfWorthwhile(std::size_t bin) {
    if (shelf_.BatchOf(bin).IsWorthRecording(timeline_.OpenTicket())) Succeeded(timeline_.Seal(attached_));
  }

  Block* OldestIfFinished(const Size& size) {
    SealIfWorthwhile(size.bin);
    Block* block = shelf_.Oldest(size);
    return block != nullptr && IsFinished(block->owner.mark) ? block : nullptr;
  }

  Block& RemoveFinished(Block& block) {
    shelf_.Remove(block);
    shelf_.ReturnUnusedLease();
    timeline_.Drop(block.owner.mark);
    block.owner = {};
    return block;
  }

  Block* RemovePending(Block* block) {
    if (block == nullptr) return nullptr;
    shelf_.Remove(*block);
    shelf_.ReturnUnusedLease();
    ++uses_;
    return block;
  }

  void ForgetStream() {
    timeline_.Abandon();
    attached_ = nullptr;
    attachments_ = 0;
    ++detachments_;
  }

  Arena& arena_;
  FreeList* const next_;
  std::atomic<Context*> context_{nullptr};  // Written under mutex_.

  alignas(kCacheLine) std::mutex mutex_;  // Guards every field below.
  StreamKey key_ = 0;
  std::size_t uses_ = 0;  // Uses that name this list, apart from those of its cached blocks.
  bool used_lately_ = false;
  cudaStream_t attached_ = nullptr;
  std::size_t attachments_ = 0;
  std::uint32_t detachments_ = 0;
  Mark* at_detach_ = nullptr;
  Timeline timeline_;
  Shelf shelf_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
