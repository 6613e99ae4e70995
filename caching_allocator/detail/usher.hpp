// Begins and ends the uses that streams other than its owner make of a block.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <mutex>
#include <new>
#include <utility>

#include "graph_hold.hpp"
#include "streams.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline Use UnidentifiedUse(cudaStream_t stream) { return {nullptr, stream, nullptr, 0, Use::State::kOpen}; }

class Usher {
 public:
  Usher(Streams& streams, Contexts& contexts) : streams_(streams), contexts_(contexts) {}

  // The block is live, so other threads may be recording streams on it too. On failure or a throw nothing has changed.
  cudaError_t RecordStream(Block& block, cudaStream_t handle) {
    ScopedUse use;
    if (const cudaError_t error = Open(handle, use.Get()); error != cudaSuccess) return error;
    const Use& added = use.Get();
    if (added.list == nullptr && IsDefaultStream(handle)) {
      // By the free the handle may name another device's stream, and a release waits only for devices that are known.
      if (const cudaError_t error = contexts_.FindCurrent(); error != cudaSuccess) return error;
    }
    const std::scoped_lock lock(MutexOf(block));
    block.others.reserve(block.others.size() + 1);
    if (added.list == nullptr) {
      if (const cudaError_t error = HoldForGraph(block, handle); error != cudaSuccess) return error;
    }
    const auto known = std::find_if(block.others.begin(), block.others.end(), [&added](const Use& other) {
      return other.list == added.list && other.stream == added.stream;
    });
    if (known != block.others.end()) {
      known->detachments = added.detachments;
    } else {
      block.others.push_back(use.HandOn());
    }
    return cudaSuccess;
  }

  // Puts FreeAsync's stream in the place of the allocation's.
  void HandOver(Block& block, cudaStream_t handle) noexcept {
    block.owner.state = Use::State::kGuarded;
    Close(block.guest);
    // On failure the use stays unidentified, and Guard tries again.
    Succeeded(Open(handle, block.guest));
    PromoteGuest(block);
  }

  // The owner's event covers these, and without them the owner may reuse the block at once.
  static void DropUsesOfOwnStream(Block& block) {
    if (block.owner.state != Use::State::kOpen) return;
    for (std::size_t index = block.others.size(); index-- > 0;) {
      if (block.others[index].list != block.owner.list) continue;
      Close(block.others[index]);
      block.others[index] = block.others.back();
      block.others.pop_back();
    }
  }

  // Ends a use with an event if it can, and with a hold by the graph if the stream is capturing.
  cudaError_t Guard(Block& block, Use& use) noexcept {
    if (use.state != Use::State::kOpen) return cudaSuccess;
    const Marking marking = use.list != nullptr ? use.list->Guard(block, use) : GuardUnidentified(block, use);
    if (!marking.capturing) return marking.error;
    const cudaError_t error = HoldForGraph(block, use.stream);
    if (error != cudaSuccess) block.in_unknown_graph = true;
    return error;
  }

 private:
  std::mutex& MutexOf(const Block& block) { return mutexes_[KeyOf(&block) / sizeof(Block) % mutexes_.size()]; }

  // The use is left open in any case. It has no list if the stream is capturing, or on failure.
  cudaError_t Open(cudaStream_t handle, Use& use) noexcept {
    use = UnidentifiedUse(handle);
    StreamIdentity stream;
    const cudaError_t error = streams_.Identify(handle, kNoDevice, stream);
    if (error != cudaSuccess || stream.IsCapturing()) return error;
    try {
      return streams_.Open(stream, use);
    } catch (const std::bad_alloc&) {
      return cudaErrorMemoryAllocation;
    }
  }

  Marking GuardUnidentified(const Block& block, Use& use) {
    Marking marking;
    if (IsDefaultStream(use.stream)) {
      // Here the handle may name another thread's or device's stream, so an event on it would prove nothing.
      marking.error = IsCapturing(use.stream, marking.capturing);
    } else {
      marking.error = Open(use.stream, use);
      if (use.list != nullptr) return use.list->Guard(block, use);
      marking.capturing = marking.error == cudaSuccess;
    }
    // The block's release will wait for every device that is known. A capturing stream cannot be asked for its own.
    const bool located = marking.error == cudaSuccess && Succeeded(contexts_.FindCurrent());
    use.state = located ? Use::State::kUnguarded : Use::State::kLost;
    return marking;
  }

  // Lets FreeAsync's stream reuse the block at once, unless the block's previous user is still at work elsewhere.
  static void PromoteGuest(Block& block) {
    FreeList* const from = block.owner.list;
    FreeList* const to = block.guest.list;
    if (to == nullptr || &to->GetArena() != block.arena) return;
    if (from != to) {
      const bool inherited = block.owner.mark != nullptr;
      if (inherited && (Arena::Verified(*from, to->GetContext()) == nullptr || !from->IsFinished(block, block.owner)))
        return;
      WithOwnersShelf(block, [&block](Shelf& shelf) { shelf.CountFreed(block); });
      to->WithShelf([&block](Shelf& shelf) { shelf.CountLive(block, Source::kAlreadyCounted); });
    }
    Close(block.owner);
    block.owner = std::exchange(block.guest, {});
  }

  Streams& streams_;
  Contexts& contexts_;
  std::array<std::mutex, 61> mutexes_;  // Each guards `others` and `graphs` of the live blocks that map to it.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
