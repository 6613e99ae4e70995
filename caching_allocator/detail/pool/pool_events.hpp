// The methods of Pool that show an allocation, a free or a failure to the observers.
#pragma once

#include "pool.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// With labels alone, a warm call goes no further than this and ShowFree.
template <typename Unused>
void Pool<Unused>::ShowAllocation(Block& block, const void* caller) {
  if (observers_.WantTags()) holders_.TagBlock(block, caller);
  if (Rarely(observers_.WantEvents())) AnnounceAllocation(block);
}

template <typename Unused>
void Pool<Unused>::ShowFree(Block& block) {
  Rarely(observers_.WantEvents()) ? AnnounceFree(block) : block.EndTag();
}

template <typename Unused>
void Pool<Unused>::AnnounceAllocation(const Block& block) {
  CheckAttachment(block.LeadingUse().stream, /*is_named=*/true);
  observers_.Allocated(block);
}

template <typename Unused>
void Pool<Unused>::AnnounceFree(Block& block) {
  block.ForEachUse([this](const Use& use) {
    if (use.IsOpen()) CheckAttachment(use.stream, /*is_named=*/false);
  });
  observers_.Freeing(block);
}

template <typename Unused>
void Pool<Unused>::CheckAttachment(cudaStream_t stream, bool is_named) {
  if (const char* breach = observers_.IsDebugging() ? attachments_.FindBrokenPromise(stream, is_named) : nullptr) {
    Log(options_, "attached stream %p %s, so its blocks are not safe", static_cast<void*>(stream), breach);
  }
}

template <typename Unused>
cudaError_t Pool<Unused>::RetryOrReport(const Request& request, cudaError_t error, Block*& block) noexcept {
  if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
  Refusal refusal;
  const auto failure = [&] {
    return FailureEvent{kind_.Type(), request.device, request.bytes,         request.stream,
                        error,        refusal.cause,  PathOf(CurrentLabel())};
  };
  while (error == cudaErrorMemoryAllocation) {
    refusal = RefusalOf(request);
    if (Check(request) != cudaSuccess || !observers_.WantRetry(failure())) break;
    ClearLastError(error);
    refusal = {};
    error = Enter([&] { return ObtainSlowly(request, nullptr, block); });
  }
  if (error == cudaSuccess) return error;
  if (error == cudaErrorMemoryAllocation && options_.report_out_of_memory)
    reporter_.ReportFailure(request.bytes, refusal, ToLog());
  observers_.Failed(failure());
  ThisThreadsRefusal() = refusal;  // An observer's own allocations may have changed it.
  return error;
}

// Recovery has not seen a request that is absurdly large, nor one for which CUDA lacked an event or a context.
template <typename Unused>
Refusal Pool<Unused>::RefusalOf(const Request& request) const {
  const Refusal known = Check(request) == cudaSuccess ? ThisThreadsRefusal() : Refusal{};
  if (known.cause != Shortage::kNone) return known;
  if (request.bytes > options_.max_total_bytes) return {Shortage::kHardLimit, kNoDevice};
  return {kind_.IsOnHost() ? Shortage::kHost : Shortage::kGpu, kNoDevice};
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
