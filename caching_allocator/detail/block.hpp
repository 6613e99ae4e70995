#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "mark.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Arena;
class Context;
class FreeList;

// One stream's claim on a block. While it names a list, that list stays bound to the stream.
struct Use {
  enum class State : std::uint8_t {
    kGuarded,    // The stream is done with the block once `mark` has finished, or now if there is none.
    kOpen,       // The caller may still be queueing work.
    kUnguarded,  // No event covers the work. Only a wait for the whole device does.
    kLost,       // As kUnguarded, and errors have hidden which device that is.
  };

  FreeList* list = nullptr;  // Null for a stream that could not be identified, as during a capture.
  cudaStream_t stream = nullptr;
  Mark* mark = nullptr;
  std::uint32_t detachments = 0;  // The list's count when the use began. If it has changed, `stream` may be dead.
  State state = State::kGuarded;
};

// Orders cached blocks by how long they have been idle: Shelving::Now, then frees on the block's list.
using Age = std::pair<std::uint64_t, std::uint64_t>;

// One driver allocation. A cached block is guarded by its list's mutex. Any other belongs to the one thread that took
// it from a list or claimed it, except that a live block's `others` and `graphs` are guarded by Usher::MutexOf.
struct alignas(kCacheLine) Block {
  // The address while a caller holds the block, else null. A free claims the block by swapping this, so of two frees
  // only one succeeds.
  std::atomic<void*> live{nullptr};
  void* address = nullptr;
  std::size_t bytes = 0;
  std::size_t requested = 0;
  std::size_t bin = 0;
  Context* home = nullptr;
  Arena* arena = nullptr;

  Use owner;                      // The stream whose list counts the block. With no list, the shared list does.
  Use guest;                      // The stream that allocated or frees the block, when it cannot be the owner.
  std::vector<Use> others;        // From RecordStream.
  std::shared_ptr<void> graphs;   // Each graph that uses the block holds a copy.
  bool in_unknown_graph = false;  // Freed in a capture whose graph could not be given a copy.
  bool poisoned = false;          // Filled at its last free.
  std::atomic<int> device{0};     // The arena's, for a free that has yet to claim the block.

  Block* previous = nullptr;
  Block* next = nullptr;
  Age age;

  [[nodiscard]] bool HasOneStream() const {
    return owner.state == Use::State::kOpen && guest.state != Use::State::kOpen && others.empty() && !graphs;
  }

  [[nodiscard]] bool IsHeldByGraph() const { return in_unknown_graph || graphs.use_count() > 1; }

  template <typename Visit>
  void ForEachUse(Visit visit) {
    visit(owner);
    visit(guest);
    for (Use& use : others) visit(use);
  }
};

// Links blocks through their own fields, so that a free never allocates.
class BlockQueue {
 public:
  [[nodiscard]] Block* Front() const { return front_; }
  [[nodiscard]] Block* Back() const { return back_; }

  void PushBack(Block& block) {
    block.previous = back_;
    block.next = nullptr;
    (back_ != nullptr ? back_->next : front_) = &block;
    back_ = &block;
  }

  void Remove(Block& block) {
    (block.previous != nullptr ? block.previous->next : front_) = block.next;
    (block.next != nullptr ? block.next->previous : back_) = block.previous;
  }

  Block* PopFront() {
    Block* block = front_;
    if (block != nullptr) Remove(*block);
    return block;
  }

 private:
  Block* front_ = nullptr;
  Block* back_ = nullptr;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
