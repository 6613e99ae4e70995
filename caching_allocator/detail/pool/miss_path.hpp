// An allocation from the moment that its stream's cache has had nothing for it.
#pragma once

#include <cstdint>
#include <utility>

#include "captures.hpp"
#include "domains.hpp"
#include "orphans.hpp"
#include "scavenger.hpp"
#include "stream_registry.hpp"
#include "use_tracker.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Whether the memory in a stream's cache is where the caller wants it.
inline bool Serves(const StreamCache& cache, const Location& place, int device) {
  if (place.context != nullptr) return place.context == cache.GetContext();
  return device == kNoDevice || device == cache.GetArena().GetDomain().Device();
}

class MissPath {
 public:
  MissPath(MemoryKind kind, Contexts& contexts, Domains& domains, StreamRegistry& streams, Captures& captures,
           UseTracker& uses, Scavenger& scavenger)
      : kind_(kind),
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
    if (miss.use != nullptr) block->owner = use.HandOn();
    CountLive(*block, refilled.source);
    const cudaError_t error = miss.use != nullptr ? cudaSuccess : uses_.Lead(*block, use, stream);
    if (error != cudaSuccess) Discard(*block);
    return error;
  }

  // Gives up a block that is counted as live, but that the caller has not seen.
  [[gnu::noinline]] void Discard(Block& block) {
    block.ForEachUse([](Use& use) { use.EndWithoutWork(); });
    CountFreed(block);
    if (block.foreign) block.foreign->graphs.freed_at.reset();
    if (!captures_.Keep(block)) DomainOf(block).Defer(block);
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

  Refilled Refill(const StreamIdentity& stream, const Miss& miss) {
    scavenger_.OnMiss(miss);
    const Refilled refilled = miss.arena->GetDomain().Refill(miss);
    if (refilled.source == Source::kDriver) scavenger_.OnGrowth();
    return refilled.IsOutOfMemory() ? Recover(stream, miss, refilled) : refilled;
  }

  Refilled Recover(const StreamIdentity& stream, Miss miss, Refilled refilled) {
    const std::uint64_t graphs_ended = captures_.GraphsEnded();
    const std::uint64_t orphan_releases = Orphans::Releases();
    scavenger_.CatchUp();  // Dead blocks count towards the hard limit until they are noticed.
    Domain& domain = miss.arena->GetDomain();
    refilled = domain.Recover(miss, refilled);
    if (!refilled.IsOutOfMemory()) return refilled;
    if (Block* block = stream.IsCapturing() ? uses_.ReuseInCapture(stream, miss, kNoLimit) : nullptr) {
      if (!refilled.over_hard_limit) ClearLastError(refilled.error);
      return {block, Source::kSameStream};
    }
    refilled = RecoverFromGraphs(miss, refilled, graphs_ended);
    return refilled.IsDriverOutOfMemory() ? RecoverFromOrphans(miss, refilled, orphan_releases) : refilled;
  }

  // `releases` is the count from before an earlier try.
  static Refilled RecoverFromOrphans(const Miss& miss, const Refilled& failed, std::uint64_t releases) {
    Domain& domain = miss.arena->GetDomain();
    const bool has_waited = Orphans::AwaitMemory(
        domain.Device(), [&](std::size_t bytes) { return domain.CouldGraphsMakeRoom(miss, failed, bytes); });
    return has_waited || releases != Orphans::Releases() ? domain.Recover(miss, failed) : failed;
  }

  // `graphs_ended` is the count from before the last try.
  Refilled RecoverFromGraphs(const Miss& miss, Refilled refilled, std::uint64_t graphs_ended) {
    Domain& domain = miss.arena->GetDomain();
    const auto retry_if_a_graph_has_ended = [&] {
      const std::uint64_t before = std::exchange(graphs_ended, captures_.GraphsEnded());
      if (before != graphs_ended) refilled = domain.Recover(miss, refilled);
      return !refilled.IsOutOfMemory();
    };
    const bool waits = domain.CouldGraphsMakeRoom(miss, refilled, domain.Books().GraphBytes());
    if (waits) scavenger_.AwaitGraphs(domain, retry_if_a_graph_has_ended);
    // The last try also leaves the driver's error in place again, which a drain may have cleared.
    const bool tries_again = refilled.IsOutOfMemory() && (waits || graphs_ended != captures_.GraphsEnded());
    return tries_again ? domain.Recover(miss, refilled) : refilled;
  }

  const MemoryKind kind_;
  Contexts& contexts_;
  Domains& domains_;
  StreamRegistry& streams_;
  Captures& captures_;
  UseTracker& uses_;
  Scavenger& scavenger_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
