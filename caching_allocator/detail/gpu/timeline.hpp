// The fences along one stream. They finish in order, so one finished fence clears all that precede it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "context.hpp"
#include "contexts.hpp"
#include "fence.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The outcome of trying to put a fence after a stream's present work.
// There is neither fence nor error if the stream is capturing or out of reach.
struct Recording {
  Fence* fence = nullptr;  // Held for the caller.
  cudaError_t error = cudaSuccess;
  bool capturing = false;

  [[nodiscard]] bool IsOutOfReach() const { return fence == nullptr && error == cudaSuccess && !capturing; }
};

enum class Progress : std::uint8_t {
  kPending,
  kFinished,
  kStranded,  // The fence was never recorded, nor any after it. Only a wait for the whole context can clear it.
};

// Guarded by the mutex of the stream cache that has it.
class Timeline {
 public:
  void Bind(const StreamIdentity& stream) {
    context_ = stream.location.context;
    green_ = stream.location.green;
    start_.stream = stream_ = stream.key;
  }

  void Unbind() {
    AbandonOpen();
    ForgetLast();
    while (Fence* fence = spare_.Pop()) context_->Fences().Return(*fence);
  }

  // Records a fence, which is the open one if there is any. Another thread's per-thread stream has no handle here, so
  // it gives its last fence if its thread has exited, and otherwise the open fence unrecorded.
  Recording Record(cudaStream_t stream) {
    if (green_ != 0 && IsDefaultStream(stream)) return RecordOnGreenDefault(stream);
    return context_->IsCurrent() ? RecordInContext(stream) : EnterAndRecord(stream);
  }

  // Whether Record would simply record: the handle names this very stream here and now, and that is not capturing.
  [[nodiscard]] bool CouldRecordOn(cudaStream_t stream) const {
    return green_ == 0 && (stream != cudaStreamPerThread || LastOwnKey() == stream_) && context_->IsCurrent() &&
           HasStatus(stream, StreamStatus::kReady);
  }

  // For the thread of a per-thread stream, as it exits. The fence covers every use that has begun so far.
  void RecordLast() {
    const Recording recording = Record(cudaStreamPerThread);
    ClearLastError(recording.error);
    ForgetLast();
    last_ = recording.fence;
  }

  void ForgetLast() {
    if (Rarely(last_ != nullptr)) Drop(last_);
  }

  // --- The open fence: one that is not recorded yet, and so will cover all work queued before RecordOpen.

  Recording JoinOpen() {
    if (open_ == nullptr) open_ = Issue();
    if (open_ == nullptr) return {nullptr, cudaErrorMemoryAllocation};
    return {Hold(open_)};
  }

  [[nodiscard]] bool HasOpen() const { return open_ != nullptr; }
  [[nodiscard]] bool IsOpen(const Fence* fence) const { return fence != nullptr && fence == open_; }
  [[nodiscard]] bool NeedsBarrier() const { return HasOpen() && open_->sequence == wanted_by_other_thread_; }
  // Zero if there is no open fence.
  [[nodiscard]] std::uint64_t OpenSequence() const { return open_ != nullptr ? open_->sequence : 0; }

  [[gnu::noinline]] cudaError_t RecordOpen(cudaStream_t stream) {
    const ContextScope scope(*context_);
    const cudaError_t error = scope ? RecordFence(*open_, stream) : scope.Error();
    if (error != cudaSuccess && !HasStatus(stream, StreamStatus::kNoContext)) return error;
    SucceededElseClear(error);  // The stream's green context has gone, and the fence is stranded.
    AbandonOpen();
    return cudaSuccess;
  }

  // Stops waiting for the stream's own next call. If another thread's free needed the fence, it goes on the legacy
  // stream, which follows a per-thread stream even after its thread's exit, but holds up every blocking stream.
  // Otherwise the fence is stranded.
  [[gnu::noinline]] void ForceOpen() {
    if (!NeedsBarrier()) return AbandonOpen();
    const ContextScope scope(*context_);
    Recording recording = scope ? RecordUnlessCapturing(cudaStreamLegacy) : Recording{};
    ClearLastError(recording.error);
    Drop(recording.fence);
  }

  void AbandonOpen() { Drop(open_); }

  // --- Holding.

  // The fence before all the stream's work. It has always finished, and has no event.
  Fence* HoldStart() { return Hold(&start_); }

  static Fence* Hold(Fence* fence) {
    if (fence != nullptr) ++fence->holders;
    return fence;
  }

  void Drop(Fence*& held) {
    Fence* fence = std::exchange(held, nullptr);
    if (fence == nullptr || --fence->holders != 0) return;
    if (newest_ == fence) newest_ = nullptr;
    constexpr std::size_t kMostSpares = 64;
    if (spare_.Size() < kMostSpares) return spare_.Push(*fence);
    context_->Fences().Return(*fence);
  }

  // --- Asking.

  [[nodiscard]] bool IsKnownFinished(const Fence& fence) const {
    return fence.sequence <= finished_ || context_->IsKnownDead();
  }

  void NoteFinished(const Fence& fence) { finished_ = std::max(finished_, fence.sequence); }

  // The driver serialises queries across all threads. On an idle stream, one of the newest fence clears every block at
  // once. So that comes first if it succeeded last time, and otherwise once the fence itself has finished.
  // Not for the open fence.
  [[gnu::noinline]] Progress Poll(const Fence& fence) {
    const bool has_newer = newest_ != nullptr && newest_->sequence > fence.sequence;
    const bool newest_first = has_newer && was_idle_;
    if (newest_first) QueryNewest();
    if (fence.recorded && !IsKnownFinished(fence) && !Query(fence)) return Progress::kPending;
    if (has_newer && !newest_first) QueryNewest();
    if (IsKnownFinished(fence)) return Progress::kFinished;
    return has_newer ? Progress::kPending : Progress::kStranded;
  }

  // Needs no lock: while the caller holds a recorded fence, nobody records its event again.
  static cudaError_t Wait(Context& context, const Fence& fence) {
    const ContextScope scope(context);
    return scope ? InRelaxedCaptureMode([&fence] { return cudaEventSynchronize(fence.event); }) : scope.Error();
  }

  // `stream` is this timeline's, as the calling thread has just named it. It needs no lock either.
  [[nodiscard]] cudaError_t WaitInStream(cudaStream_t stream, const Fence& fence) const {
    if (green_ != 0 && IsDefaultStream(stream)) return cudaStreamWaitEvent(stream, fence.event, 0);
    const ContextScope scope(*context_);
    return scope ? cudaStreamWaitEvent(stream, fence.event, 0) : scope.WhyNot();
  }

 private:
  // No other stream waits for a green context's default stream, and the context's handle may dangle by now.
  // So the stream is within reach only while that context is current, which also shows that its primary lives.
  [[gnu::noinline]] Recording RecordOnGreenDefault(cudaStream_t stream) {
    ContextHandle handle = nullptr;
    ContextKey key = 0;
    const cudaError_t error = ReadCurrentContext(handle, key);
    return key == green_ && stream == cudaStreamLegacy ? RecordUnlessCapturing(stream) : Recording{nullptr, error};
  }

  [[gnu::noinline]] Recording EnterAndRecord(cudaStream_t stream) {
    // Under another context of the device, the caller may have used that one's legacy stream too. A warm free thus
    // finds out at no cost, and takes the slow path.
    if (stream == cudaStreamLegacy && IsCurrentContextOn(context_->Device())) return {};
    const ContextScope scope(*context_);
    if (scope) return RecordInContext(stream);
    // Even a free that fails must tie its block to a graph that is being captured.
    return {nullptr, scope.Error(), scope.Error() != cudaSuccess && IsCapturing(stream)};
  }

  Recording RecordInContext(cudaStream_t stream) {
    return stream == cudaStreamPerThread ? RecordIfOwn(stream) : RecordUnlessCapturing(stream);
  }

  [[gnu::noinline]] Recording RecordIfOwn(cudaStream_t stream) {
    StreamKey own = 0;
    const cudaError_t error = ReadStreamKey(stream, own);
    if (error != cudaSuccess || own == 0) return {nullptr, error, error == cudaSuccess || IsCapturing(stream)};
    if (own == stream_) return RecordNow(stream);
    if (last_ != nullptr) return {Hold(last_)};
    const Recording joined = JoinOpen();
    wanted_by_other_thread_ = OpenSequence();
    return joined;
  }

  Recording RecordUnlessCapturing(cudaStream_t stream) {
    StreamStatus status = StreamStatus::kReady;
    const cudaError_t error = ReadStreamStatus(stream, status);
    if (error == cudaSuccess && status == StreamStatus::kReady) return RecordNow(stream);
    return {nullptr, error, status == StreamStatus::kCapturing};
  }

  Recording RecordNow(cudaStream_t stream) {
    Fence* fence = open_ != nullptr ? Hold(open_) : Issue();
    if (fence == nullptr) return {nullptr, cudaErrorMemoryAllocation};
    const cudaError_t error = RecordFence(*fence, stream);
    Drop(error == cudaSuccess ? open_ : fence);
    return {fence, error};
  }

  cudaError_t RecordFence(Fence& fence, cudaStream_t stream) {
    if (fence.event == nullptr) {
      if (const cudaError_t error = GiveEvent(fence); error != cudaSuccess) return error;
    }
    if (const cudaError_t error = cudaEventRecord(fence.event, stream); error != cudaSuccess) return error;
    fence.recorded = true;
    newest_ = &fence;
    if (Rarely(last_ != nullptr)) {  // Blocks that get the last fence later must not go behind this one's.
      Drop(last_);
      last_ = Hold(&fence);
    }
    return cudaSuccess;
  }

  [[gnu::noinline]] cudaError_t GiveEvent(Fence& fence) const {
    const ContextScope scope(*context_);  // Never a green one, which the event must outlive.
    return scope ? CreateEvent(fence.event) : scope.WhyNot();
  }

  Fence* Issue() {
    Fence* fence = spare_.Size() != 0 ? spare_.Pop() : context_->Fences().Lend();
    if (fence == nullptr) return nullptr;
    fence->stream = stream_;
    fence->sequence = ++issued_;
    fence->recorded = false;
    return Hold(fence);
  }

  bool Query(const Fence& fence) {
    if (!context_->IsAlive()) return context_->IsKnownDead();  // A query needs no context to be current.
    const bool finished = SucceededElseClear(InRelaxedCaptureMode([&fence] { return cudaEventQuery(fence.event); }));
    if (finished) NoteFinished(fence);
    return finished;
  }

  void QueryNewest() { was_idle_ = IsKnownFinished(*newest_) || Query(*newest_); }

  Context* context_ = nullptr;
  ContextKey green_ = 0;
  StreamKey stream_ = 0;
  std::uint64_t issued_ = 0;                  // The highest sequence number.
  std::uint64_t finished_ = 0;                // The highest that is known to have finished.
  std::uint64_t wanted_by_other_thread_ = 0;  // The last open fence that RecordIfOwn gave out.
  Fence* newest_ = nullptr;                   // The last fence recorded, while anything holds it.
  Fence* open_ = nullptr;
  Fence* last_ = nullptr;  // From RecordLast, until another use begins.
  bool was_idle_ = false;  // At the last query of the newest fence.
  FenceStack spare_;
  Fence start_{nullptr, 0, /*sequence=*/0, /*holders=*/1};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
