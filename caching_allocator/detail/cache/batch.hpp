// When an attached stream must record its open fence.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The blocks of one bin that have come to wait for a stream's open fence. A block that the stream merely reuses in its
// own order is not counted, so warm calls record nothing.
//
// On a stream that trails the CPU, a fence that is recorded only when its blocks are needed is pending just then, and
// the cache grows at every round. Recording while the batch is small keeps it within a batch of the work in flight.
class Batch {
 public:
  void Add(std::uint64_t open_sequence, std::size_t bytes) {
    if (sequence_ != open_sequence) *this = {};
    sequence_ = open_sequence;
    ++blocks_;
    has_large_block_ = has_large_block_ || bytes >= kLargeBytes;
  }

  // Whether to record now that somebody wants a finished block of the bin.
  [[nodiscard]] bool IsWorthRecording(std::uint64_t open_sequence) const {
    return sequence_ == open_sequence && (blocks_ >= kWorthwhileBlocks || has_large_block_);
  }

  // Whether to record although nobody has asked: other streams may be supplying all the demand for now.
  [[nodiscard]] bool IsFull() const { return blocks_ >= kMostBlocks; }

 private:
  static constexpr std::size_t kLargeBytes = std::size_t{1} << 20U;
  static constexpr std::uint32_t kWorthwhileBlocks = 8;
  static constexpr std::uint32_t kMostBlocks = 16;

  std::uint64_t sequence_ = 0;
  std::uint32_t blocks_ = 0;
  bool has_large_block_ = false;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
