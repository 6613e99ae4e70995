#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <new>

#include "../base/lock_free.hpp"
#include "errors.hpp"
#include "right_of_way.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A stream's id plus one, so that zero can mean none. Unlike a handle, an id is never used twice.
using StreamKey = std::uint64_t;

// A point in one stream's work, and the event that tells when the stream has passed it.
// Guarded by the mutex of the stream cache that has it on loan, and otherwise by its store's.
// `stream` and `sequence` stay as they are while it has a holder, who may read them with no lock.
struct alignas(kCacheLine) Fence {
  cudaEvent_t event = nullptr;  // Created at the first record.
  StreamKey stream = 0;
  std::uint64_t sequence = 0;  // Rises along the stream.
  std::size_t holders = 0;
  bool recorded = false;
  Fence* next_spare = nullptr;
};

// In the current context. On failure `event` is left alone.
inline cudaError_t CreateEvent(cudaEvent_t& event) {
  const RightOfWay right_of_way;
  cudaEvent_t created = nullptr;
  const cudaError_t error = cudaEventCreateWithFlags(&created, cudaEventDisableTiming);
  if (error == cudaSuccess) event = created;
  return error;
}

class FenceStack {
 public:
  [[nodiscard]] std::size_t Size() const { return size_; }

  void Push(Fence& fence) {
    fence.next_spare = top_;
    top_ = &fence;
    ++size_;
  }

  Fence* Pop() {
    Fence* fence = top_;
    if (fence == nullptr) return nullptr;
    top_ = fence->next_spare;
    --size_;
    return fence;
  }

 private:
  Fence* top_ = nullptr;
  std::size_t size_ = 0;
};

// The fences of one context.
class alignas(kCacheLine) FenceStore {
 public:
  // Null when the host is out of memory.
  [[gnu::noinline]] Fence* Lend() noexcept {
    const std::scoped_lock lock(mutex_);
    if (Fence* fence = spare_.Pop()) return fence;
    try {
      return &all_.emplace_back();
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  [[gnu::noinline]] void Return(Fence& fence) {
    const std::scoped_lock lock(mutex_);
    spare_.Push(fence);
  }

  // Only for the allocator's destructor, so no event is ever destroyed while another thread could hold it.
  void DestroyEvents() {
    for (const Fence& fence : all_) {
      if (fence.event != nullptr) CleanUpWithRetries([&fence] { return cudaEventDestroy(fence.event); });
    }
  }

 private:
  std::mutex mutex_;
  std::deque<Fence> all_;  // Guarded by mutex_.
  FenceStack spare_;       // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
