// Begins and ends the uses that graphs, and streams other than its owner, make of a block.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "captures.hpp"
#include "streams.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename = void>
class UseTracker {
 public:
  UseTracker(StreamRegistry<>& streams, const Attachments<>& attachments, Contexts& contexts, Captures<>& captures)
      : streams_(streams), attachments_(attachments), contexts_(contexts), captures_(captures) {}

  // A block that the stream's capture has finished with, or null.
  Block* ReuseInCapture(const StreamIdentity& stream, Miss& miss, std::size_t slack) {
    std::optional<ContextScope> scope;
    if (IsDefaultStream(stream.handle) && !scope.emplace(*stream.location.context)) return nullptr;
    Block* block = captures_.TakeFreed(stream.handle, miss, slack);
    if (block == nullptr) return nullptr;
    Close(block->owner);
    CloseForeignUses(*block);
    return block;
  }

  // Makes the allocation's stream the leading use of a block that it cannot own: the stream is capturing, or is in
  // another context than the memory.
  cudaError_t Lead(Block& block, ScopedUse& use, const StreamIdentity& stream) noexcept {
    if (!TryLead(block, use)) return cudaErrorMemoryAllocation;
    if (!stream.IsCapturing()) return cudaSuccess;
    NoteCaller(block, stream.handle, stream.location.is_current);
    if (block.WasInGraph()) return cudaSuccess;  // This capture is reusing it.
    return TieToGraph(block, stream.handle, stream.location.context, Occasion::kAllocation);
  }

  // The block is live, so other threads may be recording streams on it too. On failure or a throw nothing has changed.
  cudaError_t RecordStream(Block& block, cudaStream_t handle) {
    ScopedUse use;
    if (const cudaError_t error = Open(handle, use.Get()); error != cudaSuccess) return error;
    const Use& added = use.Get();
    if (added.cache == nullptr) GraphWatch::KeepCodeLoaded();  // Before the lock.
    const std::scoped_lock lock(MutexOf(block));
    std::vector<Use>& recorded = block.Foreign().recorded;
    recorded.reserve(recorded.size() + 1);
    if (added.cache == nullptr) {
      const cudaError_t error = TieToGraph(block, handle, nullptr, Occasion::kRecord);
      if (error != cudaSuccess) return error;
      NoteCaller(block, handle);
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

  // CUB records a plain free on whichever stream the block's handle names for the thread that frees, so programs use
  // the block there. These two add that stream if it is another than the block's own.

  cudaError_t AddFreeingThreadsStream(Block& block) noexcept {
    const Use& use = block.LeadingUse();
    if (Usually(use.stream != cudaStreamPerThread)) return cudaSuccess;
    return use.cache != nullptr && use.cache->Key() == LastOwnKey() ? cudaSuccess : AddOwnStream(block);
  }

  cudaError_t AddCurrentLegacyStream(Block& block) noexcept {
    if (block.LeadingUse().stream != cudaStreamLegacy) return cudaSuccess;
    const Context& context = LeadingContext(block);
    return !context.HasCurrentHandle() && IsCurrentContextOn(context.Device()) ? TryRecord(block, cudaStreamLegacy)
                                                                               : cudaSuccess;
  }

  // Puts FreeAsync's stream in the place of the allocation's.
  [[gnu::noinline]] cudaError_t HandOver(Block& block, cudaStream_t handle) noexcept {
    block.owner.EndWithoutWork();
    if (block.foreign) Close(block.foreign->leading);
    ScopedUse use;
    // On failure the use stays unidentified. End tries again, which it cannot for a default stream.
    const cudaError_t error = Open(handle, use.Get());
    if (!IsDefaultStream(handle)) SucceededElseClear(error);
    if (TryOwn(block, use) || TryLead(block, use)) {
      if (error == cudaSuccess && block.LeadingUse().cache == nullptr) NoteCaller(block, handle);
      return IsDefaultStream(handle) ? error : cudaSuccess;
    }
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
    Context* context = use.cache != nullptr ? use.cache->GetContext() : nullptr;
    const cudaError_t error = TieToGraph(block, use.stream, context, Occasion::kFree);
    if (error != cudaSuccess) block.in_unknown_graph = true;
    if (error == cudaSuccess && use.cache == nullptr && TryCoverEarlierWork(block, use)) use.EndWithoutWork();
    return error;
  }

 private:
  using Occasion = Captures<>::Occasion;

  std::mutex& MutexOf(const Block& block) { return mutexes_[KeyOf(&block) / sizeof(Block) % mutexes_.size()]; }

  static Context& LeadingContext(const Block& block) {
    const StreamCache* cache = block.LeadingUse().cache;
    return *(cache != nullptr ? cache->GetContext() : block.home);
  }

  // An idle stream has no work on the block. CUB's event on it would also follow the legacy stream's work, but so does
  // the owner's fence if that is still to be recorded.
  [[gnu::noinline]] cudaError_t AddOwnStream(Block& block) noexcept {
    const ContextScope scope(LeadingContext(block));
    if (!scope) return scope.Error();
    StreamCache* const cache = block.LeadingUse().cache;
    const bool is_covered = cache != nullptr && cache->IsWatched() && IsIdle(cudaStreamPerThread);
    return is_covered ? cudaSuccess : TryRecord(block, cudaStreamPerThread);
  }

  cudaError_t TryRecord(Block& block, cudaStream_t stream) noexcept try {
    return RecordStream(block, stream);
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }

  // The use is left open in any case. It has no cache if the stream is capturing, or on failure.
  cudaError_t Open(cudaStream_t handle, Use& use) noexcept try {
    use = StreamRegistry<>::UnidentifiedUse(handle);
    StreamIdentity stream{handle, attachments_.KeyOfHandle(handle), {}};
    const cudaError_t error = stream.key != 0 ? cudaSuccess : Identify(contexts_, stream);
    return error != cudaSuccess ? error : streams_.Open(stream, use);
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }

  // `context` is the one whose stream a per-thread handle names, or null for the current one.
  cudaError_t TieToGraph(Block& block, cudaStream_t stream, Context* context, Occasion occasion) noexcept {
    GraphWatch::KeepCodeLoaded();
    std::optional<ContextScope> scope;
    if (context != nullptr && !scope.emplace(*context)) return scope->WhyNot();
    return captures_.Tie(block, stream, occasion);
  }

  // A use that begins in a capture has only its handle to go by. By the free, a default handle may name another
  // thread's or context's stream.
  static void NoteCaller(Block& block, cudaStream_t stream, bool in_current_context = true) {
    if (!IsDefaultStream(stream)) return;
    std::optional<Caller>& noted = block.foreign->graphs.caller;
    const Caller caller = in_current_context ? Caller::Present() : Caller{};
    noted = !noted || noted->Matches(caller) ? caller : Caller{};
  }

  static bool NamesSameStream(const Block& block, const Use& use) {
    if (!IsDefaultStream(use.stream)) return true;
    const std::optional<Caller>& noted = block.foreign->graphs.caller;
    return use.located && noted && noted->Matches(Caller::Present());
  }

  // The graph's own work ends with the graph. But the stream may also have used the block before its capture began.
  // True if the block did not exist then, if its set sees to that work, or if its owner now has a fence for it.
  static bool TryCoverEarlierWork(Block& block, const Use& use) {
    if (block.foreign->graphs.born_in != 0) return NamesSameStream(block, use);
    // If the handle has passed to another stream, the owner is gone and its fence will be stranded.
    Use& owner = block.owner;
    return owner.cache != nullptr && owner.stream == use.stream && !IsDefaultStream(use.stream) &&
           owner.cache->Owe(owner);
  }

  Recording EndUnidentified(const Block& block, Use& use) {
    const bool was_located = use.located;
    const bool capturing = IsCapturing(use.stream);
    const bool tries_again = !(capturing && was_located) && NamesSameStream(block, use);
    const cudaError_t error = tries_again ? Open(use.stream, use) : cudaSuccess;
    if (use.cache != nullptr) return use.cache->End(block, use);
    use.state = was_located || use.located ? Use::State::kUnfenced : Use::State::kLost;
    return {nullptr, error, capturing};
  }

  // Lets FreeAsync's stream reuse the block at once, unless the block's previous user is still at work elsewhere.
  static bool TryOwn(Block& block, ScopedUse& use) {
    StreamCache* const from = block.owner.cache;
    StreamCache* const to = use.Get().cache;
    if (to == nullptr || &to->GetArena() != block.arena || block.home->IsKnownDead()) return false;
    if (from != to) {
      if (block.owner.fence != nullptr && from->Poll(block, block.owner) != Progress::kFinished) return false;
      CountFreed(block);
      to->CountLive(block, Source::kAlreadyCounted);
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

  StreamRegistry<>& streams_;
  const Attachments<>& attachments_;
  Contexts& contexts_;
  Captures<>& captures_;
  std::array<std::mutex, 61> mutexes_;  // Each guards the foreign uses of the live blocks that map to it.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
