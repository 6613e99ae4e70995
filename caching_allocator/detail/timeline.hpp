// The marks along one stream. They finish in order, so one finished mark clears all that precede it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "context.hpp"
#include "cuda_guards.hpp"
#include "mark.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The outcome of trying to put a mark after a stream's present work.
struct Marking {
  Mark* mark = nullptr;  // Held for the caller.
  cudaError_t error = cudaSuccess;
  bool capturing = false;
};

// Guarded by the mutex of the list that has it. The caller makes sure that a reset of the context has been noticed.
class Timeline {
 public:
  void Bind(Context& context, unsigned long long stream_id) {
    context_ = &context;
    stream_id_ = stream_id;
  }

  void Unbind() {
    while (Mark* mark = spare_.Pop()) context_->ReturnMark(*mark);
  }

  // Records a new mark on the stream. There is neither mark nor error if it is capturing or its device was reset.
  Marking Record(cudaStream_t stream) {
    if (context_->IsDead()) return {};
    if (IsDefaultStream(stream)) return RecordOnDefault(stream);
    const Marking refusal = CheckCapture(stream);
    return IsRefusal(refusal) ? refusal : RecordNow(stream);
  }

  // Joins the open mark: one that is not recorded yet, and so will cover all work queued before Seal.
  Marking Defer() {
    if (open_ == nullptr) open_ = NewMark();
    if (open_ == nullptr) return {nullptr, cudaErrorMemoryAllocation};
    return {Hold(open_)};
  }

  [[nodiscard]] bool IsOpen(const Mark* mark) const { return mark != nullptr && mark == open_; }

  // Zero if there is no open mark.
  [[nodiscard]] std::uint64_t OpenTicket() const { return open_ != nullptr ? open_->ticket : 0; }

  cudaError_t Seal(cudaStream_t stream) {
    const cudaError_t error = context_->IsDead() ? cudaSuccess : RecordMark(*open_, stream);
    if (error == cudaSuccess) Abandon();
    return error;
  }

  // An abandoned mark is never recorded. Only a later one can clear it.
  void Abandon() { Drop(open_); }

  static Mark* Hold(Mark* mark) {
    if (mark != nullptr) ++mark->holders;
    return mark;
  }

  void Drop(Mark*& held) {
    Mark* mark = std::exchange(held, nullptr);
    if (mark == nullptr || --mark->holders != 0) return;
    if (newest_ == mark) newest_ = nullptr;
    constexpr std::size_t kMostSpares = 64;
    if (spare_.Size() < kMostSpares) return spare_.Push(*mark);
    context_->ReturnMark(*mark);
  }

  [[nodiscard]] bool IsKnownFinished(const Mark& mark) const { return mark.ticket <= finished_ || context_->IsDead(); }
  void NoteFinished(const Mark& mark) { finished_ = std::max(finished_, mark.ticket); }

  // The driver serialises queries across all threads. So when one succeeds, a second, of the newest mark, is worth it:
  // on an idle stream it clears every block at once.
  bool Poll(const Mark& mark) {
    if (mark.recorded && !Query(mark)) return false;
    if (newest_ != nullptr && newest_->ticket > std::max(finished_, mark.ticket)) Query(*newest_);
    return IsKnownFinished(mark);
  }

 private:
  static bool IsRefusal(const Marking& marking) { return marking.error != cudaSuccess || marking.capturing; }

  static Marking CheckCapture(cudaStream_t stream) {
    Marking result;
    result.error = IsCapturing(stream, result.capturing);
    return result;
  }

  // A default handle may by now name another stream: the freeing thread's own, or the one that a reset brought.
  Marking RecordOnDefault(cudaStream_t stream) {
    DeviceGuard guard;
    if (const cudaError_t error = guard.Enter(context_->Device()); error != cudaSuccess) return {nullptr, error};
    if (const Marking refusal = CheckCapture(stream); IsRefusal(refusal)) return refusal;
    unsigned long long id = 0;
    if (const cudaError_t error = cudaStreamGetId(stream, &id); error != cudaSuccess) return {nullptr, error};
    if (id == stream_id_) return RecordNow(stream);

    const cudaError_t error = context_->VerifyCurrent();
    if (error != cudaSuccess || context_->IsDead()) return {nullptr, error};
    // Another thread's stream has no handle here, but the legacy stream waits for its work.
    const Marking refusal = CheckCapture(cudaStreamLegacy);
    return IsRefusal(refusal) ? refusal : RecordNow(cudaStreamLegacy);
  }

  Marking RecordNow(cudaStream_t stream) {
    Mark* mark = NewMark();
    if (mark == nullptr) return {nullptr, cudaErrorMemoryAllocation};
    const cudaError_t error = RecordMark(*mark, stream);
    if (error != cudaSuccess) Drop(mark);
    return {mark, error};
  }

  cudaError_t RecordMark(Mark& mark, cudaStream_t stream) {
    if (const cudaError_t error = context_->Record(mark, stream); error != cudaSuccess) return error;
    mark.recorded = true;
    newest_ = &mark;
    return cudaSuccess;
  }

  Mark* NewMark() {
    Mark* mark = spare_.Size() != 0 ? spare_.Pop() : context_->LendMark();
    if (mark == nullptr) return nullptr;
    mark->ticket = ++issued_;
    mark->recorded = false;
    return Hold(mark);
  }

  bool Query(const Mark& mark) {
    const bool finished = Succeeded(SparingCaptures([&mark] { return cudaEventQuery(mark.event); }));
    if (finished) NoteFinished(mark);
    return finished;
  }

  Context* context_ = nullptr;
  unsigned long long stream_id_ = 0;
  std::uint64_t issued_ = 0;    // The highest ticket.
  std::uint64_t finished_ = 0;  // The highest ticket known to have finished.
  Mark* newest_ = nullptr;      // The last mark recorded, while anything holds it.
  Mark* open_ = nullptr;
  MarkStack spare_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
