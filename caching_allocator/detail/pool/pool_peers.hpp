// The methods of Pool that concern the process's other pools: making room for them, and freeing for them.
#pragma once

#include <memory>

#include "pool.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Whether we have memory of the kind that another pool's domain lacks. A program may be destroying any context that
// the other pool has not met, so none of those may have that memory.
template <typename Unused>
bool Pool<Unused>::CouldMakeRoomFor(Domain& needy, const Contexts& known) const {
  const Domain* const own = domains_.Find(needy.Device());
  bool could = own != nullptr && own != &needy && needy.Driver().Kind().Type() == kind_.Type();
  contexts_.ForEach([&](const Context& context) {
    const bool matters = (kind_.IsPortable() || context.Device() == needy.Device()) && !context.IsKnownDead();
    could = could && (!matters || known.Has(context));
  });
  return could && !fork_guard_.IsInherited();
}

// What Reserve keeps stays.
template <typename Unused>
void Pool<Unused>::MakeRoomFor(const Domain& needy) noexcept {
  scavenger_.CatchUp();
  SucceededElseClear(domains_.Find(needy.Device())->Flushes().Trim(0));
  CleanUpIfClosed();  // An observer may have destroyed our allocator meanwhile.
}

template <typename Unused>
void Pool<Unused>::AwaitTransitFor(const Domain& needy) noexcept {
  domains_.Find(needy.Device())->Driver().InTransit().AwaitTrips(kCallbackPatience);
}

template <typename Unused>
void Pool<Unused>::CleanUpIfClosed() {
  if (!is_closed_.load() || options_.skip_cleanup) return;
  scavenger_.ReleaseMemory();
  Orphans<>::AdoptIfNeeded(this->weak_from_this().lock(), fork_guard_, scavenger_);
}

template <typename Unused>
cudaError_t Pool<Unused>::FreeInPeer(void* pointer) {
  if (map_.IsListed(pointer)) scavenger_.CatchUp();          // Our block of that address may have died.
  if (map_.IsListed(pointer)) return cudaErrorInvalidValue;  // A second free.
  const std::shared_ptr<Pool> owner = AllPeers().TakeOwner(pointer);
  return owner ? owner->FreeForPeer(pointer) : cudaErrorInvalidValue;
}

template <typename Unused>
cudaError_t Pool<Unused>::FreeForPeer(void* pointer) {
  if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
  Block* block = map_.Claim(pointer);
  if (block == nullptr) return cudaErrorInvalidValue;
  observers_.FreeingForPeer(*block);
  const cudaError_t error = frees_.ReleaseAsCubDoes(*block);
  CleanUpIfClosed();
  return error;
}

template <typename Unused>
void Pool<Unused>::LeavePeers(const std::shared_ptr<Pool>& self) {
  SucceededElseClear(UnlessInherited([&] {
    if (has_peers_) map_.ForEachLive([&self](const BlockView& live) { AllPeers().Leave(live.address, self); });
    return cudaSuccess;
  }));
  AllPeers().Remove(self);
}

// What Options::log refers to may have been destroyed by now.
template <typename Unused>
void Pool<Unused>::OnLibraryEnd() noexcept {
  if (fork_guard_.IsInherited()) return;
  visits_.AwaitTrips(kCallbackPatience);
  if (options_.report_leaks && !is_closed_.load()) ReportLeaks("at exit", LogToStandardError);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
