#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Objects that different threads write are aligned to this, so that they never share a cache line.
inline constexpr std::size_t kCacheLine = 64;

// A point in one stream's work, and the event that tells when the stream has passed it.
// Guarded by the mutex of the free list that has it on loan, and otherwise by its context's.
struct alignas(kCacheLine) Mark {
  cudaEvent_t event = nullptr;  // Created at the first record.
  std::uint64_t ticket = 0;     // Rises along the stream.
  std::size_t holders = 0;
  bool recorded = false;
  Mark* next_spare = nullptr;
};

class MarkStack {
 public:
  [[nodiscard]] std::size_t Size() const { return size_; }

  void Push(Mark& mark) {
    mark.next_spare = top_;
    top_ = &mark;
    ++size_;
  }

  Mark* Pop() {
    Mark* mark = top_;
    if (mark == nullptr) return nullptr;
    top_ = mark->next_spare;
    --size_;
    return mark;
  }

 private:
  Mark* top_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
