// How the uses of one stream get their fences, and who records the stream's open fence.
//
// A free normally records a fence at once. In three cases it gets the open fence instead:
// - The stream is attached. Its handle is good at any time, so whoever needs that fence records it.
// - The stream is out of the free's reach: it is another thread's per-thread stream, or it is capturing. The fence is
//   then *owed*, and the stream's next call records it, or the exit of its thread.
// - The stream keeps reusing its own blocks. The fence is then *shared*. It is recorded like an owed one, but only
//   once somebody has asked for it, or too much waits for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "../gpu/timeline.hpp"
#include "block.hpp"
#include "heuristics.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Detached {
  cudaError_t error = cudaSuccess;
  bool stranded = false;  // The last fence could not be recorded.
};

// Guarded by the mutex of the stream cache that has it.
class StreamFences : public Timeline {
 public:
  [[nodiscard]] bool IsAttached() const { return attached_ != nullptr; }
  [[nodiscard]] bool IsAttachedAs(cudaStream_t stream) const { return attached_ == stream; }
  [[nodiscard]] bool Shares() const { return HasOpen() && OpenSequence() == shared_ && !NeedsBarrier(); }
  [[nodiscard]] bool IsShared(const Fence* fence) const { return IsOpen(fence) && Shares(); }
  [[nodiscard]] bool Owes() const { return HasOpen() && !IsAttached() && !Shares(); }
  [[nodiscard]] bool IsOwed(const Fence* fence) const { return Owes() && IsOpen(fence); }
  // Whether the stream's next call must record the open fence.
  [[nodiscard]] bool IsDue() const { return HasOpen() && !IsAttached() && (is_wanted_ || !Shares()); }
  [[nodiscard]] std::uint32_t Detachments() const { return detachments_; }
  [[nodiscard]] bool MayHaveOutlivedStream(const Use& use) const {
    return !IsAttached() && use.detachments != detachments_;
  }

  // --- Ending uses.

  Recording NewFence(cudaStream_t stream) { return IsAttached() ? JoinOpen() : Record(stream); }

  // Puts a fence after an open use's work. If it gives none, the use is still open.
  Recording FenceOff(Use& use) {
    if (Usually(IsAttached()) && Usually(IsOpen(use.fence))) {  // Every other way is slow in any case.
      use.state = Use::State::kFenced;  // The record is still to come, and will cover this work too.
      return {use.fence};
    }
    Drop(use.fence);
    if (MayHaveOutlivedStream(use)) {
      // The stream may be gone, or may have used the block since the detach. This fence only says when to look again.
      use.fence = Hold(at_detach_);
      return {};
    }
    const Recording recording = NewFence(use.stream);
    use.fence = recording.fence;
    if (use.fence != nullptr) use.state = Use::State::kFenced;
    return recording;
  }

  // As FenceOff, with the shared fence and so with no record. False if the use is left as it was.
  // The stream is not attached.
  bool TryShare(Use& use, std::size_t bytes, SharingRules& rules) {
    if (!streak_.Extend(use.fence != nullptr)) return false;
    const std::size_t most_bytes = rules.most_bytes.load();
    if (bytes > most_bytes / 2 || IsDue() || MayHaveOutlivedStream(use)) return false;
    if (rules.keeps_order && MayBeBlocking(use.stream)) return false;
    if (!streak_.TryHoldPermit(rules.permits, most_bytes)) return false;
    if (!HasOpen()) streak_.BeginFence();
    const bool has_joined = IsOpen(use.fence);
    if (!has_joined) streak_.AddBlock(bytes);
    if (streak_.IsFenceOverfull()) return false;
    if (!CouldRecordOn(use.stream) || !(has_joined || Join(use))) return false;
    shared_ = OpenSequence();
    is_wanted_ = false;
    use.state = Use::State::kFenced;
    return true;
  }

  // A block that is carved may be larger than the blocks whose fence it inherits.
  void CountCarved(const Fence* inherited, std::size_t bytes) {
    if (!IsShared(inherited)) return;
    streak_.AddBlock(bytes);
    if (streak_.IsFenceOverfull()) is_wanted_ = true;
  }

  // For an open use with no work: the fence of the block's previous use, unless that is known to have finished.
  Fence& FenceWithoutWork(Use& use) {
    if (use.fence != nullptr && IsKnownFinished(*use.fence)) Drop(use.fence);
    if (use.fence == nullptr) use.fence = HoldStart();
    return *use.fence;
  }

  // For the work that a capturing stream was given before its capture. False if the use is left as it was.
  bool Owe(Use& use) {
    if (IsAttached() || !Join(use)) return false;
    shared_ = 0;
    use.owed_by_capture = true;
    use.state = Use::State::kFenced;
    return true;
  }

  // --- Recording the open fence.

  void TryRecordAttached() { SucceededElseClear(RecordOpen(attached_)); }

  // The caller has just named the stream.
  [[gnu::noinline]] void RecordOwed(cudaStream_t stream) {
    Recording recording = Record(stream);
    ClearLastError(recording.error);
    Drop(recording.fence);
  }

  // False unless the fence is the shared one. No free joins it from now on, and the stream's next call records it.
  bool WantIfShared(const Fence* fence) {
    if (!IsShared(fence)) return false;
    streak_.Break();
    return is_wanted_ = true;
  }

  // After a drain that began once the fence was wanted. The drain stands in for the record.
  void FinishIfShared(const Fence& fence) {
    if (!IsShared(&fence)) return;
    NoteFinished(fence);
    AbandonOpen();
  }

  // An owed or shared fence stays pending.
  Progress Ask(const Fence& fence) {
    if (IsKnownFinished(fence)) return Progress::kFinished;
    WantIfShared(&fence);
    if (IsOpen(&fence) && IsAttached()) TryRecordAttached();
    return IsOpen(&fence) ? Progress::kPending : Poll(fence);
  }

  // --- Attaching.

  void Attach(cudaStream_t stream) {
    attached_ = stream;
    shared_ = 0;
  }

  // The stream is detached even if the record fails, since the caller may be about to destroy it.
  Detached Detach() {
    const Recording joined = JoinOpen();
    Drop(at_detach_);
    at_detach_ = joined.fence;
    const cudaError_t error = joined.fence != nullptr ? RecordOpen(attached_) : joined.error;
    DetachWithoutRecord();
    return {error, at_detach_ == nullptr || !at_detach_->recorded};
  }

  void DetachWithoutRecord() {
    AbandonOpen();
    attached_ = nullptr;
    ++detachments_;
  }

  void DropAll(Budget& permits) {
    streak_.End(permits);
    is_blocking_.reset();
    Drop(at_detach_);
    Unbind();
  }

 private:
  bool MayBeBlocking(cudaStream_t stream) {
    if (!is_blocking_ && CouldRecordOn(stream)) is_blocking_ = IsBlocking(stream);
    return is_blocking_.value_or(true);
  }

  // Gives the use the open fence in the place of its own. False if the host is out of memory.
  bool Join(Use& use) {
    Fence* open = JoinOpen().fence;
    if (open == nullptr) return false;
    Drop(use.fence);
    use.fence = open;
    return true;
  }

  cudaStream_t attached_ = nullptr;
  Fence* at_detach_ = nullptr;
  std::uint32_t detachments_ = 0;
  std::uint64_t shared_ = 0;  // The sequence number of the last shared fence, or zero if that has become another kind.
  bool is_wanted_ = false;    // Somebody has asked whether that fence has finished.
  std::optional<bool> is_blocking_;  // Unknown until a streak makes it matter.
  Streak streak_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
