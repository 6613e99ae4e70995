// A request that the stream's own cache could not serve, and its answer.
#pragma once

#include "stream_cache.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct Miss {
  Size size;
  Reuse reuse = Reuse::kWhenFinished;
  Arena* arena = nullptr;
  Context* home = nullptr;  // Where a new block would be allocated. The caller has just named it, so it is alive.
  // The stream's open use, if its cache is in this arena. It gets a fence if the block that is found is still pending.
  Use* use = nullptr;
  // A slightly smaller block lies unused, and can be neither merged nor released. Without room to grow, a rising size
  // would leave one such block behind at each step.
  bool is_growing = false;

  [[nodiscard]] StreamCache* OwnCache() const { return use != nullptr ? use->cache : nullptr; }
  [[nodiscard]] bool AcceptsPending() const { return use != nullptr && reuse == Reuse::kInStreamOrder; }
};

struct Refilled {
  Block* block = nullptr;  // Claimed, and with no use.
  Source source = Source::kOtherStream;
  cudaError_t error = cudaSuccess;
  bool over_hard_limit = false;  // The error is ours, not the driver's.

  [[nodiscard]] bool IsOutOfMemory() const { return error == cudaErrorMemoryAllocation; }
  [[nodiscard]] bool IsDriverOutOfMemory() const { return IsOutOfMemory() && !over_hard_limit; }
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
