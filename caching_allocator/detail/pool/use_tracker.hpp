// Begins and ends the uses that graphs, and streams other than its owner, make of a block.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "../gpu/graph_reference.hpp"
#include "attachments.hpp"
#include "stream_registry.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class UseTracker {
 public:
  UseTracker(StreamRegistry& streams, const Attachments& attachments, Contexts& contexts)
      : streams_(streams), attachments_(attachments), contexts_(contexts) {}

  // Makes the allocation's stream the leading use of a block that it cannot own: the stream is capturing, or is in
  // another context than the memory.
  static cudaError_t Lead(Block& block, ScopedUse& use, const StreamIdentity& stream) noexcept {
    if (!TryLead(block, use)) return cudaErrorMemoryAllocation;
    return stream.IsCapturing() ? TieToGraph(block, stream.handle, stream.location.context) : cudaSuccess;
  }

  // The block is live, so other threads may be recording streams on it too. On failure or a throw nothing has changed.
  cudaError_t RecordStream(Block& block, cudaStream_t handle) {
    ScopedUse use;
    if (const cudaError_t error = Open(handle, use.Get()); error != cudaSuccess) return error;
    const Use& added = use.Get();
    const std::scoped_lock lock(MutexOf(block));
    std::vector<Use>& recorded = block.Foreign().recorded;
    recorded.reserve(recorded.size() + 1);
    if (added.cache == nullptr) {
      if (const cudaError_t error = TieToGraph(block, handle, nullptr); error != cudaSuccess) return error;
    }
    const auto known = std::find_if(recorded.begin(), recorded.end(), [&added](const Use& other) {
      return other.cache == added.cache && other.stream == added.stream;
    });
    if (known != recorded.end()) {
      known->detachments = added.detachments;
    } else {
      recorded.push_back(use.HandOn());
    }
    return cudaSuccess;
  }

  // Puts FreeAsync's stream in the place of the allocation's.
  [[gnu::noinline]] cudaError_t HandOver(Block& block, cudaStream_t handle) noexcept {
    block.owner.EndWithoutWork();
    if (block.foreign) Close(block.foreign->leading);
    ScopedUse use;
    // On failure the use stays unidentified. End tries again, which it cannot for a default stream.
    const cudaError_t error = Open(handle, use.Get());
    if (!IsDefaultStream(handle)) SucceededElseClear(error);
    if (TryOwn(block, use) || TryLead(block, use)) return IsDefaultStream(handle) ? error : cudaSuccess;
    // With no room to note the stream, the release must allow for any.
    block.owner.state = Use::State::kLost;
    block.in_unknown_graph = use.Get().cache == nullptr && IsCapturing(handle);
    return cudaErrorMemoryAllocation;
  }

  // Ends a use with a fence if it can, and with a reference from the graph if the stream is capturing.
  cudaError_t End(Block& block, Use& use) noexcept {
    if (!use.IsOpen()) return cudaSuccess;
    const Recording recording = use.cache != nullptr ? use.cache->End(block, use) : EndUnidentified(block, use);
    if (!recording.capturing) return recording.error;
    const cudaError_t error = TieToGraph(block, use.stream, use.cache != nullptr ? use.cache->GetContext() : nullptr);
    if (error != cudaSuccess) block.in_unknown_graph = true;
    return error;
  }

 private:
  std::mutex& MutexOf(const Block& block) { return mutexes_[KeyOf(&block) / sizeof(Block) % mutexes_.size()]; }

  // The use is left open in any case. It has no cache if the stream is capturing, or on failure.
  cudaError_t Open(cudaStream_t handle, Use& use) noexcept try {
    use = StreamRegistry::UnidentifiedUse(handle);
    StreamIdentity stream{handle, attachments_.KeyOfHandle(handle), {}};
    const cudaError_t error = stream.key != 0 ? cudaSuccess : Identify(contexts_, stream);
    return error != cudaSuccess ? error : streams_.Open(stream, use);
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }

  // `context` is the one whose stream a per-thread handle names, or null for the current one.
  static cudaError_t TieToGraph(Block& block, cudaStream_t stream, Context* context) noexcept try {
    std::optional<ContextScope> scope;
    if (context != nullptr && !scope.emplace(*context)) return scope->WhyNot();
    return ShareWithCapture(block.Foreign().graphs, stream);
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }

  Recording EndUnidentified(const Block& block, Use& use) {
    const bool was_located = use.located;
    // By now a default handle may name another thread's or context's stream, so a fence on it would prove nothing.
    const cudaError_t error = IsDefaultStream(use.stream) ? cudaSuccess : Open(use.stream, use);
    if (use.cache != nullptr) return use.cache->End(block, use);
    use.state = was_located || use.located ? Use::State::kUnfenced : Use::State::kLost;
    return {nullptr, error, IsCapturing(use.stream)};
  }

  // Lets FreeAsync's stream reuse the block at once, unless the block's previous user is still at work elsewhere.
  static bool TryOwn(Block& block, ScopedUse& use) {
    StreamCache* const from = block.owner.cache;
    StreamCache* const to = use.Get().cache;
    if (to == nullptr || &to->GetArena() != block.arena) return false;
    if (from != to) {
      if (block.owner.fence != nullptr && from->Poll(block, block.owner) != Progress::kFinished) return false;
      CountFreed(block);
      to->WithBins([&block](Bins& bins) { bins.CountLive(block, Source::kAlreadyCounted); });
    } else {
      std::swap(use.Get().fence, block.owner.fence);
    }
    Close(block.owner);
    block.owner = use.HandOn();
    return true;
  }

  static bool TryLead(Block& block, ScopedUse& use) noexcept try {
    ForeignUses& foreign = block.Foreign();
    foreign.leading = use.HandOn();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  StreamRegistry& streams_;
  const Attachments& attachments_;
  Contexts& contexts_;
  std::array<std::mutex, 61> mutexes_;  // Each guards the foreign uses of the live blocks that map to it.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
