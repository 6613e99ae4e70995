// An allocation from the moment that its stream's cache has had nothing for it.
#pragma once

#include "../debug/log.hpp"
#include "captures.hpp"
#include "domains.hpp"
#include "recovery.hpp"
#include "scavenger.hpp"
#include "streams.hpp"
#include "use_tracker.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Whether the memory in a stream's cache is where the caller wants it.
inline bool Serves(const StreamCache& cache, const Location& place, int device) {
  if (place.context != nullptr) return place.context == cache.GetContext();
  return Usually(device == kNoDevice) || device == cache.GetArena().GetDomain().Device();
}

template <typename = void>
class MissPath {
 public:
  MissPath(const Options& options, MemoryKind kind, Contexts& contexts, Domains<>& domains, StreamRegistry<>& streams,
           Captures<>& captures, UseTracker<>& uses, Scavenger<>& scavenger)
      : options_(options),
        kind_(kind),
        contexts_(contexts),
        domains_(domains),
        streams_(streams),
        captures_(captures),
        uses_(uses),
        scavenger_(scavenger) {}

  // Gives a claimed block that is counted as live. May throw std::bad_alloc, and then holds nothing.
  cudaError_t Obtain(StreamIdentity& stream, const Location& place, int device, Miss miss, Block*& block) {
    ScopedUse use;
    if (const cudaError_t error = streams_.Open(stream, use.Get()); error != cudaSuccess) return error;
    if (StreamCache* cache = use.Get().cache; cache != nullptr && Serves(*cache, place, device)) {
      miss = {miss.size, miss.reuse, &cache->GetArena(), cache->GetContext(), &use.Get()};
    } else if (const cudaError_t error = FindArena(kind_.IsPortable() ? stream.location : place, device, miss);
               error != cudaSuccess) {
      return error;
    }
    const Refilled refilled = stream.IsCapturing() ? RefillInCapture(stream, miss) : Refill(stream, miss);
    if (refilled.error != cudaSuccess) return refilled.error;

    block = refilled.block;
    block->requested = miss.size.requested;
    block->age = {};  // So that every miss looks whether a decay is due.
    if (miss.use != nullptr) block->owner = use.HandOn();
    CountLive(*block, refilled.source);
    const cudaError_t error = miss.use != nullptr ? cudaSuccess : uses_.Lead(*block, use, stream);
    if (error != cudaSuccess) KeepForGraphOrDefer(*block);
    return error;
  }

  // May throw std::bad_alloc.
  [[gnu::cold]] cudaError_t Reserve(std::size_t bytes, cudaStream_t stream) {
    Location place;
    Miss miss;
    cudaError_t error = IsDefaultStream(stream) ? cudaSuccess : contexts_.Locate(stream, place);
    if (error == cudaSuccess) error = FindArena(place, kNoDevice, miss);
    return error != cudaSuccess ? error : miss.arena->GetDomain().GetSupply().Reserve(*miss.home, bytes).error;
  }

  // Gives up a block that is counted as live, but that the caller has not seen.
  [[gnu::noinline]] void KeepForGraphOrDefer(Block& block) {
    block.ForEachUse([](Use& use) { use.EndWithoutWork(); });
    CountFreed(block);
    if (block.foreign) block.foreign->graphs.freed_at.reset();
    if (!captures_.Keep(block)) DomainOf(block).Held().Defer(block);
  }

 private:
  cudaError_t FindArena(Location place, int device, Miss& miss) {
    const cudaError_t error = place.context != nullptr ? cudaSuccess : contexts_.Locate(device, place);
    miss.home = place.context;
    return error != cudaSuccess ? error : domains_.FindArena(*miss.home, miss.arena);
  }

  Refilled RefillInCapture(const StreamIdentity& stream, Miss miss) {
    // Nobody else can have the capture's blocks, so one that is too large is better than a new one.
    if (Block* block = uses_.ReuseInCapture(stream, miss, miss.size.bytes - 1)) return {block, Source::kSameStream};
    if (miss.is_growing) miss.size = miss.size.WithSlackToGrow();  // An earlier capture may have left such a block.
    return Refill(stream, miss);
  }

  // The allocation itself may well succeed without it, so a failure is only logged.
  [[gnu::cold]] void ReserveAhead(const Miss& miss) const {
    if (options_.no_cache) return;
    const Refilled reserved = miss.arena->GetDomain().GetSupply().Reserve(*miss.home, options_.reserve_bytes);
    if (reserved.error == cudaSuccess) return;
    reserved.ClearDriverError();
    Log(options_, "cannot reserve %zu bytes of %s memory through device %d: %s", options_.reserve_bytes, kind_.Name(),
        miss.home->Device(), ErrorName(reserved.error));
  }

  Refilled Refill(const StreamIdentity& stream, const Miss& miss) {
    scavenger_.OnMiss(miss);
    if (options_.reserve_bytes != 0 && miss.arena->GetDomain().IsFirstMiss(*miss.home)) ReserveAhead(miss);
    const Refilled refilled = miss.arena->GetDomain().Refill(miss);
    if (refilled.source == Source::kDriver) scavenger_.OnGrowth();
    return refilled.IsOutOfMemory() ? Recovery<>(stream, miss, captures_, uses_, scavenger_).Run(refilled) : refilled;
  }

  const Options& options_;
  const MemoryKind kind_;
  Contexts& contexts_;
  Domains<>& domains_;
  StreamRegistry<>& streams_;
  Captures<>& captures_;
  UseTracker<>& uses_;
  Scavenger<>& scavenger_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
