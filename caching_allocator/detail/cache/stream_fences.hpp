// How the uses of one stream get their fences, and who records the stream's open fence.
//
// A free normally records a fence at once. In two cases it gets the open fence instead:
// - The stream is attached. Its handle is good at any time, so whoever needs that fence records it.
// - The stream is out of the free's reach: it is another thread's per-thread stream, or it is capturing. The fence is
//   then *owed*, and the stream's next call records it, or the exit of its thread.
#pragma once

#include <cstdint>

#include "../gpu/timeline.hpp"
#include "block.hpp"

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
  [[nodiscard]] bool Owes() const { return HasOpen() && !IsAttached(); }
  [[nodiscard]] std::uint32_t Detachments() const { return detachments_; }
  [[nodiscard]] bool MayHaveOutlivedStream(const Use& use) const {
    return !IsAttached() && use.detachments != detachments_;
  }

  // --- Ending uses.

  Recording NewFence(cudaStream_t stream) { return IsAttached() ? JoinOpen() : Record(stream); }

  // Puts a fence after an open use's work. If it gives none, the use is still open.
  Recording FenceOff(Use& use) {
    if (IsAttached() && IsOpen(use.fence)) {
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

  // For an open use with no work: the fence of the block's previous use, unless that is known to have finished.
  Fence& FenceWithoutWork(Use& use) {
    if (use.fence != nullptr && IsKnownFinished(*use.fence)) Drop(use.fence);
    if (use.fence == nullptr) use.fence = HoldStart();
    return *use.fence;
  }

  // For the work that a capturing stream was given before its capture. False if the use is left as it was.
  bool Owe(Use& use) {
    Fence* owed = IsAttached() ? nullptr : JoinOpen().fence;
    if (owed == nullptr) return false;
    Drop(use.fence);
    use.fence = owed;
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

  // An owed fence stays pending.
  Progress Ask(const Fence& fence) {
    if (IsKnownFinished(fence)) return Progress::kFinished;
    if (IsOpen(&fence) && IsAttached()) TryRecordAttached();
    return IsOpen(&fence) ? Progress::kPending : Poll(fence);
  }

  // --- Attaching.

  void Attach(cudaStream_t stream) { attached_ = stream; }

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

  void DropAll() {
    Drop(at_detach_);
    Unbind();
  }

 private:
  cudaStream_t attached_ = nullptr;
  Fence* at_detach_ = nullptr;
  std::uint32_t detachments_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
